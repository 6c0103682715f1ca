//! Parses numbers as sources write them, and rejects values that are impossible for a building.

use std::ops::RangeInclusive;

use tochi_geo::Shape;
use tochi_model::{Diagnostics, Field, Lang, SkipReason, Value, parse_date_numbers};
use unicode_normalization::UnicodeNormalization;

/// The maximum side of a footprint's bounding box, in metres. No building is this long, and a longer
/// footprint would make a whole city a candidate for matching.
pub(crate) const MAX_FOOTPRINT_M: f64 = 3000.0;

/// Returns `shape` if it can be a building's footprint, and otherwise the reason to skip the building.
pub(crate) fn validate_footprint(shape: Option<Shape>) -> Result<Shape, SkipReason<'static>> {
    match shape {
        // Skip reasons are stored, and are keys of `left_out` in reports, so their wording is fixed.
        None => Err(SkipReason::new("buildings", "no outline that encloses any ground")),
        Some(shape) if shape.bounds().size_m().iter().any(|&side| side > MAX_FOOTPRINT_M) => {
            Err(SkipReason::new("buildings", "an outline over 3 km long"))
        }
        Some(shape) => Ok(shape),
    }
}

/// PLATEAU's markers for an unknown measure and an unknown count.
pub(crate) const UNKNOWN_MARKERS: [f64; 2] = [-9999.0, 9999.0];

/// Returns whether `number` is one of PLATEAU's markers for "unknown", which imports have also
/// copied into OpenStreetMap.
fn is_unknown_marker(field: Field, number: f64) -> bool {
    let markers: &[f64] = match field {
        Field::Built | Field::SurveyYear => &[-9999.0, 9999.0, 0.0, 1.0],
        Field::HeightM | Field::FloorsAbove => &[-9999.0, 9999.0, 0.0],
        Field::FloorAreaM2 | Field::SiteAreaM2 | Field::BuildingAreaM2 => &[-9999.0, 0.0],
        _ => &UNKNOWN_MARKERS,
    };
    markers.contains(&number)
}

fn get_valid_range(field: Field) -> RangeInclusive<f64> {
    match field {
        Field::HeightM => 0.0..=1000.0,
        Field::FloorsAbove | Field::FloorsBelow => 0.0..=200.0,
        Field::Built | Field::SurveyYear => 500.0..=2200.0,
        _ => 0.0..=1e7,
    }
}

/// Parses a decimal number in half-width or full-width digits.
pub(crate) fn parse_decimal(text: &str) -> Option<f64> {
    text.parse().or_else(|_| text.nfkc().collect::<String>().trim().parse()).ok()
}

/// Compares two column headings, ignoring character width, letter case and surrounding spaces.
pub(crate) fn is_same_heading(left: &str, right: &str) -> bool {
    let [left, right] = [left, right].map(|text| text.trim().nfkc().flat_map(char::to_lowercase));
    left.eq(right)
}

/// Parses `text` as a value of the numeric `field`. Returns `None` for a marker that means
/// "unknown", and for invalid text, which it reports with `location`.
pub(crate) fn parse_number(
    field: Field,
    text: &str,
    location: &str,
    diagnostics: &mut Diagnostics,
) -> Option<Value> {
    let mut parsed = parse_decimal(text);
    if parsed.is_none() && matches!(field, Field::Built | Field::SurveyYear) {
        parsed =
            parse_date_numbers(text).and_then(|numbers| numbers.first().map(|&year| year.into()));
    }
    let allows_fraction = matches!(
        field,
        Field::HeightM | Field::FloorAreaM2 | Field::SiteAreaM2 | Field::BuildingAreaM2
    );
    let valid_range = get_valid_range(field);
    match parsed {
        Some(number) if is_unknown_marker(field, number) => None,
        Some(number) if valid_range.contains(&number) && allows_fraction => {
            Some(Value::Float(number))
        }
        Some(number) if valid_range.contains(&number) && number.fract() == 0.0 => {
            Some(Value::Integer(number as i64))
        }
        _ => {
            let reason = format!(
                "values of \"{}\" left unknown: not a plain number in a possible range",
                field.label(Lang::En)
            );
            diagnostics.add(&reason, format_args!("{text:?} in {location}"));
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_number_reports_invalid_text_but_not_unknown_markers() {
        let mut diagnostics = Diagnostics::default();
        let mut parse = |text| parse_number(Field::FloorsAbove, text, "row 1", &mut diagnostics);
        assert_eq!(parse("１２"), Some(Value::Integer(12)));
        assert_eq!(parse("9999"), None);
        assert_eq!(diagnostics.format_lines().count(), 0);
        assert_eq!(parse_number(Field::FloorsAbove, "2.5", "row 2", &mut diagnostics), None);
        assert_eq!(diagnostics.format_lines().count(), 1);
    }
}
