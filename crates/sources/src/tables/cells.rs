//! Parses the cells of one table row into the name, the address and the field values of a building.

use std::collections::BTreeMap;

use tochi_model::{Diagnostics, Edition, Field, Lang, Value, parse_date_numbers};

use super::BuildingEntry;
use super::address::strip_postcode;
use super::header::Table;
use super::headings::{Column, strip_note_marks};
use super::structure::parse_structure_and_floors;
use super::units::{Quantity, Unit};
use crate::parse::parse_number;

/// Each word with its use class.
const USES: [(&str, &str); 12] = [
    ("事務所", "office"),
    ("オフィス", "office"),
    ("店舗", "retail"),
    ("商業施設", "retail"),
    ("ホテル", "lodging"),
    ("共同住宅", "apartments"),
    ("マンション", "apartments"),
    ("アパート", "apartments"),
    ("戸建", "house"),
    ("倉庫", "transport_and_warehouse"),
    ("工場", "factory"),
    ("病院", "education_and_welfare"),
];

/// Returns what the row `cells` of `table` says. Invalid values are reported with `location`.
pub fn parse_row(
    cells: &[String],
    table: &Table<'_>,
    location: &str,
    diagnostics: &mut Diagnostics,
) -> BuildingEntry {
    let mut entry = BuildingEntry {
        name: cells.get(table.name_index).map_or_default(|cell| strip_note_marks(cell)),
        ..BuildingEntry::default()
    };
    let mut is_planned = false;
    let mut values_by_heading = BTreeMap::new();
    for (index, (cell, header)) in cells.iter().zip(&table.headers).enumerate() {
        let Some((column, heading)) = &header.meaning else { continue };
        let text = strip_note_marks(cell);
        if text.trim_matches(['-', '−', '―', '—', '‐', 'ー']).is_empty() {
            continue;
        }
        match *column {
            // A heading such as 事業所名(所在地) has cells such as 本社(東京都千代田区…).
            Column::Name if heading.contains("所在地") => {
                if let Some((name, address)) =
                    text.strip_suffix(')').and_then(|text| text.rsplit_once('('))
                {
                    entry.name = name.trim().into();
                    entry.address = Some(address.into());
                }
            }
            Column::Name => {}
            Column::Address => {
                entry.address.get_or_insert_with(|| strip_postcode(&text).into());
            }
            Column::ConstructionStatus => is_planned = !text.contains("完了"),
            Column::StructureAndFloors => {
                entry.facts.extend(parse_structure_and_floors(&text.replace(' ', ""), heading));
            }
            Column::Field(field) => {
                let unit = table.find_unit(cells, index);
                let Some(value) = parse_value(field, &text, unit, location, diagnostics) else {
                    continue;
                };
                // Merged columns repeat both their heading and their value, which is not a conflict.
                if *values_by_heading.entry(heading).or_insert_with(|| value.clone()) == value {
                    entry.facts.insert(field, value);
                } else {
                    entry.facts.remove(&field);
                    diagnostics.add(
                        "values left unknown: two columns have one heading",
                        format_args!("{heading} in {location}"),
                    );
                }
            }
        }
    }
    if is_planned {
        // A planned building may have been built differently, or not at all.
        entry.facts.clear();
        diagnostics.add("rows whose values are left out: only a plan", location);
    }
    entry
}

