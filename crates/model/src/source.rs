//! The table of the building registry's data sources, with each one's licence, properties and
//! precedence. To add a source, add a row to `define_sources!`.

use std::str::FromStr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoStaticStr};
use utoipa::ToSchema;

use self::FieldGroup::{
    Address, Area, Attributes, Certification, Filing, Footprint, Hazards, Height, Name, Survey,
    Zoning,
};
use self::Property::{
    AddressTables, BareIdMarker, DraftKeyPrefixes, LinkedItems, NoPosition, OsmDerived, Photos,
    Redactable, Register, Restricted, ReverseGeocoder, SmallAreas,
};

/// The rank of a source in a field group that its row does not list. It has the lowest precedence.
pub(crate) const UNRANKED: u8 = u8::MAX;

/// The credit and the licence that must be shown wherever a source's values are.
#[derive(Debug, Serialize, ToSchema)]
pub struct Terms {
    pub title: &'static str,
    pub credit: &'static str,
    pub licence: &'static str,
    /// The URL of the publisher's home page.
    pub home: &'static str,
}

/// A group of building fields that share one order of precedence among the sources.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldGroup {
    Footprint,
    Height,
    /// The use, the structure, the floors, the year of construction and the floor area.
    Attributes,
    Name,
    Address,
    /// The prefecture, the municipality and the machi-aza (町字, a section of a municipality).
    Area,
    /// The certification of a condominium's management plan.
    Certification,
    /// The company or fund whose securities filing lists the building.
    Filing,
    /// The details that only a municipality's survey has, such as the fireproof class.
    Survey,
    /// The city planning rules that apply to the building.
    Zoning,
    /// The hazard zones that contain the building.
    Hazards,
}

/// An optional property of a source. Each has an accessor on [`Source`], which describes it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Property {
    Register,
    Restricted,
    Redactable,
    NoPosition,
    SmallAreas,
    AddressTables,
    LinkedItems,
    Photos,
    ReverseGeocoder,
    OsmDerived,
    /// A substring of the source's record IDs that identifies the source if the key prefix is omitted.
    BareIdMarker(&'static str),
    DraftKeyPrefixes(&'static [&'static str]),
}

/// One row of the source table.
struct SourceInfo {
    terms: Terms,
    properties: &'static [Property],
    /// The source's rank in each field group, where the lowest rank wins. In a group that is not
    /// listed, the source ranks last. The ranks have gaps, so that a new row changes no other.
    ranks: &'static [(FieldGroup, u8)],
}

/// Defines [`Source`] and its table from rows of the form `Variant = "stored name" => SourceInfo`.
macro_rules! define_sources {
    ($($variant:ident = $name:tt => $info:expr,)+) => {
        /// A publisher's dataset that feeds the registry.
        #[derive(
            Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash,
            Serialize, Deserialize, ToSchema, EnumCount, IntoStaticStr,
        )]
        pub enum Source {$(
            #[serde(rename = $name)]
            #[strum(serialize = $name)]
            $variant,
        )+}

        impl Source {
            /// All sources, in the order of the table.
            pub const ALL: [Self; <Source as EnumCount>::COUNT] = [$(Self::$variant),+];
        }

        const SOURCE_TABLE: &[SourceInfo] = &[$($info),+];
    };
}

