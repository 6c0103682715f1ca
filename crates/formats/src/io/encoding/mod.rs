//! Decides the encoding of every input, and decodes it to UTF-8 before it is parsed.
//!
//! The user's `--encoding` comes first, then the file's [`declaration`], and last
//! [detection](super::charset::detection).

mod declaration;
mod reader;

use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;
use tochi_model::{Check, InputError};

pub(crate) use self::declaration::read_dbase_encoding;
pub(super) use self::reader::{Transcoder, split_bom};
pub(crate) use super::charset::detection::FieldSample;
pub(crate) use super::charset::{DecodeError, TextEncoding};
use super::entry::{FileEntry, READ_BUFFER_BYTES};
use crate::Result;

/// Validates `bytes` that were read from [`FileEntry::open_as_utf8`].
#[inline]
pub(crate) fn decode_utf8(bytes: &[u8]) -> std::result::Result<&str, DecodeError> {
    str::from_utf8(bytes).map_err(|_| DecodeError(TextEncoding::UTF_8))
}

/// Returns whether a read from [`FileEntry::open_as_utf8`] failed because of an invalid byte.
pub(crate) fn is_decode_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(<dyn std::error::Error + Send + Sync>::is::<DecodeError>)
}

impl FileEntry {
    /// Sets the charset that the file's HTTP response declares in its `content_type`, if there is one.
    pub fn with_content_type(self, content_type: &str) -> Self {
        self.with_http_charset(declaration::parse_charset_parameter(content_type))
    }

    /// Opens the text as UTF-8 without a BOM. A file that is UTF-8 already is neither copied nor
    /// validated, so its parser must validate what it uses. In any other encoding, a read returns the
    /// text before an invalid byte, and each later read fails.
    pub fn open_as_utf8(&self) -> Result<Box<dyn Read + Send>> {
        self.decode_stream(self.open()?.into_inner())
    }

    /// Works like [`FileEntry::open_as_utf8`] on `bytes`, which are derived from the file.
    pub(crate) fn decode_stream(
        &self,
        bytes: impl Read + Send + 'static,
    ) -> Result<Box<dyn Read + Send>> {
        reader::decode_stream(Box::new(bytes), self.encoding(), self.http_charset())
            .map_err(|error| self.error(error))
    }

    /// Reads and decodes the whole file, whose size the caller must have checked.
    pub fn read_to_string(&self) -> Result<String> {
        let mut bytes = Vec::with_capacity(self.size() as usize);
        self.open_as_utf8()?.read_to_end(&mut bytes).map_err(|error| self.text_error(&error))?;
        String::from_utf8(bytes).map_err(|_| self.find_utf8_error())
    }

    /// Decodes up to `length` bytes for format detection. An invalid byte is left for the parser to report.
    pub fn read_head_text(&self, length: u64) -> Result<String> {
        let mut text = Vec::new();
        let mut reader = self.decode_stream(self.open()?.into_inner().take(length))?;
        match reader.read_to_end(&mut text) {
            Err(error) if !is_decode_error(&error) => Err(self.error(error)),
            _ => Ok(String::from_utf8_lossy(&text).into_owned()),
        }
    }

