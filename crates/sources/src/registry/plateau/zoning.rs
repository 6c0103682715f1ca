//! Converts a building's zones and the limits of its ratios into values.

use std::ops::RangeInclusive;

use tochi_model::labels::Class;
use tochi_model::{Field, Value};

use super::code_lists::Code;
use super::unknown_values::UnknownValues;
use crate::parse::{UNKNOWN_MARKERS, parse_decimal};

/// Returns the values of the use zone, the fire zone and the other zones.
///
/// `zones` are values of `districtsAndZonesType`, and `local_fire_zones` those of key-value pairs. The
/// use zone is the first one listed, and the fire zone is the stricter one.
pub fn parse_zones<'a>(
    zones: impl Iterator<Item = &'a Code>,
    local_fire_zones: impl Iterator<Item = &'a Code>,
    unknown: &mut UnknownValues<'_>,
) -> [(Field, Option<Value>); 3] {
    let mut use_zone: Option<&Class> = None;
    let mut fire_zone: Option<&Class> = None;
    let mut other_names = Vec::new();
    for (zone, is_local) in
        zones.map(|zone| (zone, false)).chain(local_fire_zones.map(|zone| (zone, true)))
    {
        let find_class = |field: Field| {
            field.classes().iter().find(|class| match &zone.label {
                Some(label) => is_same_zone_name(label, class.japanese),
                None => !is_local && zone.code == class.plateau_code,
            })
        };
        if let Some(class) = find_class(Field::UseZone) {
            if use_zone.get_or_insert(class).name != class.name {
                other_names.push(class.japanese);
            }
        } else if let Some(class) = find_class(Field::FireZone) {
            // The stricter zone has the lower code.
            if fire_zone.is_none_or(|other| class.plateau_code < other.plateau_code) {
                fire_zone = Some(class);
            }
        } else if let Some(label) = &zone.label {
            // A list of fire zones can also have a code for "none".
            if !is_local || label.contains("防火") {
                other_names.push(label.as_str());
            }
        } else {
            let field = if is_local { Field::FireZone } else { Field::OtherZones };
            unknown.add_unlisted_code("values", field, &zone.code);
        }
    }
    other_names.sort_unstable();
    other_names.dedup();
    let to_value = |class: &Class| Value::coded(class.plateau_code, Some(class.name));
    [
        (Field::UseZone, use_zone.map(to_value)),
        (Field::FireZone, fire_zone.map(to_value)),
        (Field::OtherZones, (!other_names.is_empty()).then(|| Value::Text(other_names.join("、")))),
    ]
}

/// Compares two names in which 第一種 can be written 第1種.
fn is_same_zone_name(left: &str, right: &str) -> bool {
    let normalize = |character| match character {
        '1' | '１' => '一',
        '2' | '２' => '二',
        other => other,
    };
    left.chars().map(normalize).eq(right.chars().map(normalize))
}

/// Parses the limit `field` as a percentage. Some releases write 80% as `0.8`, and others as `80`. The
/// limits that the law allows make both unambiguous, and any other number is left unknown.
pub fn parse_ratio(field: Field, text: &str, unknown: &mut UnknownValues<'_>) -> Option<Value> {
    let valid_percents: RangeInclusive<f64> =
        if field == Field::CoveragePercent { 10.0..=100.0 } else { 50.0..=2000.0 };
    let number = parse_decimal(text);
    if number.is_some_and(|number| number == 0.0 || UNKNOWN_MARKERS.contains(&number)) {
        return None;
    }
    let percent = number.and_then(|number| {
        let from_fraction = (number * 10_000.0).round() / 100.0;
        [number, from_fraction].into_iter().find(|percent| valid_percents.contains(percent))
    });
    if percent.is_none() {
        unknown.add("values", field, "neither a possible percentage nor a possible fraction", text);
    }
    percent.map(Value::Float)
}