// The order of the rows is the order of credits and of `Ord`. Add a new source at the end.
define_sources! {
    Plateau = "plateau" => SourceInfo {
        terms: Terms {
            title: "PLATEAU",
            credit: "「3D都市モデル（Project PLATEAU）」（国土交通省）を加工して作成",
            licence: "CC BY 4.0, ODC-BY or ODbL",
            home: "https://www.mlit.go.jp/plateau/",
        },
        properties: &[BareIdMarker("-bldg-")],
        ranks: &[
            (Footprint, 10), (Height, 20), (Attributes, 50), (Name, 80), (Address, 70), (Area, 30),
            (Survey, 10), (Zoning, 10), (Hazards, 10),
        ],
    },
    Osm = "osm" => SourceInfo {
        terms: Terms {
            title: "OpenStreetMap",
            credit: "© OpenStreetMap contributors",
            licence: "ODbL 1.0",
            home: "https://www.openstreetmap.org/copyright",
        },
        properties: &[BareIdMarker("/"), DraftKeyPrefixes(&["osm:relation/-", "osm:way/-"])],
        ranks: &[(Footprint, 20), (Height, 50), (Attributes, 70), (Name, 60), (Address, 60), (Area, 40)],
    },
    Estat = "estat" => SourceInfo {
        terms: Terms {
            title: "e-Stat",
            credit: "「国勢調査 小地域境界データ」（政府統計の総合窓口 e-Stat）を加工して作成",
            licence: "e-Stat terms of use",
            home: "https://www.e-stat.go.jp/",
        },
        properties: &[SmallAreas],
        ranks: &[(Area, 20)],
    },
    Abr = "abr" => SourceInfo {
        terms: Terms {
            title: "Address Base Registry",
            credit: "「アドレス・ベース・レジストリ」（デジタル庁）を加工して作成",
            licence: "Public Data License 1.0; for lots also the Ministry of Justice's map terms",
            home: "https://www.digital.go.jp/policies/base_registry_address",
        },
        properties: &[AddressTables],
        ranks: &[(Address, 20), (Area, 10)],
    },
    Wikidata = "wikidata" => SourceInfo {
        terms: Terms {
            title: "Wikidata",
            credit: "Wikidata",
            licence: "CC0 1.0",
            home: "https://www.wikidata.org/",
        },
        properties: &[LinkedItems],
        ranks: &[(Height, 40), (Attributes, 60), (Name, 50)],
    },
    Commons = "commons" => SourceInfo {
        terms: Terms {
            title: "Wikimedia Commons",
            credit: "Wikimedia Commons",
            licence: "as stated with each photo",
            home: "https://commons.wikimedia.org/",
        },
        properties: &[Photos, NoPosition],
        ranks: &[],
    },
    Jreit = "jreit" => SourceInfo {
        terms: Terms {
            title: "J-REIT filing",
            credit: "EDINET（金融庁）の有価証券報告書（内国投資証券）を加工して作成",
            licence: "EDINET terms of use",
            home: "https://disclosure2.edinet-fsa.go.jp/",
        },
        properties: &[Register, NoPosition],
        ranks: &[(Attributes, 20), (Name, 20), (Address, 30), (Filing, 10)],
    },
    Edinet = "edinet" => SourceInfo {
        terms: Terms {
            title: "EDINET filing",
            credit: "EDINET（金融庁）の有価証券報告書を加工して作成",
            licence: "EDINET terms of use",
            home: "https://disclosure2.edinet-fsa.go.jp/",
        },
        properties: &[Register, NoPosition],
        ranks: &[(Attributes, 30), (Name, 30), (Address, 40), (Filing, 20)],
    },
    Green = "green" => SourceInfo {
        terms: Terms {
            title: "Tokyo green-building register",
            credit: "「建築物環境計画書」（東京都）を加工して作成",
            licence: "no open licence; the publisher's terms apply",
            home: "https://green-building-pgm.metro.tokyo.lg.jp/",
        },
        properties: &[Register, NoPosition, Restricted],
        ranks: &[(Height, 30), (Attributes, 40), (Name, 70)],
    },
    Mankan = "mankan" => SourceInfo {
        terms: Terms {
            title: "管理計画認定",
            credit: "「管理計画認定マンション一覧」（マンション管理センター）を加工して作成",
            licence: "no open licence is known; the publisher's terms apply",
            home: "https://www.mankan.or.jp/",
        },
        properties: &[Register, NoPosition, Restricted],
        ranks: &[(Name, 40), (Address, 50), (Certification, 10)],
    },
    Own = "own" => SourceInfo {
        terms: Terms {
            title: "Operator's sheet",
            credit: "The operator's own records",
            licence: "the operator's terms",
            home: "/",
        },
        properties: &[Register, NoPosition, Redactable],
        ranks: &[(Height, 10), (Attributes, 10), (Name, 10), (Address, 10)],
    },
    Foursquare = "foursquare" => SourceInfo {
        terms: Terms {
            title: "Foursquare OS Places",
            credit: "© Foursquare Labs, Inc.",
            licence: "Apache 2.0",
            home: "https://opensource.foursquare.com/os-places/",
        },
        properties: &[],
        ranks: &[],
    },
    Nominatim = "nominatim" => SourceInfo {
        terms: Terms {
            title: "Reverse geocoder",
            credit: "Reverse geocoding © OpenStreetMap contributors",
            licence: "ODbL 1.0",
            home: "https://www.openstreetmap.org/copyright",
        },
        properties: &[ReverseGeocoder, OsmDerived],
        ranks: &[(Address, 80), (Area, 50)],
    },
}

