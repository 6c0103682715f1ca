//! Reads a location query from each row of a user's spreadsheet.

use tochi_address::NumberKind;
use tochi_formats::table::csv::mentions_tokyo_datum;
use tochi_formats::table::datum::parse_datum_cell;
use tochi_formats::table::spreadsheet::SpreadsheetRow;
use tochi_geo::{Datum, Point};
use tochi_model::RealEstateId;
use unicode_normalization::UnicodeNormalization;

use super::input_columns::{ColumnRole, InputColumns};
use crate::buildings::pages::BuildingRef;
use crate::geocode::gazetteer::MAX_INPUT_LENGTH;
use crate::geocode::locate;
use crate::geocode::locate::{Certainty, LocationQuery, LocationResult};

/// The minimum number of decimal places in coordinates. Four places are a resolution of about 10 m.
const MIN_DECIMALS: usize = 4;
const POSTCODE_LENGTH: usize = 7;
/// A spreadsheet that stores a postcode as a number drops up to two leading zeros.
const MIN_POSTCODE_DIGITS: usize = POSTCODE_LENGTH - 2;

#[derive(Default)]
struct Cell {
    text: String,
    /// The kind of number that the heading of the cell's column names.
    number_kind: Option<NumberKind>,
    /// Whether a workbook stores the cell as a date or a time.
    is_date: bool,
}

/// Returns whether `cell` is a date into which Excel converts a number such as 11-3: `3-Nov`,
/// `11月3日`, `11/3` or `2026-11-03`.
fn is_date(cell: &str) -> bool {
    const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
    let parts: Vec<_> = cell.trim_end_matches('日').split(['-', '/', '年', '月']).collect();
    let is_month = |part: &&str| MONTHS.split(' ').any(|month| part.eq_ignore_ascii_case(month));
    let is_number = |part: &&str| part.bytes().all(|byte| byte.is_ascii_digit());
    if parts.len() < 2 || !parts.iter().all(|part| is_number(part) || is_month(part)) {
        return false;
    }
    // An address can also have the form 1234-11-13, but it never has a leading zero.
    let is_iso_date = parts.iter().map(|part| part.len()).eq([4, 2, 2]) && cell.contains("-0");
    cell.contains(['/', '月']) || parts.iter().any(is_month) || is_iso_date
}

/// Reads queries from the rows of one spreadsheet.
pub struct QueryReader<'a> {
    columns: &'a InputColumns,
    /// Whether the text above the header mentions the Tokyo datum.
    has_tokyo_datum_title: bool,
}

impl<'a> QueryReader<'a> {
    /// Creates a reader. `preamble` is the text above the header.
    pub fn new(columns: &'a InputColumns, preamble: &[String]) -> Self {
        let has_tokyo_datum_title = preamble.iter().any(|text| mentions_tokyo_datum(text));
        Self { columns, has_tokyo_datum_title }
    }

    /// Returns the cells of `role` that are not blank.
    fn list_cells(&self, row: &SpreadsheetRow, role: ColumnRole) -> impl Iterator<Item = Cell> {
        let columns =
            self.columns.roles.iter().filter(move |&&(column_role, _)| column_role == role);
        let cells = columns.map(move |&(_, index)| {
            // A number format can add a degree sign to a coordinate.
            let is_coordinate = matches!(role, ColumnRole::Lat | ColumnRole::Lon);
            let text = if is_coordinate { row.get_value_text(index) } else { row.get_text(index) };
            Cell {
                text: text.replace(char::is_control, " ").trim().to_owned(),
                number_kind: self.columns.number_kinds[index],
                is_date: row.is_date(index),
            }
        });
        cells.filter(|cell| !cell.text.is_empty())
    }

