//! Reads the geometry of a table's rows, and accounts for the rows that have none that is usable.
//!
//! Such a row is kept without a geometry and counted. The table fails only if the cause applies to it as a
//! whole, as with swapped columns, or metres that are read as degrees.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tochi_geo::{Crs, Point};
use tochi_model::{Diagnostic, Diagnostics, InputError};
use unicode_normalization::UnicodeNormalization;

use super::geometry_columns::{AMBIGUOUS_AXES_ERROR, GeometryColumns};
use crate::feature::wkb::{self, WkbBuilder, parse_wkt};
use crate::table::datum::parse_datum_cell;
use crate::{FeatureSink, InputLocation, Text};

/// The diagnostic for a row whose position is blank or unusable.
pub(crate) const NO_POSITION: &str = "rows with no usable position, kept without a geometry";
/// The WKT cell of a row that would otherwise be blank, and be skipped when it is read.
pub(super) const NULL_GEOMETRY: &str = "NULL";
/// The number of characters of a cell that a message quotes.
const MAX_QUOTED_CHARACTERS: usize = 40;

/// The coordinate system of a table's rows.
pub(crate) enum TableCrs {
    Fixed(Crs),
    /// Each row states its own, in the column at `index`.
    ByColumn {
        index: usize,
        name: Text,
        /// Whether the columns are named longitude and latitude. A projected system then describes others.
        is_in_degrees: bool,
    },
}

/// Reads the positions of one pass through a table. The rows come in batches, on any thread.
pub(crate) struct PositionReader {
    origin: String,
    columns: GeometryColumns,
    crs: TableCrs,
    /// Whether a comma is a decimal separator even in metres such as `12,345`.
    has_decimal_comma: bool,
    diagnostics: Arc<Mutex<Diagnostics>>,
    finished: Mutex<FinishedBatches>,
}

#[derive(Default)]
struct FinishedBatches {
    counts_by_index: BTreeMap<usize, RowCounts>,
    /// The number of batches in the table, which is known once the last has finished.
    total: Option<usize>,
}

/// The position of a batch in its table.
#[derive(Clone, Copy)]
pub(crate) struct BatchNumber {
    pub index: usize,
    pub is_last: bool,
}

/// Reads the positions of consecutive rows.
pub(crate) struct PositionBatch<'a> {
    reader: &'a PositionReader,
    /// The converter of a table without a datum column, or for the last text in that column.
    converter: Converter,
    /// The converters for the other texts that the datum column has had.
    earlier_converters: BTreeMap<Text, Converter>,
    counts: RowCounts,
}

struct Converter {
    /// The text in the datum column, which is empty if the table has none.
    datum_text: Text,
    /// `None` if the text in the datum column names no known system.
    crs: Option<Crs>,
    to_degrees: Box<dyn Fn([f64; 2]) -> Option<[f64; 2]>>,
}

#[derive(Default)]
struct RowCounts {
    usable: u64,
    out_of_range: u64,
    unusable: Diagnostic,
    first_invalid: Option<InputError>,
    first_out_of_range: Option<InputError>,
}

/// The reason why a row has no geometry.
enum PositionError {
    Blank,
    /// The cells are not a position in any known system.
    Invalid(String),
    /// The numbers are impossible in the row's system.
    OutOfRange(String),
}

impl PositionReader {
    /// Creates a reader that converts positions to degrees itself, and reports to `sink`.
    pub fn new(
        sink: &mut FeatureSink,
        origin: &str,
        columns: GeometryColumns,
        crs: TableCrs,
        has_decimal_comma: bool,
    ) -> Self {
        sink.assume_valid_degrees();
        Self {
            origin: origin.to_owned(),
            columns,
            crs,
            has_decimal_comma,
            diagnostics: Arc::clone(&sink.diagnostics),
            finished: Mutex::default(),
        }
    }