impl Source {
    const fn info(self) -> &'static SourceInfo {
        &SOURCE_TABLE[self as usize]
    }

    fn has_property(self, property: Property) -> bool {
        self.info().properties.contains(&property)
    }

    /// Returns the name that the database, JSON and the command line use.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns the source with exactly this stored name. `parse` also accepts what users type.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|source| source.name() == name)
    }

    /// Returns the source that a record key starts with.
    ///
    /// ```
    /// use tochi_model::Source;
    ///
    /// assert_eq!(Source::from_record_key("osm:way/123"), Some(Source::Osm));
    /// assert_eq!(Source::from_record_key("way/123"), None);
    /// ```
    pub fn from_record_key(key: &str) -> Option<Self> {
        Self::from_name(key.split_once(':')?.0)
    }

    /// Returns the source whose record IDs resemble `id`, which has no `source:` prefix. If several
    /// do, it returns the last in the table.
    pub fn from_bare_id(id: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .rfind(|source| source.bare_id_marker().is_some_and(|marker| id.contains(marker)))
    }

    /// Returns the sources that satisfy `predicate`, in the order of the table.
    ///
    /// ```
    /// use tochi_model::Source;
    ///
    /// assert!(Source::filter(Source::is_register).any(|source| source == Source::Jreit));
    /// ```
    pub fn filter(predicate: fn(Self) -> bool) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |&source| predicate(source))
    }

    /// Returns the credit and the licence of the source.
    pub fn terms(self) -> &'static Terms {
        &self.info().terms
    }

    /// Returns whether the source is a register: a list of buildings with names and addresses, but
    /// without coordinates.
    pub fn is_register(self) -> bool {
        self.has_property(Register)
    }

    /// Returns whether the source's terms forbid redistribution, or may forbid it.
    pub fn is_restricted(self) -> bool {
        self.has_property(Restricted)
    }

    /// Returns whether a value that the source withdraws is also hidden in past versions of a building.
    pub fn is_redactable(self) -> bool {
        self.has_property(Redactable)
    }

    /// Returns whether the source provides building footprints.
    pub fn has_footprints(self) -> bool {
        self.get_rank(Footprint) < UNRANKED
    }

    /// Returns whether the source's records have no coordinates.
    pub fn has_no_position(self) -> bool {
        self.has_property(NoPosition)
    }

    /// Returns whether the source's records describe areas that contain buildings, not buildings.
    pub fn is_area_source(self) -> bool {
        self.has_small_areas() || self.has_address_tables()
    }

    /// Returns whether the source's records are boundaries of census small areas (小地域), whose IDs
    /// start with the municipality code.
    pub fn has_small_areas(self) -> bool {
        self.has_property(SmallAreas)
    }

    /// Returns whether the source's records are tables in the format of the Address Base Registry.
    pub fn has_address_tables(self) -> bool {
        self.has_property(AddressTables)
    }

    /// Returns whether the source's records are points that are linked to a building by ID or by name.
    pub fn has_linked_items(self) -> bool {
        self.has_property(LinkedItems)
    }

    /// Returns whether the source's records describe photos, and are keyed by the photo's title.
    pub fn has_photos(self) -> bool {
        self.has_property(Photos)
    }

    /// Returns whether the source's records are a reverse geocoder's responses for building centroids.
    pub fn is_reverse_geocoder(self) -> bool {
        self.has_property(ReverseGeocoder)
    }

    /// Returns whether users may omit the `source:` prefix when they search for one of its records.
    pub fn accepts_bare_ids(self) -> bool {
        self.bare_id_marker().is_some()
    }

    fn bare_id_marker(self) -> Option<&'static str> {
        self.info().properties.iter().find_map(|property| match property {
            BareIdMarker(marker) => Some(*marker),
            _ => None,
        })
    }

    /// Returns the sorted prefixes of the source's draft keys, which are unique only within one file.
    /// An OpenStreetMap editor, for example, numbers new elements from -1 in every file.
    pub fn draft_key_prefixes(self) -> &'static [&'static str] {
        let prefixes = self.info().properties.iter().find_map(|property| match property {
            DraftKeyPrefixes(prefixes) => Some(*prefixes),
            _ => None,
        });
        prefixes.unwrap_or_default()
    }

    /// Returns whether the source serves OpenStreetMap's data, and is not OpenStreetMap itself.
    pub fn is_osm_derived(self) -> bool {
        self.has_property(OsmDerived)
    }

    /// Returns `sources`, followed by the sources that are derived from them. An export that
    /// excludes a source for its licence must exclude these too.
    pub fn with_derived(sources: &[Self]) -> Vec<Self> {
        let mut expanded = sources.to_vec();
        if sources.contains(&Self::Osm) {
            expanded.extend(Self::filter(Self::is_osm_derived));
        }
        expanded
    }

    /// Returns the source's rank in `group`, where the lowest wins, or `u8::MAX` if it has none.
    pub const fn get_rank(self, group: FieldGroup) -> u8 {
        // A `const fn` can use neither an iterator nor the derived `PartialEq`.
        let mut remaining = self.info().ranks;
        while let [(ranked_group, rank), rest @ ..] = remaining {
            if *ranked_group as usize == group as usize {
                return *rank;
            }
            remaining = rest;
        }
        UNRANKED
    }
}