    /// Returns the whole address, with the kind of number that the last of its headings names.
    /// Returns `None` if the spreadsheet has converted one of its numbers into a date.
    fn assemble_address(&self, row: &SpreadsheetRow) -> Option<Cell> {
        let get_cell = |role| self.list_cells(row, role).next();
        let mut address = get_cell(ColumnRole::House)
            .or_else(|| get_cell(ColumnRole::Address))
            .unwrap_or_default();
        // If the address has a house number, the lot number is a second address of the same location.
        let has_number =
            address.text.rsplit("丁目").next().is_some_and(|end| end.contains(char::is_numeric))
                || get_cell(ColumnRole::Number).is_some();
        let lot = get_cell(ColumnRole::Lot).filter(|_| !has_number);
        // A lot cell that does not start with a number is a whole address.
        if lot.as_ref().is_some_and(|lot| !lot.text.starts_with(char::is_numeric)) {
            address.text.clear();
        }
        let chome = get_cell(ColumnRole::Chome).map(|chome| Cell {
            text: format!("{}丁目", chome.text.trim_end_matches("丁目")),
            ..chome
        });
        for part in self.list_cells(row, ColumnRole::Part).chain(
            [chome, get_cell(ColumnRole::Number), lot, get_cell(ColumnRole::Branch)]
                .into_iter()
                .flatten(),
        ) {
            if part.is_date || is_date(&part.text) {
                return None;
            }
            if address.text.ends_with(char::is_numeric) && part.text.starts_with(char::is_numeric) {
                address.text.push('-');
            }
            address.text += &part.text;
            address.number_kind = part.number_kind.or(address.number_kind);
        }
        let city = get_cell(ColumnRole::City);
        let ward = get_cell(ColumnRole::Ward).filter(|ward| {
            ward.text.ends_with('区')
                && city.as_ref().is_none_or(|city| !city.text.contains(&ward.text))
        });
        // The address often repeats the prefecture, the city and the ward.
        for part in [ward, city, get_cell(ColumnRole::Prefecture)].into_iter().flatten() {
            if !address.text.contains(&part.text) {
                address.text.insert_str(0, &part.text);
            }
        }
        Some(address)
    }

    /// Returns the seven digits of the row's postcode, or an empty string.
    fn parse_postcode(&self, row: &SpreadsheetRow) -> String {
        let cell = self.list_cells(row, ColumnRole::Postcode).next().unwrap_or_default();
        let digits: String = cell.text.nfkc().filter(char::is_ascii_digit).collect();
        if (MIN_POSTCODE_DIGITS..=POSTCODE_LENGTH).contains(&digits.len()) {
            format!("{digits:0>POSTCODE_LENGTH$}")
        } else {
            String::new()
        }
    }

    /// Returns the cells of the other columns that could be the name of a municipality.
    fn list_other_cities(&self, row: &SpreadsheetRow) -> Vec<String> {
        /// The length of the longest name, including its prefecture and its county.
        const MAX_NAME_LENGTH: usize = 20;
        let others = (0..self.columns.number_kinds.len())
            .filter(|&index| self.columns.indexes().all(|used_index| used_index != index));
        let cells = others.map(|index| row.get_text(index).trim().to_owned());
        cells
            .filter(|cell| {
                cell.ends_with(['市', '区', '町', '村']) && cell.chars().count() <= MAX_NAME_LENGTH
            })
            .collect()
    }

    /// Returns the datum of the row's coordinates, or `None` if the spreadsheet leaves it in doubt.
    fn find_datum(&self, row: &SpreadsheetRow) -> Option<Datum> {
        if let Some(datum) = self.columns.heading_datum {
            return Some(datum);
        }
        let datum_cell = self.columns.datum_index.map(|index| row.get_text(index));
        if let Some(cell) = datum_cell.filter(|cell| !cell.trim().is_empty()) {
            return parse_datum_cell(&cell).map(|crs| crs.datum);
        }
        let mut indexes = 0..self.columns.number_kinds.len();
        let is_in_doubt = self.has_tokyo_datum_title
            || indexes.any(|index| mentions_tokyo_datum(&row.get_text(index)));
        (!is_in_doubt).then_some(Datum::Jgd)
    }

    /// Returns the non-blank cells of `role`, concatenated.
    fn get_text(&self, row: &SpreadsheetRow, role: ColumnRole) -> String {
        self.list_cells(row, role).map(|cell| cell.text).collect()
    }

