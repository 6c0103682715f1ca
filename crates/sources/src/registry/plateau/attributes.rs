//! Reads the attributes of a building that i-UR defines, and the generic attributes that stand for them
//! in i-UR 1.4. Values stay text until the building's ID is known, which their diagnostics name.

use compact_str::CompactString;
use tochi_formats::Result;
use tochi_formats::xml::XmlReader;
use tochi_model::{Field, Method};

use super::code_lists::{Code, CodeLists, read_value};

/// The elements of a municipality's own classifications of use, from the coarsest to the finest. As
/// key-value pairs, they have the keys from [`FIRST_USAGE_KEY`] on, in the same order.
const USAGE_ELEMENTS: [&str; 7] = [
    "majorUsage",
    "majorUsage2",
    "orgUsage",
    "orgUsage2",
    "detailedUsage",
    "detailedUsage2",
    "detailedUsage3",
];
const FIRST_USAGE_KEY: usize = 3;

/// The word that precedes 浸水 in the name of a generic attribute set, for each type of inundation.
const SET_KEYWORDS: [(&str, Field); 7] = [
    ("洪水", Field::Flood),
    ("津波", Field::Tsunami),
    ("高潮", Field::StormSurge),
    ("ため池", Field::ReservoirFlood),
    ("溜池", Field::ReservoirFlood),
    ("雨水出水", Field::InlandFlood),
    ("内水", Field::InlandFlood),
];

/// The endings of the name of a river or its basin, after which a set's name can omit 洪水.
const RIVER_SUFFIXES: [&str; 3] = ["川", "水系", "流域"];

/// The words that show that a set which cannot be classified is about a hazard.
const HAZARD_WORDS: [&str; 6] = ["浸水", "氾濫", "洪水", "津波", "高潮", "災害"];

/// The unparsed values of a building or of one of its parts.
#[derive(Default)]
pub struct Attributes {
    pub gml_id: Option<CompactString>,
    pub id: Option<CompactString>,
    pub branch: Option<CompactString>,
    pub part_id: Option<CompactString>,
    pub city: Option<CompactString>,
    pub name: Option<CompactString>,
    pub address: Option<CompactString>,
    pub usage: Option<CompactString>,
    pub structure: Option<CompactString>,
    pub height: Option<CompactString>,
    pub height_method: Option<Method>,
    pub floors_above: Option<CompactString>,
    pub floors_below: Option<CompactString>,
    pub built: Option<CompactString>,
    pub floor_area: Option<CompactString>,
    pub site_area: Option<CompactString>,
    pub building_area: Option<CompactString>,
    pub survey_year: Option<CompactString>,
    pub fireproof_class: Option<CompactString>,
    pub real_estate_id: Option<CompactString>,
    pub area_division: Option<CompactString>,
    pub coverage_ratio: Option<CompactString>,
    pub floor_area_ratio: Option<CompactString>,
    /// The finest classification of use, with its index in [`USAGE_ELEMENTS`].
    pub detailed_use: Option<(usize, Code)>,
    /// The values of `districtsAndZonesType`.
    pub zones: Vec<Code>,
    /// The value of a key-value pair of fire zones, whose codes are the municipality's own.
    pub local_fire_zone: Option<Code>,
    pub risks: Vec<Risk>,
    /// The names of risk attributes and hazard sets of an unknown type.
    pub unknown_risks: Vec<CompactString>,
}

/// One risk attribute, or the generic attribute set that stands for it.
pub struct Risk {
    pub field: Field,
    /// The river, the scenario, or the phenomenon of a landslide zone.
    pub description: Option<Code>,
    pub scale: Option<CompactString>,
    pub rank: Option<Code>,
    /// A rank of the municipality's own code list (`rankOrg`).
    pub local_rank: Option<Code>,
    pub depth: Option<Measure>,
    pub duration: Option<Measure>,
    pub area_type: Option<CompactString>,
}

/// A number with its unit of measure.
pub struct Measure {
    pub number: CompactString,
    pub unit: Option<CompactString>,
}

#[derive(Clone, Copy)]
enum RiskProperty {
    Description,
    /// A description that is a name, not a code.
    Name,
    Scale,
    Rank,
    LocalRank,
    Depth,
    Duration,
    AreaType,
}

