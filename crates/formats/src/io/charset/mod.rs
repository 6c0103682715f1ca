//! [`TextEncoding`], a character encoding that can be named and can decode. The tables are those of
//! `encoding_rs`, and of `oem_cp` for the DOS code pages.

pub(crate) mod detection;

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::str::FromStr;

use encoding_rs::{DecoderResult, Encoding};
use oem_cp::code_table::DECODING_TABLE_CP_MAP;

/// A character encoding, parsed from any of its usual names or its Windows code page number.
///
/// ```
/// use tochi_formats::TextEncoding;
///
/// let encoding: TextEncoding = "cp932".parse().unwrap();
/// assert_eq!(encoding.decode(b"\x92\x7c").unwrap(), "竹");
/// assert_eq!(encoding.to_string(), "Shift_JIS");
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TextEncoding(pub(super) Codec);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    /// An encoding of the WHATWG Encoding Standard, whose Shift JIS is cp932.
    Standard(&'static Encoding),
    /// The number of a single-byte DOS code page that the standard lacks.
    Oem(u16),
}

/// The error for bytes that are not valid in their encoding.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the text is not valid {0}; save the file as UTF-8, or name its encoding with --encoding")]
pub struct DecodeError(pub(crate) TextEncoding);

/// The error for a name that is not that of a supported encoding.
#[derive(Debug, thiserror::Error)]
#[error("unknown encoding {0:?}, expected a name such as utf-8, cp932, euc-jp or windows-1252")]
pub struct UnknownEncoding(String);

impl TextEncoding {
    pub const UTF_8: Self = Self::from_standard(&encoding_rs::UTF_8_INIT);
    pub(super) const CP932: Self = Self::from_standard(&encoding_rs::SHIFT_JIS_INIT);

    pub(super) const fn from_standard(encoding: &'static Encoding) -> Self {
        Self(Codec::Standard(encoding))
    }

    /// Returns the encoding of a Windows code page number.
    pub(super) fn from_code_page(number: u16) -> Option<Self> {
        let standard = codepage::to_encoding_no_replacement(number).map(Self::from_standard);
        standard.or(DECODING_TABLE_CP_MAP.contains_key(&number).then_some(Self(Codec::Oem(number))))
    }

    /// Returns whether a byte below 0x30, such as a line break, is always that ASCII character.
    pub(super) fn is_ascii_compatible(self) -> bool {
        match self.0 {
            Codec::Standard(encoding) => encoding.is_ascii_compatible(),
            Codec::Oem(_) => true,
        }
    }

    /// Decodes `bytes`. UTF-8 and ASCII are borrowed.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
        let text = match self.0 {
            Codec::Standard(encoding) => {
                encoding.decode_without_bom_handling_and_without_replacement(bytes)
            }
            Codec::Oem(_) if bytes.is_ascii() => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Codec::Oem(number) => DECODING_TABLE_CP_MAP
                .get(&number)
                .and_then(|table| table.decode_string_checked(bytes))
                .map(Cow::Owned),
        };
        text.ok_or(DecodeError(self))
    }

    /// Works like [`TextEncoding::decode`], but drops an incomplete last character, which a writer leaves
    /// when it truncates text to the width of a field.
    #[inline]
    pub fn decode_truncated(self, bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
        self.decode(bytes).or_else(|error| match self.decode_prefix(bytes) {
            (text, None) => Ok(Cow::Owned(text)),
            (_, Some(_)) => Err(error),
        })
    }

    /// Decodes `bytes`, and replaces each invalid sequence with U+FFFD.
    pub(super) fn decode_lossy(self, bytes: &[u8]) -> Cow<'_, str> {
        match self.0 {
            Codec::Standard(encoding) => encoding.decode_without_bom_handling(bytes).0,
            Codec::Oem(_) => self.decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes)),
        }
    }

    /// Decodes `bytes` up to an incomplete last character or the first invalid sequence. Returns the
    /// text, and the offset of that sequence if there is one.
    pub(super) fn decode_prefix(self, bytes: &[u8]) -> (String, Option<usize>) {
        match self.0 {
            Codec::Standard(encoding) => {
                let mut decoder = encoding.new_decoder_without_bom_handling();
                let capacity = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
                let mut text = String::with_capacity(capacity.unwrap_or_default());
                match decoder.decode_to_string_without_replacement(bytes, &mut text, false) {
                    (DecoderResult::Malformed(length, read_ahead), end) => {
                        (text, Some(end - usize::from(length + read_ahead)))
                    }
                    _ => (text, None),
                }
            }
            Codec::Oem(number) => {
                let table = DECODING_TABLE_CP_MAP.get(&number);
                let text: String =
                    bytes.iter().map_while(|&byte| table?.decode_char_checked(byte)).collect();
                let length = text.chars().count();
                (text, (length < bytes.len()).then_some(length))
            }
        }
    }
}

