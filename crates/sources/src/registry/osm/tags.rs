//! Converts the tags of an OpenStreetMap element into the facts (field values) of a [`Record`].

use tochi_formats::Text;
use tochi_geo::{Point, Shape};
use tochi_model::{Confidence, Diagnostics, Field, Method, Record, Value};

use crate::parse::parse_number;

/// The address components from the widest to the narrowest. Mappers disagree on which has the town and
/// which the chome, but concatenated in this order they give the same text.
const ADDRESS_KEYS: [&str; 6] = [
    "addr:province",
    "addr:county",
    "addr:city",
    "addr:suburb",
    "addr:quarter",
    "addr:neighbourhood",
];

/// The keys that can make a named element a venue. The first that is present gives its kind.
pub const VENUE_KEYS: [&str; 6] = ["shop", "office", "amenity", "craft", "healthcare", "tourism"];

/// The values of `amenity` and `tourism` that are businesses. Most others are benches, car parks or signs.
const TENANT_VALUES: &str = "bank bar cafe car_rental childcare cinema clinic coworking_space dentist doctors \
    fast_food food_court ice_cream internet_cafe karaoke_box language_school music_school nightclub \
    pharmacy post_office prep_school pub restaurant veterinary gallery guest_house hostel hotel";

/// The keys and values of one element.
#[derive(Default, Clone, serde::Serialize, serde::Deserialize)]
pub struct Tags(Vec<(Text, Text)>);

impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Tags {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(tags: I) -> Self {
        // `collect` would allocate room for four tags, and millions of buildings have one or two.
        let tags = tags.into_iter();
        let mut pairs = Vec::with_capacity(tags.size_hint().0);
        pairs.extend(tags.map(|(key, value)| (key.into(), value.into())));
        Self(pairs)
    }
}

impl Tags {
    /// Returns the trimmed value of `key`, unless it is empty.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(tag_key, _)| tag_key == key)
            .map(|(_, value)| value.trim())
            .filter(|value| !value.is_empty())
    }

    pub fn is_building(&self) -> bool {
        self.get("building").is_some_and(|value| value != "no")
    }

    fn name(&self) -> Option<&str> {
        self.get("name").or(self.get("name:ja"))
    }

    /// Returns a tag such as `shop=bakery` if the element is a named business.
    pub fn venue_kind(&self) -> Option<String> {
        self.name()?;
        VENUE_KEYS.into_iter().find_map(|key| {
            let value = self.get(key).filter(|value| !matches!(*value, "no" | "vacant"))?;
            let is_tenant = !matches!(key, "amenity" | "tourism")
                || TENANT_VALUES.split(' ').any(|tenant| tenant == value);
            is_tenant.then(|| format!("{key}={value}"))
        })
    }

    /// Adds the facts of a venue at `position` to `record`.
    pub fn build_venue_record(&self, mut record: Record, position: Point) -> Record {
        let facts = [
            (Field::Name, self.name().map(Value::from)),
            (Field::NameEn, self.get("name:en").map(Value::from)),
            (Field::VenueKind, self.venue_kind().map(Value::Text)),
            (Field::Position, Some(position.into())),
        ];
        for (field, value) in facts {
            record.add_fact(field, value, Method::Stated, Confidence::Medium);
        }
        record
    }

    /// Adds the facts of a building to `record`. Invalid numbers are reported in `diagnostics`.
    pub fn build_building_record(
        &self,
        mut record: Record,
        footprint: Shape,
        diagnostics: &mut Diagnostics,
    ) -> Record {
        let mut parse_fact = |field, text: Option<&str>| {
            (field, text.and_then(|text| parse_number(field, text, &record.key, diagnostics)))
        };
        let height = self.get("height").map(|text| text.trim_end_matches(['m', 'ｍ', ' ']));
        let year =
            self.get("start_date").and_then(|date| date.split_terminator(['-', '/', '年']).next());
        let numeric_facts = [
            parse_fact(Field::HeightM, height),
            parse_fact(Field::FloorsAbove, self.get("building:levels")),
            parse_fact(Field::FloorsBelow, self.get("building:levels:underground")),
            parse_fact(Field::Built, year),
        ];
        let text_facts = [
            (Field::Name, self.name().map(Value::from)),
            (Field::NameEn, self.get("name:en").map(Value::from)),
            (Field::Address, self.format_address().map(Value::Text)),
            (
                Field::Use,
                self.get("building")
                    .and_then(|tag| Some(Value::coded(tag, Some(get_use_class(tag)?)))),
            ),
            (Field::Footprint, Some(footprint.into())),
            (Field::VenueKind, self.venue_kind().map(Value::Text)),
            (Field::Wikidata, self.get("wikidata").map(Value::from)),
            (Field::PlateauRef, self.get("ref:MLIT_PLATEAU").map(Value::from)),
        ];
        for (field, value) in text_facts.into_iter().chain(numeric_facts) {
            record.add_fact(field, value, Method::Stated, Confidence::Medium);
        }
        record.facts.shrink_to_fit();
        record
    }

    /// Returns `None` unless the address names both its city and its town.
    fn format_address(&self) -> Option<String> {
        if let Some(full) = self.get("addr:full") {
            return Some(full.to_owned());
        }
        self.get("addr:city").and(self.get("addr:quarter").or(self.get("addr:neighbourhood")))?;
        let locality: String = ADDRESS_KEYS.iter().filter_map(|key| self.get(key)).collect();
        let numbers: Vec<_> = ["addr:block_number", "addr:housenumber"]
            .iter()
            .filter_map(|key| self.get(key))
            .collect();
        // A chome that is written as a bare number must be separated from the block number.
        let separator =
            if locality.ends_with(char::is_numeric) && !numbers.is_empty() { "-" } else { "" };
        Some(locality + separator + &numbers.join("-"))
    }
}

/// Maps a value of `building` to a use class. Values such as `yes`, `residential` and `commercial` fit
/// several classes, and so map to none.
fn get_use_class(building: &str) -> Option<&'static str> {
    Some(match building {
        "house" | "detached" | "semidetached_house" | "bungalow" => "house",
        "apartments" | "dormitory" => "apartments",
        "office" => "office",
        "retail" | "supermarket" | "kiosk" => "retail",
        "hotel" => "lodging",
        "government" | "fire_station" => "government",
        "school" | "kindergarten" | "college" | "university" | "hospital" | "museum"
        | "sports_hall" | "temple" | "shrine" | "church" => "education_and_welfare",
        "train_station" | "transportation" | "warehouse" | "parking" => "transport_and_warehouse",
        "industrial" | "manufacture" => "factory",
        "farm_auxiliary" | "barn" | "greenhouse" | "cowshed" | "sty" => "farming",
        _ => return None,
    })
}