    pub fn start_batch(&self) -> PositionBatch<'_> {
        PositionBatch {
            reader: self,
            converter: self.build_converter(""),
            earlier_converters: BTreeMap::new(),
            counts: RowCounts::default(),
        }
    }

    fn build_converter(&self, datum_text: &str) -> Converter {
        let (crs, is_in_degrees) = match self.crs {
            TableCrs::Fixed(crs) => (Some(crs), false),
            TableCrs::ByColumn { is_in_degrees, .. } => {
                (parse_datum_cell(datum_text), is_in_degrees)
            }
        };
        let applicable_crs = crs.filter(|crs| !(is_in_degrees && crs.is_projected()));
        let to_degrees = Box::new(applicable_crs.unwrap_or(Crs::DEGREES).build_degree_converter());
        Converter { datum_text: datum_text.into(), crs, to_degrees }
    }

    /// Reports the unusable rows of the whole table, or fails if their cause applies to all of it.
    fn report_totals(&self, batches: impl Iterator<Item = RowCounts>) -> Result<(), InputError> {
        let mut total = RowCounts::default();
        for counts in batches {
            total.usable += counts.usable;
            total.out_of_range += counts.out_of_range;
            total.unusable.merge(counts.unusable);
            total.first_invalid = total.first_invalid.or(counts.first_invalid);
            total.first_out_of_range = total.first_out_of_range.or(counts.first_out_of_range);
        }
        match (total.first_out_of_range, total.first_invalid) {
            (Some(error), _) if total.out_of_range > total.usable => Err(error),
            (_, Some(error)) if total.usable == 0 => Err(error),
            _ => {
                self.diagnostics.lock().extend(NO_POSITION, total.unusable);
                Ok(())
            }
        }
    }
}

impl PositionBatch<'_> {
    /// Returns the geometry of a row as WKB in degrees, or no bytes if it has none that is usable.
    /// `get_text` returns the trimmed text of the row's cell at an index.
    pub fn read_geometry<T: AsRef<str>>(
        &mut self,
        location: InputLocation,
        get_text: impl Fn(usize) -> Result<T, InputError>,
    ) -> Result<Vec<u8>, InputError> {
        let reader = self.reader;
        if let TableCrs::ByColumn { index, .. } = reader.crs {
            self.select_converter(get_text(index)?.as_ref());
        }
        let row = RowPosition { reader, converter: &self.converter };
        let result = match reader.columns {
            GeometryColumns::Wkt(index) => row.read_wkt(get_text(index)?.as_ref()),
            GeometryColumns::Pair { indexes: [east, north], is_x_and_y } => {
                row.read_point([get_text(east)?.as_ref(), get_text(north)?.as_ref()], is_x_and_y)
            }
        };
        match result {
            Ok(geometry) => {
                self.counts.usable += 1;
                Ok(geometry)
            }
            Err(error) => {
                self.counts.add_unusable(&reader.origin, location, &error);
                Ok(Vec::new())
            }
        }
    }

    fn select_converter(&mut self, datum_text: &str) {
        if self.converter.datum_text == datum_text {
            return;
        }
        let known = self.earlier_converters.remove(datum_text);
        let converter = known.unwrap_or_else(|| self.reader.build_converter(datum_text));
        let previous = std::mem::replace(&mut self.converter, converter);
        self.earlier_converters.insert(previous.datum_text.clone(), previous);
    }

    /// Records the batch. The call that completes the table reports on all of its rows.
    pub fn finish(self, number: BatchNumber) -> Result<(), InputError> {
        let mut finished = self.reader.finished.lock();
        finished.counts_by_index.insert(number.index, self.counts);
        if number.is_last {
            finished.total = Some(number.index + 1);
        }
        if finished.total != Some(finished.counts_by_index.len()) {
            return Ok(());
        }
        self.reader.report_totals(std::mem::take(&mut finished.counts_by_index).into_values())
    }
}

impl RowCounts {
    fn add_unusable(&mut self, origin: &str, location: InputLocation, error: &PositionError) {
        let (cause, first) = match error {
            PositionError::Blank => return self.unusable.add(format_args!("{origin}, {location}")),
            PositionError::Invalid(cause) => (cause, &mut self.first_invalid),
            PositionError::OutOfRange(cause) => {
                self.out_of_range += 1;
                (cause, &mut self.first_out_of_range)
            }
        };
        first.get_or_insert_with(|| InputError::new(origin, cause).with_location(location));
        self.unusable.add(format_args!("{origin}, {location}: {cause}"));
    }
}

