//! A streaming reader of dBASE (`.dbf`) tables. Cells are borrowed bytes, so reading a row does not
//! allocate, and text that cannot be decoded is an error.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Read};
use std::ops::Range;

use tochi_model::{Check, Diagnostic, InputError};

use crate::feature::make_names_unique;
use crate::io::encoding::{FieldSample, read_dbase_encoding};
use crate::{FileEntry, Result, TextEncoding, Value};

const HEADER_BYTES: usize = 32;
/// The location in the header of the byte that identifies the code page.
const LANGUAGE_DRIVER_OFFSET: usize = 29;
/// The size of a column's descriptor. The descriptors follow the header.
const DESCRIPTOR_BYTES: usize = 32;
/// The byte that follows the last descriptor.
const DESCRIPTOR_TERMINATOR: u8 = b'\r';
/// The locations of a column's NUL-padded name, type letter, width and decimal count in its descriptor.
const NAME_RANGE: Range<usize> = 0..11;
const TYPE_OFFSET: usize = 11;
const WIDTH_OFFSET: usize = 16;
const DECIMALS_OFFSET: usize = 17;
/// The first byte of a deleted row.
const DELETED_FLAG: u8 = b'*';
/// The type letters of FoxPro's and dBASE 7's binary numbers and timestamps, which no GIS writes.
const BINARY_TYPE_CODES: &[u8] = b"BIOTY@+";
/// The approximate size of each read of rows.
const BATCH_BYTES: usize = 256 << 10;

/// A dBASE table whose header has been read.
pub struct DbfReader<'a> {
    entry: &'a FileEntry,
    body: Box<dyn Read + Send>,
    row_count: usize,
    row_length: usize,
    columns: Vec<DbfColumn>,
    encoding: TextEncoding,
    /// The undecoded column names if the encoding is not declared, in which case it is detected from them.
    name_sample: Option<FieldSample>,
}

/// A column of a [`DbfReader`].
#[derive(Debug, Clone)]
pub struct DbfColumn {
    /// The column name, decoded and trimmed. A repeated name ends in `_` and the column's number.
    pub name: String,
    /// The dBASE type letter: `N` or `F` for a number, `L` for a boolean, `D` for a date, `C` for text.
    type_code: u8,
    /// The number of digits after the decimal point.
    decimals: u8,
    /// The location of the column's cell within a row.
    byte_range: Range<usize>,
}

/// One row of a [`DbfReader`].
#[derive(Clone, Copy)]
pub struct DbfRow<'a> {
    entry: &'a FileEntry,
    /// The 1-based row number. Deleted rows are counted, so it equals the `.shp` record number.
    pub number: usize,
    bytes: &'a [u8],
}

impl DbfRow<'_> {
    /// Returns the cell's bytes without padding.
    #[inline]
    pub fn get(&self, column: &DbfColumn) -> &[u8] {
        let mut bytes = &self.bytes[column.byte_range.clone()];
        while let [rest @ .., b' ' | 0] | [b' ', rest @ ..] = bytes {
            bytes = rest;
        }
        bytes
    }

    /// Decodes the cell up to its first NUL. A writer may have cut the last character of a full cell in
    /// two, in which case the fragment is dropped and counted in `cut_cells`.
    fn get_text(
        &self,
        column: &DbfColumn,
        encoding: TextEncoding,
        cut_cells: &mut Diagnostic,
    ) -> Result<Cow<'_, str>> {
        let mut bytes = self.get(column);
        if let Some(end) = memchr::memchr(0, bytes) {
            bytes = bytes[..end].trim_ascii_end();
        }
        encoding
            .decode(bytes)
            .or_else(|error| {
                if !self.bytes[column.byte_range.clone()].ends_with(bytes) {
                    return Err(error);
                }
                cut_cells.add(format_args!("{}, row {}, {}", self.entry, self.number, column.name));
                encoding.decode_truncated(bytes)
            })
            .map_err(|cause| {
                self.error(format!("{}: {cause}", column.name)).with_check(Check::Text)
            })
    }

    /// Returns the cell as its column's type. Blanks and the asterisks of a numeric overflow are null.
    /// `cut_cells` counts the cells that end in an incomplete character.
    pub(crate) fn get_value(
        &self,
        column: &DbfColumn,
        encoding: TextEncoding,
        cut_cells: &mut Diagnostic,
    ) -> Result<Value> {
        let text = self.get_text(column, encoding, cut_cells)?;
        Ok(match (column.type_code, &*text) {
            (_, "") | (b'L', "?") | (b'D', "0" | "00000000") => Value::Null,
            (b'N' | b'F', overflow) if overflow.starts_with('*') => Value::Null,
            (b'N' | b'F', number) => match number.parse() {
                Ok(integer) if column.decimals == 0 => Value::Int(integer),
                // Some writers use the decimal comma of their locale.
                _ => number
                    .parse::<f64>()
                    .or_else(|_| number.replace(',', ".").parse())
                    .map_err(|_| {
                        self.error(format!("{} is {number:?}, expected a number", column.name))
                    })?
                    .into(),
            },
            (b'L', letter) => Value::Bool(letter.starts_with(['T', 't', 'Y', 'y'])),
            // Convert YYYYMMDD to YYYY-MM-DD.
            (b'D', date) if date.len() == 8 && date.bytes().all(|byte| byte.is_ascii_digit()) => {
                format_date(date, [0..4, 4..6, 6..8])
            }
            // Some writers use MM/DD/YYYY.
            (b'D', date) if matches!(date.as_bytes(), [_, _, b'/', _, _, b'/', _, _, _, _]) => {
                format_date(date, [6..10, 0..2, 3..5])
            }
            (_, text) => text.into(),
        })
    }

    /// Creates an error that names the file and the row.
    pub fn error(&self, cause: impl Display) -> InputError {
        self.entry.error(cause).with_location(format_args!("row {}", self.number))
    }
}

