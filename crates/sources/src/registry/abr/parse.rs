//! Parses the Address Base Registry's CSV files. Japan has hundreds of millions of rows, so one record
//! holds a whole table of a municipality or a town, as tab-separated text.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Result, bail, ensure};
use tochi_address::NumberKind::{Block, House, Lot};
use tochi_address::abr_table::{AbrTableId, AbrTableKind};
use tochi_formats::table::csv;
use tochi_formats::table::csv::{CsvReader, CsvRow};
use tochi_formats::{FileEntry, Text};
use tochi_geo::{Municipality, Point};
use tochi_model::{
    Check, Confidence, Diagnostic, Diagnostics, Field, Method, Record, SkipReason, Source, Value,
};
use unicode_normalization::UnicodeNormalization;

use crate::parse::{ParseResult, is_same_heading, parse_decimal};

/// A column's current name, and its name in the releases of 2022.
type Column = [&'static str; 2];

const CODE: Column = ["lg_code", "全国地方公共団体コード"];
const TOWN_ID: Column = ["machiaza_id", "町字id"];
const BLOCK_ID: Column = ["blk_id", "街区id"];
const HOUSE_ID: Column = ["rsdt_id", "住居id"];
const HOUSE_ID_2: Column = ["rsdt2_id", "住居2id"];
const LOT_ID: Column = ["prc_id", "地番id"];
const PREFECTURE: Column = ["pref", "都道府県名"];
const CITY: [Column; 3] = [["county", "郡名"], ["city", "市区町村名"], ["ward", "政令市区名"]];
const TOWN: [Column; 3] = [["oaza_cho", "大字・町名"], ["chome", "丁目名"], ["koaza", "小字名"]];
const HOUSE: [Column; 3] =
    [["blk_num", "街区符号"], ["rsdt_num", "住居番号"], ["rsdt_num2", "住居番号2"]];
const LOT: [Column; 3] = [["prc_num1", "地番1"], ["prc_num2", "地番2"], ["prc_num3", "地番3"]];
const POSITION: [Column; 2] = [["rep_lon", "代表点_経度"], ["rep_lat", "代表点_緯度"]];
const DATUM: Column = ["rep_srid", "代表点_座標参照系"];
const POSTCODE: Column = ["post_code", "郵便番号"];
const ABOLISHED: Column = ["ablt_date", "廃止日"];
const KOAZA_KIND: Column = ["koaza_aka_code", "小字_通称フラグ"];
/// The value of [`KOAZA_KIND`] for one of Kyoto's street names, which is written before the town.
const KYOTO_STREET_KIND: &str = "2";
/// JGD2011, JGD2000 and WGS 84, which are treated as equal. The datum may also be blank.
const DATUMS: [&str; 4] = ["", "EPSG:6668", "EPSG:4612", "EPSG:4326"];

/// The digits of a local government code, including its check digit.
const CODE_DIGITS: usize = 6;
const TOWN_ID_DIGITS: usize = 7;

fn find_column(names: &[Text], column: Column) -> Option<usize> {
    names.iter().position(|name| column.iter().any(|spelling| is_same_heading(spelling, name)))
}

/// Returns `None` if `file` has no header row of the registry.
fn open_rows(file: &FileEntry) -> Result<Option<CsvReader>> {
    CsvReader::open(file, |names| {
        find_column(names, CODE).is_some() && detect_table(names).is_some()
    })
}

/// Returns whether `file` is a CSV file with a header row of the registry.
pub fn is_abr_csv(file: &FileEntry) -> bool {
    csv::has_csv_extension(file) && open_rows(file).is_ok_and(|rows| rows.is_some())
}

/// Identifies a table by its most specific ID column. The positions of prefectures have the same columns
/// as those of municipalities, so only their codes distinguish them.
fn detect_table(names: &[Text]) -> Option<AbrTableKind> {
    let tables = [
        (LOT_ID, AbrTableKind::Numbers(Lot)),
        (HOUSE_ID, AbrTableKind::Numbers(House)),
        (BLOCK_ID, AbrTableKind::Numbers(Block)),
        (TOWN_ID, AbrTableKind::Town),
        (CITY[1], AbrTableKind::City),
        (DATUM, AbrTableKind::City),
        (PREFECTURE, AbrTableKind::Prefecture),
    ];
    tables.into_iter().find_map(|(column, table)| find_column(names, column).and(Some(table)))
}

/// The index of each column in one file. `None` is an optional column that the file lacks.
struct ColumnIndexes {
    kind: AbrTableKind,
    code: usize,
    town_id: Option<usize>,
    /// The parts of a row's ID, each with its number of digits including leading zeros.
    ids: Vec<(Option<usize>, usize)>,
    /// The columns with the names of the municipality and the town, which are stored once for each table.
    heading: Vec<Option<usize>>,
    values: Vec<Option<usize>>,
    /// Longitude and latitude.
    position: Option<[usize; 2]>,
    datum: Option<usize>,
    abolished: Option<usize>,
    koaza_kind: Option<usize>,
}

impl ColumnIndexes {
    /// Locates the columns in the header row `names`. Fails if a required one is missing.
    fn from_header(file: &FileEntry, names: &[Text]) -> Result<Self> {
        let find = |column| find_column(names, column);
        let kind = detect_table(names).unwrap_or(AbrTableKind::City);
        // The columns of a row's ID, those that are stored, and those required unless the file has positions.
        let (ids, values, required_values): (&[_], &[_], &[_]) = match kind {
            AbrTableKind::Prefecture => (&[], &[], &[]),
            AbrTableKind::City => (&[], &[], &CITY),
            AbrTableKind::Town => (
                &[(TOWN_ID, TOWN_ID_DIGITS)],
                &[TOWN[0], TOWN[1], TOWN[2], POSTCODE],
                &[CITY[1], CITY[2], TOWN[0], TOWN[1], TOWN[2]],
            ),
            AbrTableKind::Numbers(Block) => (&[(BLOCK_ID, 3)], &HOUSE[..1], &HOUSE[..1]),
            AbrTableKind::Numbers(House) => {
                (&[(BLOCK_ID, 3), (HOUSE_ID, 3), (HOUSE_ID_2, 5)], &HOUSE, &HOUSE[..2])
            }
            AbrTableKind::Numbers(Lot) => (&[(LOT_ID, 15)], &LOT, &LOT),
        };
        let has_positions = find(DATUM).or(find(POSITION[0])).or(find(POSITION[1])).is_some();
        let is_number_table = matches!(kind, AbrTableKind::Numbers(_));
        let mut required = if has_positions { POSITION.to_vec() } else { required_values.to_vec() };
        // The third part of a house's ID is optional.
        required.extend(ids.iter().take(2).map(|&(column, _)| column));
        required.extend(is_number_table.then_some(TOWN_ID));
        if let Some([name, _]) = required.into_iter().find(|&column| find(column).is_none()) {
            let cause = format!(
                "the file looks like the registry's table {}, but has no column {name}",
                kind.name()
            );
            bail!(file.error(cause).with_check(Check::Column));
        }
        let heading = match (has_positions, is_number_table) {
            (true, _) => Vec::new(),
            (false, true) => [CITY, TOWN].concat(),
            (false, false) => CITY.to_vec(),
        };
        Ok(Self {
            kind,
            code: find(CODE).unwrap_or_default(),
            town_id: if is_number_table { find(TOWN_ID) } else { None },
            ids: ids.iter().map(|&(column, digits)| (find(column), digits)).collect(),
            heading: heading.into_iter().map(find).collect(),
            values: values.iter().map(|&column| find(column)).collect(),
            position: find(POSITION[0]).zip(find(POSITION[1])).map(Into::into),
            datum: find(DATUM),
            abolished: find(ABOLISHED),
            koaza_kind: if kind == AbrTableKind::Town { find(KOAZA_KIND) } else { None },
        })
    }

    /// Returns the ID of the stored table that the row `cells` belongs to.
    fn read_table_id(&self, cells: &CsvRow<'_>) -> Result<AbrTableId> {
        let code = read_padded_id(cells, Some(self.code), CODE_DIGITS)?;
        let city = Municipality::parse_or_prefecture(&code).map_err(|_| {
            cells.error(format!("{code} is not a local government code with its check digit"))
        })?;
        let kind = if self.kind == AbrTableKind::City && city.is_prefecture() {
            AbrTableKind::Prefecture
        } else {
            self.kind
        };
        let town = if self.town_id.is_some() {
            read_padded_id(cells, self.town_id, TOWN_ID_DIGITS)?
        } else {
            String::new()
        };
        Ok(AbrTableId { city, kind, town, has_positions: self.position.is_some() })
    }

    /// Returns the stored form of a row: its ID and its values, separated by tabs. The inner `Err` is
    /// the cause for skipping a row that has no usable position.
    fn encode_row(
        &self,
        cells: &CsvRow<'_>,
        errors: &mut PositionErrors,
    ) -> Result<Result<String, &'static str>> {
        let mut row = String::with_capacity(40);
        for &(column, digits) in &self.ids {
            row += &read_padded_id(cells, column, digits)?;
        }
        if let Some([lon_column, lat_column]) = self.position {
            let datum = cells.get_text(self.datum)?;
            let lon = cells.get_text(Some(lon_column))?;
            let lat = cells.get_text(Some(lat_column))?;
            if lon.is_empty() && lat.is_empty() {
                return Ok(Err("no position"));
            }
            ensure!(
                DATUMS.iter().any(|supported| supported.eq_ignore_ascii_case(&datum)),
                cells.error(format!("tochi does not read positions in {datum}"))
            );
            let point = parse_position(&lon, &lat);
            if point.is_some() {
                errors.valid_count += 1;
            } else {
                errors.invalid_count += 1;
                errors.first_error.get_or_insert_with(|| {
                    let cause = format!("{lon}, {lat} is not a longitude and a latitude in Japan");
                    cells.error(cause).with_check(Check::Area).into()
                });
            }
            // No longitude in Japan is a valid latitude, so a swapped pair is unambiguous.
            let Some(Point { x, y }) = point.or_else(|| parse_position(&lat, &lon)) else {
                return Ok(Err("a position outside Japan"));
            };
            if point.is_none() {
                errors.swapped.add(cells.location());
            }
            write!(row, "\t{x}\t{y}")?;
        } else if cells.get_code(self.koaza_kind)? == KYOTO_STREET_KIND {
            let [oaza, chome, street, postcode] =
                [0, 1, 2, 3].map(|index| cells.get_code(self.values[index]));
            write!(row, "\t{}{}\t{}\t\t{}", street?, oaza?, chome?, postcode?)?;
        } else {
            append_cells(cells, &self.values, &mut row)?;
        }
        Ok(Ok(row))
    }
}

