//! The hazards that a source states for one building: its [`Inundations`] and its [`LandslideZone`]s.
//!
//! Each entry is stored as an array in the order of its fields, so fields may only be appended.

use compact_str::CompactString;
use serde::{Deserialize, Serialize, Serializer};
use strum::IntoStaticStr;

use crate::lang::Lang;

/// The rainfall that a river flood model assumes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rainfall {
    /// The rainfall that the river's works are designed for (計画規模).
    #[serde(rename = "L1")]
    Planned,
    /// The largest assumed rainfall (想定最大規模).
    #[serde(rename = "L2")]
    Largest,
}

impl Rainfall {
    /// Returns the name that JSON output uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Planned => "planned",
            Self::Largest => "largest",
        }
    }

    /// Returns the display label in `lang`.
    pub fn label(self, lang: Lang) -> &'static str {
        lang.select(match self {
            Self::Planned => ["planned rainfall", "計画規模"],
            Self::Largest => ["largest rainfall", "想定最大規模"],
        })
    }
}

/// The inundation of a building in one model, such as one river at one rainfall. The building is
/// inside the model's zone even if no depth is known.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Inundation {
    /// The name of the river, or of the scenario of another hazard.
    pub name: Option<CompactString>,
    /// The source's code for `name`. It is only kept if the name is unknown.
    pub code: Option<CompactString>,
    /// `None` for a hazard other than a river flood, or if the source does not state it.
    pub rainfall: Option<Rainfall>,
    /// The stated depth, or else the lower bound of `rank`.
    pub depth_min_m: Option<f64>,
    /// The stated depth, or else the upper bound of `rank`, which the deepest rank does not have.
    pub depth_max_m: Option<f64>,
    /// The source's code for the range of depths. Its meaning differs between code lists.
    pub rank: Option<CompactString>,
    pub duration_h: Option<f64>,
}

impl Serialize for Inundation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { name, code, rainfall, depth_min_m, depth_max_m, rank, duration_h } = self;
        (name, code, rainfall, depth_min_m, depth_max_m, rank, duration_h).serialize(serializer)
    }
}

impl Inundation {
    /// Returns whether the entry counts for `rainfall`. An entry without a stated rainfall counts for
    /// the largest, which floods at least as deeply as any other.
    pub fn is_for(&self, rainfall: Rainfall) -> bool {
        self.rainfall.unwrap_or(Rainfall::Largest) == rainfall
    }

    /// Formats the depth, as in `5.062 m`, `0.5–3 m` or `20 m or more`.
    pub fn format_depth(&self, lang: Lang) -> String {
        match (self.depth_min_m, self.depth_max_m) {
            (Some(min), Some(max)) if min >= max => format!("{min} m"),
            (Some(min), Some(max)) => format!("{min}{}{max} m", lang.pick("–", "〜")),
            (Some(min), None) => format!("{min} m{}", lang.pick(" or more", "以上")),
            (None, _) => lang.pick("depth unknown", "浸水深不明").into(),
        }
    }

    /// Formats the depth, followed by the name, the rainfall and the duration where they are known.
    pub fn format(&self, lang: Lang) -> String {
        let unknown_name = lang.pick("name unknown, code", "名称不明・コード");
        let details = [
            self.name.as_deref().map(String::from),
            self.code.as_ref().map(|code| format!("{unknown_name} {code}")),
            self.rainfall.map(|rainfall| rainfall.label(lang).into()),
            self.duration_h.map(|hours| format!("{hours}{}", lang.pick(" h", "時間"))),
        ];
        let details = details.into_iter().flatten().collect::<Vec<_>>().join(lang.pick(", ", "、"));
        let depth = self.format_depth(lang);
        if details.is_empty() {
            return depth;
        }
        let [open, close] = lang.pick([" (", ")"], ["（", "）"]);
        format!("{depth}{open}{details}{close}")
    }
}

/// A building's entries for one hazard, the deepest first. The list is never empty.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Inundations(Box<[Inundation]>);

impl Inundations {
    /// Sorts `entries` and removes duplicates, so that the source's order does not affect the value.
    /// Returns `None` if there are no entries.
    pub fn new(mut entries: Vec<Inundation>) -> Option<Self> {
        let get_severity = |entry: &Inundation| {
            let depth_max_m = entry.depth_max_m.unwrap_or(f64::INFINITY);
            (entry.depth_min_m, depth_max_m, entry.duration_h, entry.rainfall)
        };
        entries.sort_by(|left, right| {
            let order = get_severity(right).partial_cmp(&get_severity(left));
            order.unwrap_or(std::cmp::Ordering::Equal).then_with(|| {
                (&left.name, &left.code, &left.rank).cmp(&(&right.name, &right.code, &right.rank))
            })
        });
        entries.dedup();
        (!entries.is_empty()).then(|| Self(entries.into()))
    }

    /// Returns all entries, the deepest first. Those without a depth are last.
    pub fn entries(&self) -> &[Inundation] {
        &self.0
    }

    /// Returns the deepest entry that [counts for](Inundation::is_for) `rainfall`.
    pub fn find_deepest(&self, rainfall: Rainfall) -> Option<&Inundation> {
        self.0.iter().find(|entry| entry.is_for(rainfall))
    }

