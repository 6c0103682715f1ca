//! Adds the facts that only PLATEAU has: a building's survey details, its zoning and its hazards.

use std::ops::RangeInclusive;

use compact_str::CompactString;
use tochi_model::{
    Confidence, Diagnostics, Fact, Field, FieldGroup, Method, RealEstateId, Record, Value,
};

use super::attributes::Attributes;
use super::citygml::BuildingPart;
use super::hazards::{HAZARD_FIELDS, take_hazard};
use super::unknown_values::UnknownValues;
use super::zoning::{parse_ratio, parse_zones};

/// The elevations that the ground has in Japan, with a margin.
const VALID_ELEVATIONS_M: RangeInclusive<f64> = -200.0..=4000.0;

const UNKNOWN_FIREPROOF_CODE: &str = "1011";
const UNKNOWN_AREA_DIVISION_CODE: &str = "99";

/// Adds the facts of the building `parts[0]` to `record`. Hazards and zones are the union over all
/// `parts`, and any other value is the first one.
pub fn add_facts(record: &mut Record, parts: &mut [BuildingPart], diagnostics: &mut Diagnostics) {
    let Record { key, facts } = record;
    let unknown = &mut UnknownValues { key, diagnostics };
    let mut add_fact = |field, value: Option<Value>, method, confidence| {
        facts.extend(value.map(|value| Fact { field, value, method, confidence }));
    };
    let elevation = find_ground_elevation(parts, unknown);
    add_fact(Field::GroundElevationM, elevation, Method::SolidBase, Confidence::High);
    // The publisher assigns this ID by probabilistic matching with the property register.
    let real_estate_id = find_first(parts, |part| &part.real_estate_id)
        .and_then(|text| parse_real_estate_id(text, unknown));
    add_fact(Field::RealEstateId, real_estate_id, Method::Stated, Confidence::Medium);

    let mut add_stated = |field, value| add_fact(field, value, Method::Stated, Confidence::High);
    add_stated(Field::DetailedUse, find_detailed_use(parts, unknown));
    for (field, code, unknown_code) in [
        (
            Field::FireproofClass,
            find_first(parts, |part| &part.fireproof_class),
            UNKNOWN_FIREPROOF_CODE,
        ),
        (
            Field::AreaDivision,
            find_first(parts, |part| &part.area_division),
            UNKNOWN_AREA_DIVISION_CODE,
        ),
    ] {
        let code = code.filter(|&code| code != unknown_code);
        add_stated(field, code.and_then(|code| parse_class(field, code, unknown)));
    }
    for (field, text) in [
        (Field::CoveragePercent, find_first(parts, |part| &part.coverage_ratio)),
        (Field::FloorAreaPercent, find_first(parts, |part| &part.floor_area_ratio)),
    ] {
        add_stated(field, text.and_then(|text| parse_ratio(field, text, unknown)));
    }
    let zones = parts.iter().flat_map(|part| &part.attributes.zones);
    let local_fire_zones = parts.iter().filter_map(|part| part.attributes.local_fire_zone.as_ref());
    for (field, value) in parse_zones(zones, local_fire_zones, unknown) {
        add_stated(field, value);
    }

    let [building, other_parts @ ..] = parts else { return };
    let risks = &mut building.attributes.risks;
    for part in other_parts {
        risks.append(&mut part.attributes.risks);
    }
    for field in HAZARD_FIELDS {
        add_stated(field, take_hazard(field, risks, unknown));
    }
    for name in parts.iter().flat_map(|part| &part.attributes.unknown_risks) {
        let example = format_args!("{name} in {}", unknown.key);
        unknown.diagnostics.add("risk attributes of an unknown type, which are not read", example);
    }
}

/// Returns whether `duplicate` has the key of `first` and the same facts, apart from those of the survey,
/// the zoning and the hazards. If so, it adds to `first` those that only `duplicate` has, and
/// counts each value in which they differ.
pub fn merge_duplicate(
    duplicate: &Record,
    first: &mut Record,
    diagnostics: &mut Diagnostics,
) -> bool {
    let is_identifying = |fact: &&Fact| {
        !matches!(
            fact.field.spec().precedence_group,
            Some(FieldGroup::Survey | FieldGroup::Zoning | FieldGroup::Hazards)
        )
    };
    if duplicate.key != first.key
        || duplicate
            .facts
            .iter()
            .filter(is_identifying)
            .ne(first.facts.iter().filter(is_identifying))
    {
        return false;
    }
    for fact in &duplicate.facts {
        let Some(existing) = first.facts.iter_mut().find(|other| other.field == fact.field) else {
            first.facts.push(fact.clone());
            continue;
        };
        if let Some(merged) = Value::merge_hazards([&existing.value, &fact.value].into_iter()) {
            existing.value = merged;
        } else if existing.value != fact.value {
            let example = format_args!("{} of {}", fact.field.name(), duplicate.key);
            diagnostics.add(
                "values that a repeat of the building contradicts, of which the first is kept",
                example,
            );
        }
    }
    true
}

fn find_first(
    parts: &[BuildingPart],
    get_text: fn(&Attributes) -> &Option<CompactString>,
) -> Option<&str> {
    parts.iter().find_map(|part| get_text(&part.attributes).as_deref())
}

/// Returns the elevation of the lowest base, rounded to millimetres.
fn find_ground_elevation(parts: &[BuildingPart], unknown: &mut UnknownValues<'_>) -> Option<Value> {
    let elevation_m = parts.iter().filter_map(|part| part.base_elevation_m).reduce(f64::min)?;
    if !VALID_ELEVATIONS_M.contains(&elevation_m) {
        unknown.add("values", Field::GroundElevationM, "not in a possible range", elevation_m);
        return None;
    }
    // Adding zero turns -0 into 0.
    Some(Value::Float((elevation_m * 1000.0).round() / 1000.0 + 0.0))
}

fn parse_real_estate_id(text: &str, unknown: &mut UnknownValues<'_>) -> Option<Value> {
    let id = text.parse::<RealEstateId>().ok();
    if id.is_none() {
        unknown.add("values", Field::RealEstateId, "not 13 digits and 4 characters", text);
    }
    id.map(|id| Value::Text(id.to_string()))
}

fn find_detailed_use(parts: &[BuildingPart], unknown: &mut UnknownValues<'_>) -> Option<Value> {
    let (_, code) = parts.iter().find_map(|part| part.attributes.detailed_use.as_ref())?;
    if code.label.is_none() {
        unknown.add_unlisted_code("values", Field::DetailedUse, &code.code);
    }
    code.label.as_deref().map(|label| Value::coded(&code.code, Some(label)))
}

fn parse_class(field: Field, code: &str, unknown: &mut UnknownValues<'_>) -> Option<Value> {
    let class = field.classes().iter().find(|class| class.plateau_code == code);
    if class.is_none() {
        unknown.add_nonstandard_code("values", field, code);
    }
    class.map(|class| Value::coded(code, Some(class.name)))
}
