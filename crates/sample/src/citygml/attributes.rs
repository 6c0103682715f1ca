//! A building's hazards and zoning, and the code lists that name its rivers.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use super::{Building, XmlWriter, build_code_list};
use crate::pack;

/// The rivers with the codes 1 and 2.
pub const RIVER_NAMES: [&str; 2] = ["架空川水系架空川", "架空川水系支川"];
/// The scenarios with the codes 1 and 2, for an inundation other than a river flood.
pub const SCENARIO_NAMES: [&str; 2] = ["架空想定1", "架空想定2"];

/// The depths in metres at which the official ranks from 2 on start.
const RANK_BOUNDS_M: [f64; 5] = [0.5, 3.0, 5.0, 10.0, 20.0];

/// The attributes that a municipality's survey and its hazard maps give a building. By default it has none.
#[derive(Debug, Clone, Default)]
pub struct Attributes {
    pub floods: Vec<Flood>,
    /// The codes of each zone's class and phenomenon.
    pub landslides: Vec<[u8; 2]>,
    /// Codes of the list `Common_districtsAndZonesType`.
    pub zones: Vec<u8>,
    /// A code of the list `Common_areaClassificationType`.
    pub area_division: Option<u8>,
    pub coverage_percent: Option<f64>,
    pub floor_area_percent: Option<f64>,
    /// A code of the list `BuildingDetailAttribute_fireproofStructureType`.
    pub fireproof: Option<u16>,
    pub real_estate_id: Option<String>,
    /// Whether hazards are generic attribute sets and ratios are fractions, as in early releases.
    pub is_generic: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FloodKind {
    #[default]
    River,
    Tsunami,
    StormSurge,
    Inland,
    Reservoir,
}

/// The inundation of a building in one model.
#[derive(Debug, Clone)]
pub struct Flood {
    pub kind: FloodKind,
    /// The code of the river or the scenario, which is 1 or 2.
    pub name_code: u8,
    /// Whether a river flood is that of the planned rainfall, and not of the largest.
    pub is_planned: bool,
    pub depth_m: Option<f64>,
    pub rank: Option<u8>,
    pub duration_h: Option<f64>,
}

impl Default for Flood {
    fn default() -> Self {
        Self {
            kind: FloodKind::River,
            name_code: 1,
            is_planned: false,
            depth_m: None,
            rank: None,
            duration_h: None,
        }
    }
}

impl FloodKind {
    /// Returns the name of the typed element, and the suffix of the name of the generic attribute set.
    fn get_spellings(self) -> (&'static str, &'static str) {
        match self {
            Self::River => ("RiverFloodingRiskAttribute", "洪水浸水想定区域"),
            Self::Tsunami => ("TsunamiRiskAttribute", "津波浸水想定"),
            Self::StormSurge => ("HighTideRiskAttribute", "高潮浸水想定区域"),
            Self::Inland => ("InlandFloodingRiskAttribute", "内水浸水想定区域"),
            Self::Reservoir => ("ReservoirFloodingRiskAttribute", "ため池浸水想定区域"),
        }
    }

    fn get_names(self) -> [&'static str; 2] {
        if self == Self::River { RIVER_NAMES } else { SCENARIO_NAMES }
    }
}

impl Flood {
    /// Creates a flood of the first river at the largest rainfall, with the rank of `depth_m`.
    pub fn from_depth(depth_m: f64) -> Self {
        let rank = 1 + RANK_BOUNDS_M.partition_point(|&bound| bound <= depth_m) as u8;
        Self { depth_m: Some(depth_m), rank: Some(rank), ..Self::default() }
    }