impl RiskProperty {
    /// Parses the name of a typed element or of a generic attribute.
    fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "description" | "現象区分" => Self::Description,
            "説明" => Self::Name,
            "scale" | "規模" => Self::Scale,
            "rank" | "浸水ランク" => Self::Rank,
            "rankOrg" => Self::LocalRank,
            "depth" | "浸水深" => Self::Depth,
            "duration" | "継続時間" | "浸水継続時間" => Self::Duration,
            "areaType" | "区域区分" => Self::AreaType,
            _ => return None,
        })
    }
}

impl Risk {
    fn new(field: Field) -> Self {
        Self {
            field,
            description: None,
            scale: None,
            rank: None,
            local_rank: None,
            depth: None,
            duration: None,
            area_type: None,
        }
    }

    /// Parses the name of a generic attribute set, such as `荒川水系荒川洪水浸水想定区域（計画規模）`.
    /// Returns `None` for a set that is not of a known hazard.
    fn from_set_name(set_name: &str) -> Option<Self> {
        let Some((subject, suffix)) = set_name.split_once("浸水") else {
            return set_name.contains("土砂災害").then(|| Self::new(Field::Landslide));
        };
        // Anything other than a modelled zone, such as a past flood (浸水実績), has another meaning.
        if !suffix.starts_with("想定") && !suffix.starts_with("予想") {
            return None;
        }
        let (name, field) = SET_KEYWORDS
            .iter()
            .find_map(|&(keyword, field)| Some((subject.strip_suffix(keyword)?, field)))
            .or_else(|| {
                let is_river = RIVER_SUFFIXES.iter().any(|ending| subject.ends_with(ending));
                is_river.then_some((subject, Field::Flood))
            })?;
        let scale = [("想定最大規模", "L2"), ("計画規模", "L1")]
            .into_iter()
            .find_map(|(label, scale)| suffix.contains(label).then(|| scale.into()));
        let description = (!name.is_empty()).then(|| create_name(name.into()));
        Some(Self { description, scale, ..Self::new(field) })
    }

    /// Reads the element that `xml` has just entered as the value of `property`.
    fn read_property(
        &mut self,
        xml: &mut XmlReader<'_>,
        property: RiskProperty,
        lists: &CodeLists<'_>,
    ) -> Result<()> {
        match property {
            RiskProperty::Description => self.description = lists.read_code(xml)?,
            RiskProperty::Name => {
                // The name of a river flood's set is more specific than its description.
                let name = read_value(xml)?.map(create_name);
                if self.description.is_none() && self.field != Field::Landslide {
                    self.description = name;
                }
            }
            RiskProperty::Scale => self.scale = read_value(xml)?.or(self.scale.take()),
            RiskProperty::Rank => self.rank = lists.read_code(xml)?,
            RiskProperty::LocalRank => self.local_rank = lists.read_code(xml)?,
            RiskProperty::Depth => self.depth = read_measure(xml)?,
            RiskProperty::Duration => self.duration = read_measure(xml)?,
            RiskProperty::AreaType => self.area_type = read_value(xml)?,
        }
        Ok(())
    }
}

fn create_name(name: CompactString) -> Code {
    Code { code: CompactString::default(), label: Some(name) }
}

fn read_measure(xml: &mut XmlReader<'_>) -> Result<Option<Measure>> {
    let unit = xml.find_attribute("uom")?.map(|unit| CompactString::new(&unit));
    Ok(read_value(xml)?.map(|number| Measure { number, unit }))
}

/// Reads the element that `xml` has just entered into `target`, unless that already has a value.
pub fn read_if_absent(xml: &mut XmlReader<'_>, target: &mut Option<CompactString>) -> Result<()> {
    let value = read_value(xml)?;
    if target.is_none() {
        *target = value;
    }
    Ok(())
}