/// Joins the year, month and day, which are at `ranges` in `date`, as ISO 8601.
fn format_date(date: &str, ranges: [Range<usize>; 3]) -> Value {
    ranges.map(|range| date.get(range).unwrap_or_default()).join("-").as_str().into()
}

impl<'a> DbfReader<'a> {
    /// Reads the header, and checks its row count against the file size. If neither `cpg` nor the header
    /// declares an encoding, it is detected from the column names alone, so no row is read.
    pub fn open(entry: &'a FileEntry, cpg: Option<&FileEntry>) -> Result<Self> {
        Self::open_with(entry, |language_driver| read_dbase_encoding(entry, cpg, language_driver))
    }

    /// Opens a table whose cells will be decoded. An undeclared encoding is detected from its rows too.
    pub(crate) fn open_for_values(entry: &'a FileEntry, cpg: Option<&FileEntry>) -> Result<Self> {
        let mut table = Self::open(entry, cpg)?;
        let is_binary = |column: &&DbfColumn| BINARY_TYPE_CODES.contains(&column.type_code);
        if let Some(column) = table.columns.iter().find(is_binary) {
            return Err(entry.error(format!(
                "the column {} has the binary type {}, expected C, N, F, L or D",
                column.name,
                char::from(column.type_code)
            )));
        }
        let declared = table.name_sample.is_none().then_some(table.encoding);
        if declared.is_some() && (cpg.is_some() || entry.encoding().is_some()) {
            return Ok(table);
        }
        let name_sample = table.name_sample.take().unwrap_or_default();
        let sample = table.sample_cells(name_sample)?;
        let encoding = match declared {
            // Editors keep the language driver when they save as UTF-8.
            Some(encoding) if !sample.is_utf8_rather_than(encoding) => encoding,
            _ => sample.detect_encoding(),
        };
        Self::open_with(entry, |_| Ok(Some(encoding)))
    }

    /// Reads the header. `find_encoding` receives its language driver ID.
    fn open_with(
        entry: &'a FileEntry,
        find_encoding: impl FnOnce(u8) -> Result<Option<TextEncoding>>,
    ) -> Result<Self> {
        let header_error = || entry.error("the file is not a dBASE table: the header is damaged");
        let convert_error = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => header_error(),
            _ => entry.error(error),
        };
        let mut body = entry.open()?.into_inner();
        let mut header = [0; HEADER_BYTES];
        body.read_exact(&mut header).map_err(convert_error)?;
        let row_count = u32::from_le_bytes([header[4], header[5], header[6], header[7]]) as usize;
        let header_length = usize::from(u16::from_le_bytes([header[8], header[9]]));
        let row_length = usize::from(u16::from_le_bytes([header[10], header[11]]));