impl FromStr for TextEncoding {
    type Err = UnknownEncoding;

    /// Parses a WHATWG label, or a code page as GDAL, ArcGIS and Python spell it: `932`, `CP932`,
    /// `ANSI 1252`, `OEM 850`, `8859-1`, `88591` or `utf_16_le`.
    fn from_str(name: &str) -> Result<Self, UnknownEncoding> {
        let parse_label = |label: &str| {
            Encoding::for_label_no_replacement(label.as_bytes()).map(Self::from_standard)
        };
        let compact = name.trim().to_ascii_lowercase().replace([' ', '-', '_'], "");
        let parse_compact = || match compact.as_str() {
            "shiftjis" => parse_label("shift_jis"),
            "eucjp" | "euckr" => parse_label(&compact.replace("euc", "euc-")),
            "utf16le" | "utf16be" => parse_label(&compact.replace("utf", "utf-")),
            "utf8sig" => Some(Self::UTF_8),
            _ => parse_label(&compact).or_else(|| parse_label(&format!("iso{compact}"))),
        };
        let parse_number = || {
            let mut prefixes = ["cp", "ansi", "oem", "windows", "ibm", "ms", ""].into_iter();
            prefixes.find_map(|prefix| compact.strip_prefix(prefix)?.parse().ok())
        };
        parse_label(name)
            .or_else(|| Self::from_code_page(parse_number()?))
            .or_else(parse_compact)
            .or_else(|| parse_label(&format!("iso-8859-{}", compact.strip_prefix("8859")?)))
            .ok_or_else(|| UnknownEncoding(name.to_owned()))
    }
}

impl Display for TextEncoding {
    /// Writes the canonical name. It is stored with ingested files, and parses to the same encoding.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Codec::Standard(encoding) => f.write_str(encoding.name()),
            Codec::Oem(number) => write!(f, "cp{number}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_parses_to_a_canonical_name_that_parses_again() {
        for (expected, names) in [
            ("UTF-8", &["UTF-8", "utf8", "UTF 8", "65001", "utf-8-sig", "UTF-8\r\n"][..]),
            ("Shift_JIS", &["932", "CP932", "SJIS", "Shift-JIS", "ShiftJIS", "MS932", "OEM 932"]),
            ("EUC-JP", &["eucJP", "euc_jp", "20932"]),
            ("windows-1252", &["1252", "ANSI 1252", "ISO-8859-1", "88591", "ISO 88591", "latin_1"]),
            ("ISO-8859-15", &["8859-15", "885915"]),
            ("ISO-8859-16", &["885916"]),
            ("UTF-16BE", &["utf_16_be"]),
            ("cp437", &["437", "IBM437"]),
        ] {
            for name in names.iter().chain([&expected]) {
                assert_eq!(name.parse::<TextEncoding>().unwrap().to_string(), expected, "{name}");
            }
        }
        for name in ["", "System", "cp1", "iso-2022-kr"] {
            assert!(name.parse::<TextEncoding>().is_err(), "{name}");
        }
    }

    #[test]
    fn only_an_incomplete_last_character_is_dropped() {
        let cp932: TextEncoding = "cp932".parse().unwrap();
        assert_eq!(cp932.decode_truncated(b"\x92\x7c\x92").unwrap(), "竹");
        assert!(cp932.decode(b"\x92\x7c\x92").is_err());
        assert!(cp932.decode_truncated(b"\x92 \x92\x7c").is_err());
        assert_eq!(TextEncoding::UTF_8.decode_truncated(&"竹林".as_bytes()[..5]).unwrap(), "竹");
    }
}