/// Calls `parse` with the name of the generic attribute or set that `xml` has just entered. The name is
/// an XML attribute in CityGML 2.0, and the first child in 3.0, which this consumes. Returns `None`,
/// having left the element, if it has neither.
fn parse_generic_name<T>(
    xml: &mut XmlReader<'_>,
    parse: impl FnOnce(&str) -> T,
) -> Result<Option<T>> {
    if let Some(name) = xml.find_attribute("name")? {
        return Ok(Some(parse(&name)));
    }
    Ok(if xml.enter_child()? { Some(parse(xml.read_borrowed_text()?)) } else { None })
}

impl Attributes {
    /// Reads the generic string or integer attribute that `xml` has just entered.
    pub fn read_generic_attribute(&mut self, xml: &mut XmlReader<'_>) -> Result<()> {
        let depth = xml.depth();
        let target = parse_generic_name(xml, |name| match name {
            "建物ID" => Some(&mut self.id),
            "枝番" => Some(&mut self.branch),
            _ => None,
        })?;
        match target.flatten() {
            Some(target) => read_if_absent(xml, target),
            None => xml.skip_to_depth(depth - 1),
        }
    }

    /// Reads the generic attribute set that `xml` has just entered, if it describes a hazard.
    pub fn read_generic_set(
        &mut self,
        xml: &mut XmlReader<'_>,
        lists: &CodeLists<'_>,
    ) -> Result<()> {
        let depth = xml.depth();
        let parse_name = |name: &str| {
            let risk = Risk::from_set_name(name);
            if risk.is_none() && HAZARD_WORDS.iter().any(|word| name.contains(word)) {
                self.unknown_risks.push(name.into());
            }
            risk
        };
        let Some(mut risk) = parse_generic_name(xml, parse_name)?.flatten() else {
            return xml.skip_to_depth(depth - 1);
        };
        let mut property = None;
        while xml.depth() >= depth {
            if !xml.enter_child()? {
                continue;
            }
            match (xml.name(), property) {
                ("value", Some(property)) => risk.read_property(xml, property, lists)?,
                ("value" | "genericAttribute", _) => {}
                _ => property = parse_generic_name(xml, RiskProperty::from_name)?.flatten(),
            }
        }
        // A set names no code list, and the official ranks of reservoirs are not those of other sets.
        if risk.field == Field::ReservoirFlood {
            risk.local_rank = risk.rank.take();
        }
        self.risks.push(risk);
        Ok(())
    }

    /// Reads the i-UR element that `xml` has just entered. If the element only wraps others, `xml` stays
    /// inside it, so that the caller visits those next.
    pub fn read_extension(&mut self, xml: &mut XmlReader<'_>, lists: &CodeLists<'_>) -> Result<()> {
        match xml.name() {
            "buildingDisasterRiskAttribute"
            | "bldgDisasterRiskAttribute"
            | "extendedAttribute"
            | "keyValuePairAttribute"
            | "bldgKeyValuePairAttribute"
            | "realEstateIDAttribute"
            | "bldgRealEstateIDAttribute" => Ok(()),
            "KeyValuePair" | "KeyValuePairAttribute" => self.read_key_value_pair(xml, lists),
            "buildingIDAttribute"
            | "BuildingIDAttribute"
            | "buildingDetails"
            | "buildingDetailAttribute"
            | "BuildingDetailAttribute"
            | "RealEstateIDAttribute" => self.read_details(xml, lists),
            name if name.ends_with("DataQualityAttribute") => self.read_details(xml, lists),
            name if name.ends_with("RiskAttribute") => self.read_risk(xml, lists),
            _ => xml.skip_element(),
        }
    }

    fn read_risk(&mut self, xml: &mut XmlReader<'_>, lists: &CodeLists<'_>) -> Result<()> {
        // The names lose this prefix in i-UR 3.1.
        let mut risk = Risk::new(match xml.name().trim_start_matches("Building") {
            "RiverFloodingRiskAttribute" => Field::Flood,
            "TsunamiRiskAttribute" => Field::Tsunami,
            "HighTideRiskAttribute" => Field::StormSurge,
            "InlandFloodingRiskAttribute" => Field::InlandFlood,
            "ReservoirFloodingRiskAttribute" => Field::ReservoirFlood,
            "LandSlideRiskAttribute" => Field::Landslide,
            _ => {
                self.unknown_risks.push(xml.name().into());
                return xml.skip_element();
            }
        });
        while xml.enter_child()? {
            match RiskProperty::from_name(xml.name()) {
                Some(property) => risk.read_property(xml, property, lists)?,
                None => xml.skip_element()?,
            }
        }
        self.risks.push(risk);
        Ok(())
    }