impl FromStr for Source {
    type Err = anyhow::Error;

    /// Ignores case and surrounding whitespace.
    fn from_str(name: &str) -> Result<Self> {
        Self::from_name(&name.trim().to_lowercase()).with_context(|| {
            format!(
                "there is no source {name:?}; there are {}",
                Self::ALL.map(Self::name).join(", ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_each_source_is_its_json_name_and_parses_back() {
        for source in Source::ALL {
            assert_eq!(serde_json::json!(source), source.name());
            assert_eq!(Source::from_name(source.name()), Some(source));
        }
        assert_eq!(" OSM ".parse::<Source>().unwrap(), Source::Osm);
    }

    #[test]
    fn no_two_sources_have_the_same_rank_in_a_group() {
        let ranks: Vec<_> = SOURCE_TABLE.iter().flat_map(|info| info.ranks).collect();
        for (index, rank) in ranks.iter().enumerate() {
            assert!(!ranks[..index].contains(rank), "{rank:?}");
        }
    }

    #[test]
    fn a_register_has_no_position() {
        assert!(Source::ALL.iter().all(|source| !source.is_register() || source.has_no_position()));
    }

    #[test]
    fn a_bare_id_identifies_its_source() {
        assert_eq!(Source::from_bare_id("10207-bldg-25813"), Some(Source::Plateau));
        assert_eq!(Source::from_bare_id("way/123"), Some(Source::Osm));
        assert_eq!(Source::from_bare_id("DNK-6XJD-4N47-NP0P"), None);
    }

    #[test]
    fn draft_key_prefixes_are_sorted_keys_of_their_source() {
        for source in Source::ALL {
            assert!(source.draft_key_prefixes().is_sorted());
            for prefix in source.draft_key_prefixes() {
                assert_eq!(Source::from_record_key(prefix), Some(source));
            }
        }
    }

    #[test]
    fn the_reverse_geocoder_is_derived_from_openstreetmap() {
        assert_eq!(Source::with_derived(&[Source::Osm]), [Source::Osm, Source::Nominatim]);
        assert_eq!(Source::with_derived(&[Source::Green]), [Source::Green]);
    }
}
