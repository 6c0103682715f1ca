//! Splits a GeoJSON stream into chunks of complete features, which workers then parse in parallel.

use std::io::Read;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use memchr::{memchr_iter, memchr2, memchr3, memmem, memrchr_iter};
use parking_lot::Mutex;
use tochi_model::{Diagnostics, InputError};

use super::parse::{Chunk, find_next_token, is_space, parse_declared_crs};
use crate::{FeatureSink, FileEntry, InputLocation};

/// The approximate size of a chunk, and the minimum size of a read.
const CHUNK_BYTES: usize = 512 << 10;
/// The size limit of a feature, which is ten times the size of the most detailed coastline of Japan.
const MAX_FEATURE_BYTES: usize = 1 << 30;
/// The amount of text that is searched for the syntax error behind a failed scan.
const MAX_DIAGNOSED_BYTES: usize = 16 << 20;

struct Splitter<'a, R> {
    entry: &'a FileEntry,
    origin: Arc<str>,
    text: R,
    /// The text that has been read, but not yet returned as a chunk. All offsets are relative to it.
    buffer: Vec<u8>,
    /// The line on which the buffer starts.
    line: u64,
    diagnostics: Arc<Mutex<Diagnostics>>,
}

/// Reads `text`, which must be UTF-8 without a BOM, and pushes its chunks to `sink`.
pub(crate) fn split_stream(
    entry: &FileEntry,
    text: impl Read,
    sink: &mut FeatureSink,
) -> Result<()> {
    let mut splitter = Splitter {
        entry,
        origin: entry.to_string().into(),
        text,
        buffer: Vec::new(),
        line: 1,
        diagnostics: Arc::clone(&sink.diagnostics),
    };
    if let Some(array_offset) = splitter.find_features()? {
        splitter.split_collection(array_offset, sink)?;
    } else if let Some(name) = splitter.find_single_object_crs()? {
        sink.declare_crs(Some(&name))?;
    }
    splitter.split_sequence(sink)
}

