//! Reads and decodes lines from a stream that may be interactive, and so cannot be read ahead.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Result, anyhow};

use super::encoding::{FieldSample, TextEncoding, Transcoder, split_bom};

const READ_BUFFER_BYTES: usize = 64 << 10;

/// A line reader that accepts LF, CRLF and CR, and limits the length of each line.
///
/// ```
/// let mut reader = tochi_formats::LineReader::new(&b"first\r\nsecond"[..], 100, None);
/// assert_eq!(reader.next_line().unwrap().unwrap().unwrap(), "first");
/// assert_eq!(reader.next_line().unwrap().unwrap().unwrap(), "second");
/// assert!(reader.next_line().unwrap().is_none());
/// ```
pub struct LineReader {
    reader: BufReader<Box<dyn Read>>,
    max_line_bytes: usize,
    line: Vec<u8>,
    /// The encoding of `reader`: requested, marked by a BOM, or detected at the first non-ASCII line.
    encoding: Option<TextEncoding>,
    is_at_start: bool,
    /// Whether the last line ended in CR. A following LF is skipped later, to avoid blocking on it.
    is_after_cr: bool,
}

impl LineReader {
    /// Creates a reader that reports an error for each line longer than `max_line_bytes`. `encoding` is
    /// the one that the user requests.
    pub fn new(
        bytes: impl Read + 'static,
        max_line_bytes: usize,
        encoding: Option<TextEncoding>,
    ) -> Self {
        Self {
            reader: BufReader::with_capacity(READ_BUFFER_BYTES, Box::new(bytes)),
            max_line_bytes,
            line: Vec::new(),
            encoding,
            is_at_start: true,
            is_after_cr: false,
        }
    }

    /// Consumes the BOM, and transcodes a stream such as UTF-16 whose line breaks are not ASCII bytes.
    fn read_bom(&mut self) -> io::Result<()> {
        let (encoding, bom_length) = split_bom(self.reader.fill_buf()?, self.encoding);
        self.reader.consume(bom_length);
        self.encoding = encoding;
        if let Some(encoding) = encoding.filter(|encoding| !encoding.is_ascii_compatible()) {
            let bytes = std::mem::replace(&mut self.reader, BufReader::new(Box::new(io::empty())));
            let text = Box::new(Transcoder::new(bytes, encoding));
            self.reader = BufReader::with_capacity(READ_BUFFER_BYTES, text);
            self.encoding = Some(TextEncoding::UTF_8);
        }
        Ok(())
    }

    /// Returns the next line without trailing whitespace, or `None` at the end. The inner error is for a
    /// line that is too long or undecodable, after which reading can continue.
    pub fn next_line(&mut self) -> io::Result<Option<Result<Cow<'_, str>>>> {
        if std::mem::take(&mut self.is_at_start) {
            self.read_bom()?;
        }
        self.read_line()?;
        if self.line.is_empty() {
            return Ok(None);
        }
        if self.line.len() > self.max_line_bytes {
            return Ok(Some(Err(anyhow!("the line is over {} bytes long", self.max_line_bytes))));
        }
        // Concatenated files may each start with a BOM.
        let line =
            self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii_end();
        let encoding = match self.encoding {
            Some(encoding) => encoding,
            None if line.is_ascii() => TextEncoding::UTF_8,
            None => FieldSample::from_text(&[&self.line, self.reader.buffer()].concat())
                .detect_encoding(),
        };
        let text = encoding.decode(line).map_err(anyhow::Error::from);
        if text.is_ok() && !line.is_ascii() {
            self.encoding = Some(encoding);
        }
        Ok(Some(text))
    }

    /// Reads through the next LF or CR into `self.line`, which stops growing once it exceeds the limit.
    fn read_line(&mut self) -> io::Result<()> {
        self.line.clear();
        if self.is_after_cr && self.reader.fill_buf()?.starts_with(b"\n") {
            self.reader.consume(1);
        }
        loop {
            let bytes = self.reader.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', bytes);
            let count = end.map_or(bytes.len(), |index| index + 1);
            if self.line.len() <= self.max_line_bytes {
                self.line.extend(&bytes[..count]);
            }
            self.is_after_cr = bytes[..count].ends_with(b"\r");
            self.reader.consume(count);
            if end.is_some() || count == 0 {
                return Ok(());
            }
        }
    }

    /// Returns whether no input is buffered, so that reading the next line may block.
    pub fn is_buffer_empty(&self) -> bool {
        self.reader.buffer().is_empty() || self.is_after_cr && self.reader.buffer() == b"\n"
    }
}