    fn write_typed(&self, xml: &mut XmlWriter<'_, '_>) -> fmt::Result {
        let (element, _) = self.kind.get_spellings();
        xml.write_nested(&["uro:bldgDisasterRiskAttribute", &format!("uro:{element}")], &|xml| {
            xml.write_code("uro:description", &format!("{element}_description"), self.name_code)?;
            if let Some(rank) = self.rank {
                xml.write_code("uro:rank", &format!("{element}_rank"), rank)?;
            }
            xml.write_optional(r#"uro:depth uom="m""#, self.depth_m)?;
            if self.kind == FloodKind::River {
                let scale = if self.is_planned { 1 } else { 2 };
                xml.write_code("uro:scale", &format!("{element}_scale"), scale)?;
            }
            xml.write_optional(r#"uro:duration uom="hour""#, self.duration_h)
        })
    }

    fn write_generic(&self, xml: &mut XmlWriter<'_, '_>) -> fmt::Result {
        let (_, suffix) = self.kind.get_spellings();
        let name = self.kind.get_names()[usize::from(self.name_code == 2)];
        let (scale, rainfall) =
            if self.is_planned { ("L1", "計画規模") } else { ("L2", "想定最大規模") };
        let is_river = self.kind == FloodKind::River;
        let set_name =
            if is_river { format!("{name}{suffix}（{rainfall}）") } else { suffix.into() };
        xml.write_nested(&[&format!(r#"gen:genericAttributeSet name="{set_name}""#)], &|xml| {
            write_generic_value(xml, "規模", None, is_river.then_some(scale))?;
            write_generic_value(xml, "説明", None, (!is_river).then_some(name))?;
            write_generic_value(xml, "浸水ランク", None, self.rank)?;
            write_generic_value(xml, "浸水深", Some("m"), self.depth_m)?;
            write_generic_value(xml, "継続時間", Some("時間"), self.duration_h)
        })
    }
}

/// Writes a measure attribute if there is a `unit`, and otherwise a string attribute.
fn write_generic_value(
    xml: &mut XmlWriter<'_, '_>,
    name: &str,
    unit: Option<&str>,
    value: Option<impl Display>,
) -> fmt::Result {
    let Some(value) = value else { return Ok(()) };
    let (element, value_tag) = match unit {
        Some(unit) => ("measureAttribute", format!(r#"gen:value uom="{unit}""#)),
        None => ("stringAttribute", "gen:value".into()),
    };
    xml.write_nested(&[&format!(r#"gen:{element} name="{name}""#)], &|xml| {
        xml.write_value(&value_tag, &value)
    })
}

impl Attributes {
    /// Returns plausible attributes for the building `number`, which selects their spelling and details.
    /// `flood_depth_m` is that of the largest rainfall, and `use_zone` is a code from 1 to 13.
    pub fn generate(number: u32, flood_depth_m: Option<f64>, use_zone: Option<u8>) -> Self {
        let scale_depth = |depth_m: f64, factor: f64| (depth_m * factor * 100.0).round() / 100.0;
        let floods = flood_depth_m.map_or_default(|depth_m| {
            vec![
                Flood {
                    duration_h: Some(scale_depth(depth_m, 12.0)),
                    ..Flood::from_depth(depth_m)
                },
                Flood { is_planned: true, ..Flood::from_depth(scale_depth(depth_m, 0.5)) },
                Flood { name_code: 2, ..Flood::from_depth(scale_depth(depth_m, 0.25)) },
            ]
        });
        let ratios = use_zone.map(|zone| match zone {
            1 | 2 => (50.0, 100.0),
            9 | 10 => (80.0, 400.0),
            _ => (60.0, 200.0),
        });
        Self {
            floods,
            landslides: Vec::new(),
            zones: use_zone.into_iter().collect(),
            area_division: use_zone.map(|_| 22),
            coverage_percent: ratios.map(|(coverage, _)| coverage),
            floor_area_percent: ratios.map(|(_, floor_area)| floor_area),
            fireproof: Some(1001 + (number % 3) as u16),
            real_estate_id: (number % 10 == 1).then(|| format!("9999{number:09}-0000")),
            is_generic: number.is_multiple_of(2),
        }
    }

    pub(super) fn write_hazards(&self, xml: &mut XmlWriter<'_, '_>) -> fmt::Result {
        for flood in &self.floods {
            if self.is_generic { flood.write_generic(xml) } else { flood.write_typed(xml) }?;
        }
        for &[class, phenomenon] in &self.landslides {
            if self.is_generic {
                xml.write_nested(
                    &[r#"gen:genericAttributeSet name="土砂災害警戒区域""#],
                    &|xml| {
                        write_generic_value(xml, "区域区分", None, Some(class))?;
                        write_generic_value(xml, "現象区分", None, Some(phenomenon))
                    },
                )?;
            } else {
                let tags = ["uro:bldgDisasterRiskAttribute", "uro:LandSlideRiskAttribute"];
                xml.write_nested(&tags, &|xml| {
                    xml.write_code(
                        "uro:description",
                        "LandSlideRiskAttribute_description",
                        phenomenon,
                    )?;
                    xml.write_code("uro:areaType", "LandSlideRiskAttribute_areaType", class)
                })?;
            }
        }
        Ok(())
    }

    /// Writes children of `uro:BuildingDetailAttribute`.
    pub(super) fn write_details(&self, xml: &mut XmlWriter<'_, '_>) -> fmt::Result {
        if let Some(code) = self.fireproof {
            let list = "BuildingDetailAttribute_fireproofStructureType";
            xml.write_code("uro:fireproofStructureType", list, code)?;
        }
        if let Some(code) = self.area_division {
            xml.write_code("uro:areaClassificationType", "Common_areaClassificationType", code)?;
        }
        for code in &self.zones {
            xml.write_code("uro:districtsAndZonesType", "Common_districtsAndZonesType", code)?;
        }
        let to_ratio = |percent: f64| if self.is_generic { percent / 100.0 } else { percent };
        xml.write_optional(
            "uro:specifiedBuildingCoverageRate",
            self.coverage_percent.map(to_ratio),
        )?;
        xml.write_optional("uro:specifiedFloorAreaRate", self.floor_area_percent.map(to_ratio))
    }

    pub(super) fn write_real_estate_id(&self, xml: &mut XmlWriter<'_, '_>) -> fmt::Result {
        let Some(id) = &self.real_estate_id else { return Ok(()) };
        xml.write_nested(&["uro:bldgRealEstateIDAttribute", "uro:RealEstateIDAttribute"], &|xml| {
            xml.write_value("uro:realEstateIDOfBuilding", id)
        })
    }
}

/// Returns the files in `codelists/` that name the rivers and the scenarios of `buildings`.
pub fn list_code_lists<'a>(buildings: impl IntoIterator<Item = &'a Building>) -> Vec<pack::File> {
    let typed = buildings.into_iter().filter(|building| !building.attributes.is_generic);
    let floods = typed.flat_map(|building| &building.attributes.floods);
    let kinds: BTreeSet<_> = floods.map(|flood| flood.kind).collect();
    let build_file = |kind: FloodKind| {
        let (element, _) = kind.get_spellings();
        let [first, second] = kind.get_names();
        let list = build_code_list(&[("1", first), ("2", second)]);
        (format!("codelists/{element}_description.xml"), list.into_bytes())
    };
    kinds.into_iter().map(build_file).collect()
}