/// The state with which the position of one row is read.
struct RowPosition<'a> {
    reader: &'a PositionReader,
    converter: &'a Converter,
}

impl RowPosition<'_> {
    fn read_wkt(&self, text: &str) -> Result<Vec<u8>, PositionError> {
        if text.is_empty() || text == NULL_GEOMETRY {
            return Err(PositionError::Blank);
        }
        let mut geometry = parse_wkt(text).map_err(PositionError::Invalid)?;
        wkb::transform_in_place(&mut geometry, &|position| self.convert_position(position))
            .map_err(|cause| self.classify_conversion_error(cause))?;
        Ok(geometry)
    }

    fn read_point(&self, cells: [&str; 2], is_x_and_y: bool) -> Result<Vec<u8>, PositionError> {
        if cells == [""; 2] {
            return Err(PositionError::Blank);
        }
        let crs = self.converter.crs.unwrap_or(Crs::DEGREES);
        if is_x_and_y && crs.is_plane() {
            return Err(PositionError::Invalid(AMBIGUOUS_AXES_ERROR.into()));
        }
        // One coordinate can show which separator both have.
        let has_decimal_comma = || {
            self.reader.has_decimal_comma
                || !crs.is_projected()
                || cells.into_iter().any(has_unambiguous_decimal_comma)
        };
        let parse =
            |cell| parse_coordinate(cell, &has_decimal_comma).map_err(PositionError::Invalid);
        let position = [parse(cells[0])?, parse(cells[1])?];
        if position.iter().all(|&number| number == 0.0) && !crs.is_projected() {
            return Err(PositionError::Invalid("0, 0 is the result of a failed lookup".into()));
        }
        let degrees = self.convert_position(position);
        Ok(WkbBuilder::encode_point(
            degrees.map_err(|cause| self.classify_conversion_error(cause))?,
        ))
    }

    fn convert_position(&self, [x, y]: [f64; 2]) -> Result<[f64; 2], String> {
        let Converter { datum_text, crs, to_degrees } = self.converter;
        // In Japan, degrees need a datum. Elsewhere the column can have another meaning: Datum is a date.
        if let TableCrs::ByColumn { name, .. } = &self.reader.crs
            && crs.is_none_or(Crs::is_projected)
            && Point::from_degrees(x, y).is_some_and(Point::is_near_japan)
        {
            return Err(format!(
                "{name} is {}, which is no known system of degrees; name one with --crs",
                quote_cell(datum_text)
            ));
        }
        to_degrees([x, y]).ok_or_else(|| {
            format!("{x}, {y} {}", crs.unwrap_or(Crs::DEGREES).explain_invalid_position([x, y]))
        })
    }

    fn classify_conversion_error(&self, cause: String) -> PositionError {
        if self.converter.crs.is_some() {
            PositionError::OutOfRange(cause)
        } else {
            PositionError::Invalid(cause)
        }
    }
}

fn quote_cell(cell: &str) -> String {
    format!("{:?}", cell.chars().take(MAX_QUOTED_CHARACTERS).collect::<String>())
}

/// Returns whether `cell` has one comma, which cannot separate thousands as that of `-12,345` can.
fn has_unambiguous_decimal_comma(cell: &str) -> bool {
    let Some((integer, fraction)) = cell.split_once(',') else { return false };
    let integer = integer.trim_start_matches(['-', '+', '−']);
    let is_grouped = integer.len() <= 3 && !integer.starts_with('0') && fraction.len() == 3;
    !is_grouped && integer.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
}

fn parse_coordinate(cell: &str, has_decimal_comma: &impl Fn() -> bool) -> Result<f64, String> {
    let number = if let Ok(number) = fast_float2::parse::<f64, _>(cell) {
        Some(number)
    } else {
        let normalized = cell.nfkc().collect::<String>().replace('−', "-");
        let number = normalized.replacen(',', ".", 1).trim().parse().ok();
        if number.is_some() && normalized.contains(',') && !has_decimal_comma() {
            return Err(format!(
                "the comma in the coordinate {} may separate decimals or thousands; use a decimal point",
                quote_cell(cell)
            ));
        }
        number
    };
    number
        .filter(|number| number.is_finite())
        .ok_or_else(|| format!("the coordinate {} is not a number", quote_cell(cell)))
}