    /// Reads a pair whose key is a classification of use, or is labelled as the fire zones.
    fn read_key_value_pair(
        &mut self,
        xml: &mut XmlReader<'_>,
        lists: &CodeLists<'_>,
    ) -> Result<()> {
        let mut usage_level = None;
        let mut is_fire_zone = false;
        while xml.enter_child()? {
            match (xml.name(), usage_level) {
                ("key", _) => {
                    let Some(Code { code, label }) = lists.read_code(xml)? else { continue };
                    let key = code.parse::<usize>().ok();
                    usage_level = key
                        .and_then(|key| key.checked_sub(FIRST_USAGE_KEY))
                        .filter(|&level| level < USAGE_ELEMENTS.len())
                        .filter(|_| label.as_ref().is_none_or(|label| label.contains("利用現況")));
                    is_fire_zone = label.is_some_and(|label| label.contains("防火地域"));
                }
                ("codeValue", Some(level)) => self.set_detailed_use(level, lists.read_code(xml)?),
                ("codeValue", None) if is_fire_zone => {
                    self.local_fire_zone = lists.read_code(xml)?
                }
                _ => xml.skip_element()?,
            }
        }
        Ok(())
    }

    /// Keeps `code` if it is finer than the current one. A code with a label outranks any without.
    fn set_detailed_use(&mut self, level: usize, code: Option<Code>) {
        let get_rank = |(level, code): &(usize, Code)| (code.label.is_some(), *level);
        let candidate = code.map(|code| (level, code));
        if candidate.as_ref().map(get_rank) > self.detailed_use.as_ref().map(get_rank) {
            self.detailed_use = candidate;
        }
    }

    /// Reads the known descendants of an element with IDs, survey details or the data quality.
    fn read_details(&mut self, xml: &mut XmlReader<'_>, lists: &CodeLists<'_>) -> Result<()> {
        let depth = xml.depth();
        while xml.depth() >= depth {
            if !xml.enter_child()? {
                continue;
            }
            let target = match xml.name() {
                "buildingID" => &mut self.id,
                "branchID" => &mut self.branch,
                "partID" => &mut self.part_id,
                "city" => &mut self.city,
                "buildingStructureType" => &mut self.structure,
                "totalFloorArea" => &mut self.floor_area,
                "siteArea" => &mut self.site_area,
                "buildingFootprintArea" => &mut self.building_area,
                "surveyYear" => &mut self.survey_year,
                "fireproofStructureType" => &mut self.fireproof_class,
                "realEstateIDOfBuilding" => &mut self.real_estate_id,
                "areaClassificationType" => &mut self.area_division,
                "specifiedBuildingCoverageRate" => &mut self.coverage_ratio,
                "specifiedFloorAreaRate" => &mut self.floor_area_ratio,
                "districtsAndZonesType" => {
                    self.zones.extend(lists.read_code(xml)?);
                    continue;
                }
                "lod1HeightType" => {
                    self.height_method = read_height_method(xml)?;
                    continue;
                }
                name => {
                    if let Some(level) = USAGE_ELEMENTS.iter().position(|&usage| usage == name) {
                        self.set_detailed_use(level, lists.read_code(xml)?);
                    }
                    continue;
                }
            };
            read_if_absent(xml, target)?;
        }
        Ok(())
    }
}

/// Reads `lod1HeightType`, and returns the method if the height is an estimate.
fn read_height_method(xml: &mut XmlReader<'_>) -> Result<Option<Method>> {
    // "Estimated from the number of floors" is code 8 in i-UR 3.0, and 9 in later versions.
    let is_version_3_0 = xml.namespace().ends_with("/3.0");
    Ok(match xml.read_borrowed_text()? {
        "0" => Some(Method::DefaultHeight),
        "8" if is_version_3_0 => Some(Method::HeightFromFloors),
        "9" => Some(Method::HeightFromFloors),
        _ => None,
    })
}