/// Parses the cell `text` as a value of `field`. `unit` applies to a number that has no unit of its own.
fn parse_value(
    field: Field,
    text: &str,
    unit: Unit,
    location: &str,
    diagnostics: &mut Diagnostics,
) -> Option<Value> {
    const INVALID_DATE: &str = "not one date, with its whole year first";
    let format_reason =
        |cause: &str| format!("values of \"{}\" left unknown: {cause}", field.label(Lang::En));
    let reason = match field {
        Field::Use => match USES.iter().find(|(word, _)| *word == text) {
            Some(&(_, class)) => return Some(Value::coded(text, Some(class))),
            None => "uses left unknown: not a word for exactly one class".into(),
        },
        Field::Structure => {
            let mut facts = parse_structure_and_floors(text, "").into_iter();
            match facts.find(|&(parsed_field, _)| parsed_field == field) {
                Some((_, value)) => return Some(value),
                None => "structures left unknown: not a word for exactly one class".into(),
            }
        }
        // Parsing as an edition also rejects a day that does not exist or is far in the future.
        Field::Certified => match text.parse::<Edition>() {
            Ok(day) if day.as_str().len() == "YYYY-MM-DD".len() => {
                return Some(day.as_str().into());
            }
            _ => format_reason(INVALID_DATE),
        },
        Field::Built => match parse_date_numbers(text).and_then(|numbers| numbers.first().copied())
        {
            Some(year @ 1000..) => {
                return parse_number(field, &year.to_string(), location, diagnostics);
            }
            _ => format_reason(INVALID_DATE),
        },
        _ => match parse_measurement(field, text, unit) {
            Ok(number) => return parse_number(field, &number.to_string(), location, diagnostics),
            Err(cause) => format_reason(cause),
        },
    };
    diagnostics.add(&reason, format_args!("{text:?} in {location}"));
    None
}

/// Parses an area, a height or a number of floors, in metric units and rounded to two decimals. `Err` is
/// the cause for a diagnostic.
fn parse_measurement(field: Field, text: &str, column_unit: Unit) -> Result<f64, &'static str> {
    let (digits, unit) = match Quantity::from_field(field) {
        Some(quantity) => quantity.split_cell(text, column_unit).unwrap_or_default(),
        None => (text.trim_end_matches(['階', '建', 'F', ' ']), Unit::Unstated),
    };
    let scale = match unit {
        Unit::Unstated => 1.0,
        Unit::Scale(scale) => scale,
        Unit::Unknown => return Err("the unit is unclear, so state it in the heading"),
    };
    let number = parse_grouped_decimal(digits).ok_or("not a plain number")?;
    Ok((number * scale * 100.0).round() / 100.0)
}

/// Parses a number whose commas separate thousands. Returns `None` if a comma could be a decimal mark,
/// or if a period could separate thousands, as in 198.000.
fn parse_grouped_decimal(digits: &str) -> Option<f64> {
    let (integer, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let has_invalid_comma =
        fraction.contains(',') || integer.split(',').skip(1).any(|group| group.len() != 3);
    let has_ambiguous_period = fraction.len() == 3 && integer.len() <= 3;
    if has_invalid_comma || has_ambiguous_period {
        return None;
    }
    digits.replace(',', "").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn area_is_scaled_by_unit_in_cell_or_heading() {
        for (text, heading, expected) in [
            ("12", "延床面積(千m2)", "12000"),
            ("12千", "延床面積(m2)", "12000"),
            ("12m2", "延床面積(千m2)", "12"),
            ("1.21", "延床面積(千坪)", "4000"),
            ("1.21千坪", "延床面積", "4000"),
            ("121", "延床面積(坪)", "400"),
            ("1.25E+04", "延床面積", "12500"),
        ] {
            let field = Field::FloorAreaM2;
            let diagnostics = &mut Diagnostics::default();
            let actual =
                parse_value(field, text, Quantity::Area.read_heading(heading), "", diagnostics);
            assert_eq!(actual, parse_number(field, expected, "", diagnostics), "{text} {heading}");
        }
    }

    #[test]
    fn ambiguous_separators_are_rejected() {
        assert_eq!(parse_grouped_decimal("1,234.5"), Some(1234.5));
        assert_eq!(parse_grouped_decimal("12,5"), None);
        assert_eq!(parse_grouped_decimal("198.000"), None);
    }

    #[test]
    fn structure_requires_whole_unqualified_word() {
        for (text, expected) in [
            ("非木造", Some("not_wood")),
            ("軽量S造", Some("light_steel")),
            ("鉄筋鉄骨コンクリート造", Some("steel_reinforced_concrete")),
            ("SRCB2F/12F", Some("steel_reinforced_concrete")),
            ("木造以外", None),
            ("非RC造", None),
            ("Stone", None),
            ("CFT造一部S造", None),
            ("鉄筋コンクリートブロック造", None),
        ] {
            let actual = parse_value(
                Field::Structure,
                text,
                Quantity::Area.read_heading(""),
                "",
                &mut Diagnostics::default(),
            );
            assert_eq!(actual, expected.map(|class| Value::coded(text, Some(class))), "{text}");
        }
    }
}