    /// Reads the query of `row`. A row with invalid input gives its final result as the error.
    pub fn parse_query(&self, row: &SpreadsheetRow) -> Result<LocationQuery, Box<LocationResult>> {
        let Some(address) = self.assemble_address(row) else {
            return reject_row(
                Certainty::None,
                [
                    "a number of the address has become a date, as Excel makes of 11-3",
                    "地番・番地が日付に変換されています（例：11-3が11月3日）",
                ],
            );
        };
        let mut query = LocationQuery {
            id: self.get_text(row, ColumnRole::Id),
            point: None,
            address: address.text,
            name: self.get_text(row, ColumnRole::Name),
            number_kind: address.number_kind,
            postcode: self.parse_postcode(row),
            other_cities: self.list_other_cities(row),
        };
        if [&query.address, &query.name, &query.id]
            .iter()
            .any(|text| text.chars().nth(MAX_INPUT_LENGTH).is_some())
        {
            return reject_row(
                Certainty::None,
                ["a cell is over the limit of 500 characters", "500文字を超えるセルがあります"],
            );
        }
        // The address column may contain an asset ID or a record key.
        if let Ok(LocationQuery { id, .. }) = LocationQuery::from_text(&query.address)
            && query.id.is_empty()
        {
            query.id = id;
        }

        let real_estate_id = self.get_text(row, ColumnRole::RealEstateId);
        if real_estate_id.parse::<RealEstateId>().is_ok()
            && query.id.nfkc().collect::<String>().parse::<BuildingRef>().is_err()
        {
            query.id = real_estate_id;
        }

        let position_text = self.take_position_text(row, &mut query);
        if !position_text.is_empty() {
            let has_other_input =
                [&query.id, &query.address, &query.name].iter().any(|text| !text.is_empty());
            query.point = self.parse_point(row, &position_text, has_other_input)?;
        }
        Ok(query)
    }

    /// Returns the row's coordinates as one normalized text. If the address of `query` consists of
    /// coordinates and no column has others, they are moved out of it.
    fn take_position_text(&self, row: &SpreadsheetRow, query: &mut LocationQuery) -> String {
        let lat = self.get_text(row, ColumnRole::Lat);
        let lon = self.get_text(row, ColumnRole::Lon);
        let mut text = if lat.is_empty() && lon.is_empty() {
            self.get_text(row, ColumnRole::Position)
        } else {
            format!("{lat} {lon}")
        };
        if text.is_empty() && locate::parse_position(&query.address).is_some() {
            text = std::mem::take(&mut query.address);
        }
        // If each coordinate has its own column, a comma is a decimal separator.
        if !lat.is_empty() {
            text = text.replace(',', ".");
        }
        text.nfkc().collect()
    }

    /// Parses the coordinates `text`. Coarse or missing ones are ignored if the row `has_other_input`.
    fn parse_point(
        &self,
        row: &SpreadsheetRow,
        text: &str,
        has_other_input: bool,
    ) -> Result<Option<Point>, Box<LocationResult>> {
        let fractions = text.split('.').skip(1);
        let decimal_count =
            fractions.map(|fraction| fraction.bytes().take_while(u8::is_ascii_digit).count()).max();
        match locate::parse_position(text) {
            Some(Ok(point)) if decimal_count >= Some(MIN_DECIMALS) => match self.find_datum(row) {
                Some(Datum::Jgd) => Ok(Some(point)),
                Some(datum) => {
                    let [lon, lat] = datum.to_jgd([point.lon(), point.lat()]);
                    Ok(Point::from_degrees(lon, lat))
                }
                None => reject_row(
                    Certainty::None,
                    [
                        "the coordinates may be in the Tokyo datum, some 450 m off; state 日本測地系 or 世界測地系 in a column 測地系",
                        "座標が日本測地系の場合は約450mずれます。「測地系」列に日本測地系か世界測地系かを記入してください",
                    ],
                ),
            },
            Some(Ok(_)) if has_other_input => Ok(None),
            Some(Ok(_)) => reject_row(
                Certainty::Area,
                [
                    "the coordinates have under 4 decimals, which is too coarse",
                    "座標が小数4桁未満のため、位置を特定できません",
                ],
            ),
            // A failed lookup formula leaves #N/A or zeros in the cells.
            parsed
                if has_other_input
                    && (parsed.is_none() || text.trim_matches(['0', '.', ' ']).is_empty()) =>
            {
                Ok(None)
            }
            _ => reject_row(
                Certainty::None,
                [
                    "the coordinates are not a latitude and a longitude in Japan, in decimal degrees",
                    "座標が日本国内の緯度・経度（十進度）ではありません",
                ],
            ),
        }
    }
}

fn reject_row<T>(certainty: Certainty, reason: [&str; 2]) -> Result<T, Box<LocationResult>> {
    Err(Box::new(LocationResult::unresolved(certainty, reason)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_that_excel_derives_from_numbers_are_recognized() {
        for cell in ["3-Nov", "11月3日", "11/3", "2026-11-03"] {
            assert!(is_date(cell), "{cell}");
        }
        for cell in ["11-3", "1234-11-13", "5"] {
            assert!(!is_date(cell), "{cell}");
        }
    }
}