/// The counts of a file's positions that are not in Japan as written.
#[derive(Default)]
struct PositionErrors {
    valid_count: usize,
    invalid_count: usize,
    first_error: Option<anyhow::Error>,
    /// The rows whose longitude and latitude were exchanged.
    swapped: Diagnostic,
}

impl PositionErrors {
    /// Adds the swapped rows to `diagnostics`. Fails if most positions are invalid, since the columns
    /// are then not what their names say.
    fn validate(self, diagnostics: &mut Diagnostics) -> Result<()> {
        if self.invalid_count > self.valid_count
            && let Some(error) = self.first_error
        {
            return Err(error);
        }
        if self.swapped.count > 0 {
            let message = "positions whose longitude and latitude were swapped, and are corrected";
            diagnostics.extend(message, self.swapped);
        }
        Ok(())
    }
}

fn parse_position(lon: &str, lat: &str) -> Option<Point> {
    Point::from_degrees(parse_decimal(lon)?, parse_decimal(lat)?)
        .filter(|point| point.is_near_japan())
}

/// Reads an ID of up to `digits` digits, and restores the leading zeros that a spreadsheet drops.
fn read_padded_id(cells: &CsvRow<'_>, column: Option<usize>, digits: usize) -> Result<String> {
    let mut text = cells.get_code(column)?;
    if !text.is_ascii() {
        text = text.nfkc().collect();
    }
    let is_id = text.len() <= digits && text.bytes().all(|byte| byte.is_ascii_digit());
    ensure!(
        is_id,
        cells.error(format!(
            "{text} is not an ID of up to {digits} digits; a spreadsheet may have rewritten it"
        ))
    );
    Ok("0".repeat(digits - text.len()) + &text)
}