    /// Returns the upper bound of the depth at `rainfall`, or `None` if any of its entries has none.
    pub fn find_depth_max_m(&self, rainfall: Rainfall) -> Option<f64> {
        let entries = self.0.iter().filter(|entry| entry.is_for(rainfall));
        entries.map(|entry| entry.depth_max_m).reduce(|left, right| Some(left?.max(right?)))?
    }

    /// Returns the longest duration, in hours, of the entries that count for `rainfall`.
    pub fn find_longest_duration_h(&self, rainfall: Rainfall) -> Option<f64> {
        let entries = self.0.iter().filter(|entry| entry.is_for(rainfall));
        entries.filter_map(|entry| entry.duration_h).reduce(f64::max)
    }
}

/// The designation of a landslide zone, in ascending order of severity. The names are the classes of
/// the `landslide` layer.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LandslideClass {
    WarningProposed,
    Warning,
    SpecialWarningProposed,
    SpecialWarning,
}

impl LandslideClass {
    /// Returns the name that the database and JSON use.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns the display label in `lang`.
    pub fn label(self, lang: Lang) -> &'static str {
        lang.select(match self {
            Self::WarningProposed => ["Warning zone, not yet designated", "警戒区域（指定前）"],
            Self::Warning => ["Warning zone", "警戒区域"],
            Self::SpecialWarningProposed => {
                ["Special warning zone, not yet designated", "特別警戒区域（指定前）"]
            }
            Self::SpecialWarning => ["Special warning zone", "特別警戒区域"],
        })
    }
}

/// The type of ground movement that a landslide zone is designated for.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LandslidePhenomenon {
    SteepSlope,
    DebrisFlow,
    Landslide,
}

impl LandslidePhenomenon {
    /// Returns the name that the database and JSON use.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns the display label in `lang`.
    pub fn label(self, lang: Lang) -> &'static str {
        lang.select(match self {
            Self::SteepSlope => ["steep slope", "急傾斜地の崩壊"],
            Self::DebrisFlow => ["debris flow", "土石流"],
            Self::Landslide => ["landslide", "地滑り"],
        })
    }
}

/// A landslide zone that contains a building. A field is `None` if the source's code is unknown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct LandslideZone {
    pub class: Option<LandslideClass>,
    pub phenomenon: Option<LandslidePhenomenon>,
}

impl Serialize for LandslideZone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.class, self.phenomenon).serialize(serializer)
    }
}

impl LandslideZone {
    /// Returns the name of the class, or `unknown`.
    pub fn get_class_name(self) -> &'static str {
        self.class.map_or("unknown", LandslideClass::name)
    }

    /// Formats the class, followed by the phenomenon if it is known.
    pub fn format(self, lang: Lang) -> String {
        let unknown_class = lang.pick("Zone of an unknown class", "区分不明の区域");
        let class = self.class.map_or(unknown_class, |class| class.label(lang));
        let [open, close] = lang.pick([" (", ")"], ["（", "）"]);
        match self.phenomenon {
            Some(phenomenon) => format!("{class}{open}{}{close}", phenomenon.label(lang)),
            None => class.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    fn create_entry(rainfall: Rainfall, depth_m: Option<f64>, duration_h: f64) -> Inundation {
        Inundation {
            name: Some("利根川".into()),
            rainfall: Some(rainfall),
            depth_min_m: depth_m,
            depth_max_m: depth_m,
            duration_h: Some(duration_h),
            ..Inundation::default()
        }
    }

    #[test]
    fn the_deepest_entry_and_the_longest_duration_are_found_for_each_rainfall() {
        let entries = vec![
            create_entry(Rainfall::Largest, None, 90.0),
            create_entry(Rainfall::Largest, Some(1.5), 12.0),
            create_entry(Rainfall::Planned, Some(2.0), 99.0),
            create_entry(Rainfall::Largest, Some(0.5), 3.0),
        ];
        let inundations = Inundations::new(entries.clone()).unwrap();
        assert_eq!(inundations.find_deepest(Rainfall::Largest), Some(&entries[1]));
        assert_eq!(inundations.find_deepest(Rainfall::Planned), Some(&entries[2]));
        assert_eq!(inundations.find_longest_duration_h(Rainfall::Largest), Some(90.0));
        assert_eq!(inundations.find_depth_max_m(Rainfall::Largest), None);
        assert_eq!(inundations.find_depth_max_m(Rainfall::Planned), Some(2.0));
        assert_eq!(Inundations::new(Vec::new()), None);
    }

    #[test]
    fn hazards_keep_their_stored_format() {
        let entries = vec![create_entry(Rainfall::Largest, Some(1.5), 12.0)];
        let zone = LandslideZone { class: Some(LandslideClass::Warning), phenomenon: None };
        let cases = [
            (
                Value::from(Inundations::new(entries).unwrap()),
                r#"{"depths":[["利根川",null,"L2",1.5,1.5,null,12.0]]}"#,
            ),
            (Value::from_landslide_zones(vec![zone]).unwrap(), r#"{"zones":[["warning",null]]}"#),
        ];
        for (value, json) in cases {
            assert_eq!(serde_json::to_string(&value).unwrap(), json);
            assert_eq!(serde_json::from_str::<Value>(json).unwrap(), value);
        }
    }
}