    /// Converts a read error of the decoded text. An invalid byte fails [`Check::Text`] at its line.
    pub(crate) fn text_error(&self, error: &io::Error) -> InputError {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            // The decoded text ends at the invalid byte.
            Some(&cause) => self.decode_error(cause, u64::MAX),
            None => self.error(error),
        }
    }

    /// Creates the error for a file in which a parser has found invalid UTF-8, at the first such line.
    pub(crate) fn find_utf8_error(&self) -> InputError {
        let offset: usize = self.open_as_utf8().map_or(0, |text| {
            let mut validated = Transcoder::new(text, TextEncoding::UTF_8);
            let mut buffer = vec![0; READ_BUFFER_BYTES];
            std::iter::from_fn(|| validated.read(&mut buffer).ok().filter(|&count| count > 0)).sum()
        });
        self.decode_error(DecodeError(TextEncoding::UTF_8), offset as u64)
    }

    /// Creates the error for an invalid byte at `offset` in the decoded text.
    fn decode_error(&self, cause: DecodeError, offset: u64) -> InputError {
        let line = self.find_line_number(offset);
        self.error(cause).with_location(format_args!("line {line}")).with_check(Check::Text)
    }

    /// Returns the line number of a byte `offset` in the decoded text, which is decompressed if the file is
    /// gzipped. This rereads the file, so use it only for errors.
    pub(crate) fn find_line_number(&self, offset: u64) -> usize {
        let text = match self.has_gzip_magic() {
            Ok(true) => self.open().and_then(|file| self.decode_stream(MultiGzDecoder::new(file))),
            _ => self.open_as_utf8(),
        };
        let Ok(text) = text else { return 1 };
        let mut prefix = text.take(offset);
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        let mut lf_count = 0;
        let mut cr_count = 0;
        while let Ok(count @ 1..) = prefix.read(&mut buffer) {
            lf_count += memchr::memchr_iter(b'\n', &buffer[..count]).count();
            cr_count += memchr::memchr_iter(b'\r', &buffer[..count]).count();
        }
        1 + if lf_count == 0 { cr_count } else { lf_count }
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{EUC_JP, ISO_2022_JP, KOI8_R, SHIFT_JIS, WINDOWS_1252};

    use super::*;

    const ADDRESS: &str = "東京都港区芝公園四丁目 コーポ竹";

    fn read_text(bytes: &[u8]) -> Result<String> {
        FileEntry::from_bytes("a.txt", bytes).read_to_string()
    }

    #[test]
    fn undeclared_text_is_detected_however_late_its_first_non_ascii_byte_is() {
        for (encoding, line) in [
            (encoding_rs::UTF_8, ADDRESS),
            (SHIFT_JIS, ADDRESS),
            (SHIFT_JIS, "鈴木"),
            (EUC_JP, ADDRESS),
            (WINDOWS_1252, "Montréal"),
            (WINDOWS_1252, "Café, 20 m²"),
        ] {
            for padding_bytes in [0, 1023, 4095, 1 << 20] {
                let text = format!("{}{line}\n", "\n".repeat(padding_bytes));
                assert!(read_text(&encoding.encode(&text).0).unwrap() == text, "{encoding:?}");
            }
        }
    }

    #[test]
    fn markup_is_read_in_the_encoding_that_it_declares() {
        for (encoding, text) in [
            (KOI8_R, "<?xml version='1.0' encoding='KOI8-R'?><a>Москва</a>"),
            (ISO_2022_JP, "<?xml version='1.0' encoding='ISO-2022-JP'?><a>東京</a>"),
            (KOI8_R, "<!DOCTYPE html><META CHARSET=koi8-r>Москва"),
            (KOI8_R, "<meta http-equiv=Content-Type content='text/html; charset=koi8-r'>Москва"),
            // A file that was saved again in another encoding keeps its declaration.
            (encoding_rs::UTF_8, "<?xml version='1.0' encoding='Shift_JIS'?><a>市民会館</a>"),
            (SHIFT_JIS, "<?xml version='1.0' encoding='UTF-8'?><a>市民会館</a>"),
        ] {
            assert_eq!(read_text(&encoding.encode(text).0).unwrap(), text);
        }
    }

    #[test]
    fn the_requested_encoding_overrides_http_which_overrides_markup() {
        let entry = FileEntry::from_bytes("a.html", b"<meta charset=koi8-r>\xe4")
            .with_content_type("text/html; charset=\"windows-1251\"");
        assert!(entry.read_to_string().unwrap().ends_with('д'));
        assert!(entry.with_encoding("cp437".parse().ok()).read_to_string().unwrap().ends_with('Σ'));
    }

    #[test]
    fn an_invalid_byte_is_reported_with_its_line_and_the_encoding_of_the_other_lines() {
        for encoding in [encoding_rs::UTF_8, SHIFT_JIS] {
            for line_count in [2, 20_000] {
                let text = format!("{ADDRESS}\n").repeat(line_count);
                let error = read_text(&[&encoding.encode(&text).0[..], b"\xfd\n"].concat());
                let error = error.unwrap_err();
                let expected =
                    format!("line {}: the text is not valid {}", line_count + 1, encoding.name());
                assert!(error.to_string().contains(&expected), "{error}");
                assert_eq!(error.check, Some(Check::Text));
            }
        }
    }
}