/// Appends a tab and the cell of each of `columns` to `line`, without control characters.
fn append_cells(cells: &CsvRow<'_>, columns: &[Option<usize>], line: &mut String) -> Result<()> {
    for &column in columns {
        line.push('\t');
        line.extend(cells.get_code(column)?.chars().filter(|character| !character.is_control()));
    }
    Ok(())
}

/// Returns one record for each stored table that has rows in `file`.
pub fn read_csv(file: &FileEntry) -> Result<ParseResult> {
    let reader = open_rows(file)?.ok_or_else(|| {
        file.error("the file has no header of the Address Base Registry, which starts with lg_code")
            .with_check(Check::Column)
    })?;
    let columns = ColumnIndexes::from_header(file, reader.column_names())?;
    let skip_reason = |cause| SkipReason::new("rows", cause);
    let mut result = ParseResult::default();
    let mut tables = BTreeMap::<AbrTableId, (String, Vec<String>)>::new();
    let mut position_errors = PositionErrors::default();
    reader.for_each(|cells| {
        result.rows_read += 1;
        // The table is created even for a skipped row, so that it replaces a version that had the row.
        let (heading, rows) = tables.entry(columns.read_table_id(cells)?).or_default();
        if heading.is_empty() {
            append_cells(cells, &columns.heading, heading)?;
        }
        if !cells.get_text(columns.abolished)?.is_empty() {
            result.diagnostics.add_skipped(skip_reason("abolished"), cells.location());
            return Ok(());
        }
        match columns.encode_row(cells, &mut position_errors)? {
            Ok(row) => rows.push(row),
            Err(cause) => result.diagnostics.add_skipped(skip_reason(cause), cells.location()),
        }
        Ok(())
    })?;
    position_errors.validate(&mut result.diagnostics)?;
    ensure!(
        !tables.is_empty(),
        file.error("the file has a header and no rows").with_check(Check::Empty)
    );
    for (id, (heading, mut rows)) in tables {
        // Sorting makes the record independent of the order of rows in the file.
        rows.sort_unstable();
        rows.dedup_by(|duplicate, first| {
            let is_duplicate = duplicate == first;
            if is_duplicate {
                result.diagnostics.add_skipped(skip_reason("an exact repeat of another"), &id);
            }
            is_duplicate
        });
        result.row_count += rows.len();
        let mut record = Record::new(Source::Abr, id);
        let heading = heading.strip_prefix('\t').unwrap_or_default();
        for (field, text) in [(Field::Heading, heading.into()), (Field::Rows, rows.join("\n"))] {
            record.add_fact(field, Some(Value::Text(text)), Method::Stated, Confidence::High);
        }
        result.records.push(record);
    }
    Ok(result)
}
