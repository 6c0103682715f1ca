//! Finds and reads the records of a `.shp` file. After an edit they may have gaps between them or be
//! out of order, which only the `.shx` shows.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};

use shapefile::{ReadableShape, Shape};
use tochi_model::InputError;

use crate::{FileEntry, InputLocation, Result};

/// The size of the header of a `.shp` or `.shx` file.
pub(super) const HEADER_BYTES: u64 = 100;
/// The location of the file length in that header.
const FILE_LENGTH_OFFSET: i64 = 24;
/// The size of a record's header, and of an entry in the `.shx`.
const ENTRY_BYTES: u64 = 8;
const READ_BUFFER_BYTES: usize = 64 << 10;

/// Reads records in ascending order of their 1-based numbers.
pub(super) struct RecordReader<'a> {
    entry: &'a FileEntry,
    shp: BufReader<File>,
    /// The `.shx` and its unread entries.
    index: Option<(&'a FileEntry, BufReader<Box<dyn Read + Send>>)>,
    /// The offset of `shp`'s cursor.
    position: u64,
    /// The offset after the last record that was found, where the next starts if there is no index.
    record_end: u64,
    /// The file length that the header declares.
    file_length: u64,
    /// The number of the last record that was found.
    record_number: usize,
    /// The number of entries in the index.
    row_count: usize,
    content: Vec<u8>,
}

/// Converts a big-endian count of 16-bit words to bytes.
fn parse_length(bytes: [u8; 4]) -> u64 {
    u64::from(u32::from_be_bytes(bytes)) * 2
}

impl<'a> RecordReader<'a> {
    /// Opens `shp`. An `shx` that does not have `row_count` entries is stale, and is not used.
    pub fn open(shp: &'a FileEntry, shx: Option<&'a FileEntry>, row_count: usize) -> Result<Self> {
        let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, shp.open_seekable()?);
        let mut file_length = [0; 4];
        reader
            .seek_relative(FILE_LENGTH_OFFSET)
            .and_then(|()| reader.read_exact(&mut file_length))
            .map_err(|error| shp.error(error))?;
        let mut index = None;
        let expected_size = HEADER_BYTES + ENTRY_BYTES * row_count as u64;
        if let Some(shx) = shx.filter(|shx| shx.size() == expected_size) {
            let mut entries = shx.open()?;
            entries
                .read_exact(&mut [0; HEADER_BYTES as usize])
                .map_err(|error| shx.error(error))?;
            index = Some((shx, entries));
        }
        Ok(Self {
            entry: shp,
            shp: reader,
            index,
            position: FILE_LENGTH_OFFSET as u64 + 4,
            record_end: HEADER_BYTES,
            file_length: parse_length(file_length),
            record_number: 0,
            row_count,
            content: Vec::new(),
        })
    }

    /// Moves to the content of record `number`, and returns its length, or `None` if there is no such record.
    pub fn seek_record(&mut self, number: usize) -> Result<Option<u64>> {
        while self.record_number < number {
            let mut words = [[0; 4]; 2];
            let offset = match &mut self.index {
                Some(_) if self.record_number == self.row_count => return Ok(None),
                Some((shx, entries)) => {
                    entries
                        .read_exact(words.as_flattened_mut())
                        .map_err(|error| shx.error(error))?;
                    parse_length(words[0])
                }
                None if self.record_end >= self.file_length => return Ok(None),
                None => self.record_end,
            };
            self.record_number += 1;
            if self.index.is_some() && self.record_number < number {
                continue;
            }
            let size = self.entry.size();
            if !(HEADER_BYTES..=size.saturating_sub(ENTRY_BYTES)).contains(&offset) {
                return Err(self.error(format!(
                    "the record's offset is {offset}, expected {HEADER_BYTES} to the file size of {size}"
                )));
            }
            self.read_at(offset, words.as_flattened_mut()).map_err(|error| self.error(error))?;
            self.record_end = self.position + parse_length(words[1]);
            if self.record_end > size {
                let end = self.record_end;
                return Err(
                    self.error(format!("the record ends at byte {end} of a file of {size}"))
                );
            }
        }
        Ok(Some(self.record_end - self.position))
    }

    /// Reads the shape of record `number`, or returns `None` if there is no such record.
    pub fn read_shape(&mut self, number: usize) -> Result<Option<Shape>> {
        let Some(length) = self.seek_record(number)? else { return Ok(None) };
        let record_size = i32::try_from(length).map_err(|error| self.error(error))?;
        self.content.resize(length as usize, 0);
        self.shp.read_exact(&mut self.content).map_err(|error| self.error(error))?;
        self.position += length;
        Shape::read_from(&mut Cursor::new(self.content.as_slice()), record_size)
            .map(Some)
            .map_err(|error| self.error(error))
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.shp.seek_relative(offset as i64 - self.position as i64)?;
        self.position = offset + buffer.len() as u64;
        self.shp.read_exact(buffer)
    }

    /// Creates an error at the current record.
    fn error(&self, cause: impl Display) -> InputError {
        let hint = if self.index.is_some() || self.record_number == 1 {
            ""
        } else {
            "; if the records have gaps between them, the matching .shx is needed"
        };
        self.entry
            .error(format!("{cause}{hint}"))
            .with_location(InputLocation::Feature(self.record_number as u64))
    }
}