        let mut descriptor_bytes =
            vec![0; header_length.checked_sub(HEADER_BYTES).ok_or_else(header_error)?];
        body.read_exact(&mut descriptor_bytes).map_err(convert_error)?;
        let descriptors = descriptor_bytes
            .as_chunks::<DESCRIPTOR_BYTES>()
            .0
            .iter()
            .take_while(|descriptor| descriptor[0] != DESCRIPTOR_TERMINATOR);
        let named_descriptors: Vec<_> = descriptors
            .map(|descriptor| {
                let name =
                    descriptor[NAME_RANGE].split(|&byte| byte == 0).next().unwrap_or_default();
                (name, descriptor)
            })
            .collect();
        let known_encoding = find_encoding(header[LANGUAGE_DRIVER_OFFSET])?;
        let mut sample = FieldSample::default();
        for (name, _) in &named_descriptors {
            sample.push(name);
        }
        let encoding = known_encoding.unwrap_or_else(|| sample.detect_encoding());
        // The first byte of each row is its deletion flag.
        let mut end = 1;
        let mut columns = Vec::<DbfColumn>::new();
        for (&(name, descriptor), number) in named_descriptors.iter().zip(1..) {
            // Writers cut a name after 10 bytes, even inside a character.
            let name = encoding.decode_truncated(name).map_err(|cause| {
                entry.error(format!("the name of column {number}: {cause}")).with_check(Check::Text)
            })?;
            let start = end;
            end += usize::from(descriptor[WIDTH_OFFSET]);
            columns.push(DbfColumn {
                name: name.trim().to_owned(),
                type_code: descriptor[TYPE_OFFSET],
                decimals: descriptor[DECIMALS_OFFSET],
                byte_range: start..end,
            });
        }
        let names = make_names_unique(columns.iter().map(|column| column.name.as_str()));
        for (column, name) in columns.iter_mut().zip(names) {
            column.name = name.into();
        }
        if end > row_length {
            return Err(header_error());
        }
        let actual_row_count =
            entry.size().saturating_sub(header_length as u64) / row_length as u64;
        // In a table without columns, the end-of-file marker is as long as a row.
        let is_marker_counted = row_length == 1 && actual_row_count == row_count as u64 + 1;
        if actual_row_count != row_count as u64 && !is_marker_counted {
            return Err(entry
                .error(format!(
                    "the header declares {row_count} rows, but the file has {actual_row_count}"
                ))
                .with_check(Check::Count));
        }
        let name_sample = known_encoding.is_none().then_some(sample);
        Ok(Self { entry, body, row_count, row_length, columns, encoding, name_sample })
    }

    /// Returns the encoding of the table's text.
    pub(crate) fn encoding(&self) -> TextEncoding {
        self.encoding
    }

    /// Returns the number of rows, including deleted ones.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// Returns the columns in file order.
    pub fn columns(&self) -> &[DbfColumn] {
        &self.columns
    }

    /// Returns the column with the first of `names` that exists, ignoring ASCII case.
    pub fn find_column(&self, names: &[impl AsRef<str>]) -> Option<DbfColumn> {
        let find_by_name =
            |name: &str| self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
        names.iter().find_map(|name| find_by_name(name.as_ref())).cloned()
    }

    /// Calls [`DbfReader::find_column`], and fails with a list of the actual columns if none exists.
    pub fn require_column(&self, names: &[impl AsRef<str>]) -> Result<DbfColumn> {
        self.find_column(names).ok_or_else(|| {
            let expected: Vec<_> = names.iter().map(AsRef::as_ref).collect();
            let actual: Vec<_> = self.columns.iter().map(|column| column.name.as_str()).collect();
            self.entry
                .error(format!(
                    "unknown layout: no column {} among {}",
                    expected.join(" or "),
                    actual.join(", ")
                ))
                .with_check(Check::Column)
        })
    }

    /// Calls `visit` with each row that is not marked as deleted.
    pub fn for_each<E: From<InputError>>(
        mut self,
        mut visit: impl FnMut(DbfRow<'_>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let batch_rows = (BATCH_BYTES / self.row_length).max(1);
        let mut buffer = vec![0; batch_rows * self.row_length];
        for first_index in (0..self.row_count).step_by(batch_rows) {
            let batch =
                &mut buffer[..batch_rows.min(self.row_count - first_index) * self.row_length];
            self.body.read_exact(batch).map_err(|error| self.entry.error(error))?;
            for (bytes, number) in batch.chunks_exact(self.row_length).zip(first_index + 1..) {
                if bytes[0] != DELETED_FLAG {
                    visit(DbfRow { entry: self.entry, number, bytes })?;
                }
            }
        }
        // A ZIP member's checksum is verified only when it is read to the end.
        io::copy(&mut self.body, &mut io::sink()).map_err(|error| self.entry.error(error))?;
        Ok(())
    }

    /// Adds cells to `sample` until it is full.
    fn sample_cells(self, mut sample: FieldSample) -> Result<FieldSample> {
        /// The reason for which `for_each` ended before the last row.
        enum Stop {
            SampleComplete,
            Error(InputError),
        }
        impl From<InputError> for Stop {
            fn from(error: InputError) -> Self {
                Self::Error(error)
            }
        }
        let columns = self.columns.clone();
        let result = self.for_each(|row| {
            if !row.bytes.is_ascii() {
                for column in &columns {
                    sample.push(&row.bytes[column.byte_range.clone()]);
                }
            }
            if sample.is_full() { Err(Stop::SampleComplete) } else { Ok(()) }
        });
        if let Err(Stop::Error(error)) = result { Err(error) } else { Ok(sample) }
    }
}