impl<R: Read> Splitter<'_, R> {
    /// Reads more input into the buffer. Returns `false` at the end of the file.
    fn fill_buffer(&mut self) -> Result<bool> {
        ensure!(
            self.buffer.len() < MAX_FEATURE_BYTES,
            self.error("a feature exceeds the limit of 1 GiB")
        );
        let read_size = CHUNK_BYTES.max(self.buffer.len() / 2);
        self.buffer.reserve(read_size);
        let count = self.text.by_ref().take(read_size as u64).read_to_end(&mut self.buffer);
        Ok(count.map_err(|error| self.entry.text_error(&error))? > 0)
    }

    /// Creates an error at the last line of the buffer.
    fn error(&self, cause: &str) -> InputError {
        self.error_at(self.buffer.len(), cause)
    }

    /// Creates an error at the line of the byte at `offset`.
    fn error_at(&self, offset: usize, cause: &str) -> InputError {
        let line = self.line + memchr_iter(b'\n', &self.buffer[..offset]).count() as u64;
        self.entry.error(cause).with_location(InputLocation::Line(line))
    }

    /// Removes the buffer up to `end`, and returns it as a chunk.
    fn take_chunk(&mut self, end: usize) -> Chunk {
        let rest = self.buffer.split_off(end);
        let bytes = std::mem::replace(&mut self.buffer, rest);
        let first_line = self.line;
        self.line += memchr_iter(b'\n', &bytes).count() as u64;
        let diagnostics = Arc::clone(&self.diagnostics);
        Chunk { origin: Arc::clone(&self.origin), bytes, first_line, diagnostics }
    }

    /// Returns the offset of the first match of `find` at or after `from`, reading more input as needed.
    fn find_next(
        &mut self,
        from: usize,
        find: impl Fn(&[u8]) -> Option<usize>,
    ) -> Result<Option<usize>> {
        let mut searched = from;
        loop {
            if let Some(offset) = self.buffer.get(searched..).and_then(&find) {
                return Ok(Some(searched + offset));
            }
            searched = searched.max(self.buffer.len());
            if !self.fill_buffer()? {
                return Ok(None);
            }
        }
    }

    /// Works like [`Splitter::find_next`], but the end of the file is an error.
    fn require_next(
        &mut self,
        from: usize,
        find: impl Fn(&[u8]) -> Option<usize>,
    ) -> Result<usize> {
        self.find_next(from, find)?.ok_or_else(|| self.error("the file is truncated").into())
    }

    /// Returns the offset after the string that opens at `quote`.
    fn skip_string(&mut self, quote: usize) -> Result<usize> {
        let mut offset = quote + 1;
        loop {
            offset = self.require_next(offset, |text| memchr2(b'"', b'\\', text))?;
            if self.buffer[offset] == b'"' {
                return Ok(offset + 1);
            }
            // Skip the backslash and the character that it escapes.
            offset += 2;
        }
    }

    /// Scans from `offset`, which is directly inside an object, to the end of that object. `should_stop` is
    /// called with the start and end of each string outside nested objects, and can end the scan early.
    /// Returns the offset reached, and whether `should_stop` ended the scan.
    fn scan_object(
        &mut self,
        mut offset: usize,
        mut should_stop: impl FnMut(&mut Self, usize, usize) -> Result<bool>,
    ) -> Result<(usize, bool)> {
        let mut depth = 1usize;
        while depth > 0 {
            offset = self.require_next(offset, |text| memchr3(b'{', b'}', b'"', text))?;
            match self.buffer[offset] {
                b'{' => (offset, depth) = (offset + 1, depth + 1),
                b'}' => (offset, depth) = (offset + 1, depth - 1),
                _ => {
                    let start = offset;
                    offset = self.skip_string(start)?;
                    if depth == 1 && should_stop(self, start, offset)? {
                        return Ok((offset, true));
                    }
                }
            }
        }
        Ok((offset, false))
    }

    /// Returns the offset after the end of the object that `offset` is directly inside.
    fn skip_object(&mut self, offset: usize) -> Result<usize> {
        let (end, _) = self.scan_object(offset, |_, _, _| Ok(false))?;
        Ok(end)
    }

    /// Returns the offset after the `[` of `features`, if the first object is a collection.
    fn find_features(&mut self) -> Result<Option<usize>> {
        let Some(open) =
            self.find_next(0, find_next_token)?.filter(|&offset| self.buffer[offset] == b'{')
        else {
            return Ok(None);
        };
        let mut array_offset = 0;
        let (_, found) = self.scan_object(open + 1, |splitter, start, end| {
            if splitter.buffer[start..end] != *b"\"features\"" {
                return Ok(false);
            }
            let colon = splitter.require_next(end, find_next_token)?;
            array_offset = splitter.require_next(colon + 1, find_next_token)?;
            Ok([splitter.buffer[colon], splitter.buffer[array_offset]] == *b":[")
        })?;
        Ok(found.then_some(array_offset + 1))
    }

    /// Returns the `crs` member of a file that is one feature or one geometry. In a sequence, one object's
    /// `crs` says nothing about the others.
    fn find_single_object_crs(&mut self) -> Result<Option<String>> {
        let Some(open) =
            find_next_token(&self.buffer).filter(|&offset| self.buffer[offset] == b'{')
        else {
            return Ok(None);
        };
        let end = self.skip_object(open + 1)?;
        if self.find_next(end, find_next_token)?.is_some()
            || memmem::find(&self.buffer, b"\"crs\"").is_none()
        {
            return Ok(None);
        }
        let chunk = Chunk {
            origin: Arc::clone(&self.origin),
            bytes: self.buffer[open..end].to_vec(),
            first_line: self.line + memchr_iter(b'\n', &self.buffer[..open]).count() as u64,
            diagnostics: Arc::clone(&self.diagnostics),
        };
        parse_declared_crs(chunk, b"", b"")
    }

    /// Pushes the features of a `FeatureCollection`, whose array content starts at `array_offset`.
    fn split_collection(&mut self, array_offset: usize, sink: &mut FeatureSink) -> Result<()> {
        let declared = parse_declared_crs(self.take_chunk(array_offset), b"", b"]}")?;
        let crs = sink.declare_crs(Some(declared.as_deref().unwrap_or("WGS84")))?;

        // A syntax error in a string makes the scan lose track of strings and fail later for a false
        // reason, such as the end of the file. The parser finds the true one.
        let offset = self.split_features(sink).map_err(|error| {
            self.buffer.truncate(MAX_DIAGNOSED_BYTES);
            let end = self.buffer.len();
            self.take_chunk(end).find_syntax_error().map_or(error, Into::into)
        })?;

        // The `crs` member may follow the features, which have already been pushed with `crs`.
        let end = self.skip_object(offset)?;
        if let Some(trailing_crs) =
            parse_declared_crs(self.take_chunk(end), b"{\"features\":[", b"")?
        {
            let cause = format!(
                "the collection declares the coordinate system {trailing_crs} after its features; specify it with --crs"
            );
            ensure!(sink.declare_crs(Some(&trailing_crs))? == crs, self.entry.error(cause));
        }
        Ok(())
    }

    /// Pushes the features of the array whose content starts the buffer. Returns the offset of its `]`.
    fn split_features(&mut self, sink: &mut FeatureSink) -> Result<usize> {
        let mut offset = self.require_next(0, find_next_token)?;
        let mut feature_ranges = Vec::new();
        let mut feature_count = 0;
        while self.buffer[offset] != b']' {
            ensure!(self.buffer[offset] == b'{', self.error_at(offset, "expected a feature"));
            let end = self.skip_object(offset + 1)?;
            feature_ranges.push(offset..end);
            offset = self.require_next(end, find_next_token)?;
            match self.buffer[offset] {
                b',' => offset = self.require_next(offset + 1, find_next_token)?,
                b']' => {}
                _ => bail!(self.error_at(offset, "expected a comma after the feature")),
            }
            if offset >= CHUNK_BYTES || self.buffer[offset] == b']' {
                let chunk = self.take_chunk(offset);
                let ranges = std::mem::take(&mut feature_ranges);
                let first_number = feature_count + 1;
                feature_count += ranges.len() as u64;
                let crs = sink.crs_unless_overridden();
                sink.push_deferred(offset as u64, move || {
                    chunk.parse_members(&ranges, first_number, crs)
                })?;
                offset = 0;
            }
        }
        Ok(offset)
    }

    /// Pushes the rest of the input as a sequence of top-level objects.
    fn split_sequence(&mut self, sink: &mut FeatureSink) -> Result<()> {
        loop {
            let has_more = self.fill_buffer()?;
            let end =
                if has_more { find_last_boundary(&self.buffer) } else { Some(self.buffer.len()) };
            if let Some(end) = end {
                let chunk = self.take_chunk(end);
                let crs = sink.crs_unless_overridden();
                sink.push_deferred(end as u64, move || chunk.parse_sequence(crs))?;
            }
            if !has_more {
                return Ok(());
            }
        }
    }
}

/// Finds the last line break between `}` and `{`. Nested objects are separated by commas, so such a line
/// break separates top-level objects.
fn find_last_boundary(text: &[u8]) -> Option<usize> {
    memrchr_iter(b'\n', text).find(|&offset| {
        let is_token = |byte: &&u8| !is_space(**byte);
        text[offset..].iter().find(is_token) == Some(&b'{')
            && text[..offset].iter().rfind(is_token) == Some(&b'}')
    })
}
