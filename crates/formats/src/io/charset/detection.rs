//! Detects the encoding of text that declares none, with `chardetng`.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{EUC_JP, WINDOWS_1252};

use super::TextEncoding;

const CP932: TextEncoding = TextEncoding::CP932;
/// The half-width katakana of cp932.
const KATAKANA_BYTES: std::ops::RangeInclusive<u8> = 0xa1..=0xdf;
/// The amount of non-ASCII text that the detector reads. It is too slow for a whole file.
const SAMPLE_BYTES: usize = 4 << 10;
/// The number of non-ASCII bytes from which cp932 does not form valid UTF-8 by chance, as 鮨大将 does.
const CONCLUSIVE_UTF8_BYTES: usize = 12;

/// The non-ASCII text that the detector reads.
#[derive(Default)]
pub(crate) struct FieldSample(Vec<u8>);

impl FieldSample {
    /// Creates the sample of the start of a stream, which may end inside a character.
    pub(in crate::io) fn from_text(text: &[u8]) -> Self {
        // No multibyte character has a byte below `0`.
        let fields = text.split_inclusive(|&byte| byte < b'0').filter(|field| !field.is_ascii());
        Self(fields.flatten().copied().take(SAMPLE_BYTES).collect())
    }

    /// Adds a fixed-width `field` with its padding. Without padding, it may end inside a character.
    pub(crate) fn push(&mut self, field: &[u8]) {
        if field.is_ascii() || self.is_full() {
            return;
        }
        let end = match str::from_utf8(field) {
            Err(error) if error.error_len().is_none() => error.valid_up_to(),
            Err(_) if CP932.decode(field).is_err() && CP932.decode_truncated(field).is_ok() => {
                field.len() - 1
            }
            _ => field.len(),
        };
        self.0.extend(field[..end].trim_ascii().iter().filter(|&&byte| byte != 0));
        self.0.push(b'\n');
    }

    /// Returns whether more text would be ignored.
    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= SAMPLE_BYTES
    }

    /// Returns UTF-8, cp932, EUC-JP or windows-1252. The detector's other answers are not used, since it
    /// gives them for Japanese text with one invalid byte, which must be an error and not mojibake.
    pub(crate) fn detect_encoding(&self) -> TextEncoding {
        if self.is_utf8() {
            return TextEncoding::UTF_8;
        }
        if self.is_half_width_katakana() {
            return CP932;
        }
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&self.0, false);
        // The hint makes short Japanese text reliable, but also reads the `éa` of `Montréal` as a kanji.
        // Latin-1 has no byte from 0x80 to 0x9F, with which kana and all common kanji start.
        let is_latin1 = !self.0.iter().any(|byte| (0x80..0xa0).contains(byte))
            && detector.guess(None, Utf8Detection::Deny) == WINDOWS_1252;
        match detector.guess((!is_latin1).then_some(&b"jp"[..]), Utf8Detection::Deny) {
            guess if guess == EUC_JP || guess == WINDOWS_1252 => TextEncoding::from_standard(guess),
            _ => CP932,
        }
    }

    /// Returns whether the text has only half-width katakana beyond ASCII, with more in a row than a Latin
    /// word has accents. The detector takes such text for EUC-JP or windows-1252.
    fn is_half_width_katakana(&self) -> bool {
        self.0.iter().all(|byte| byte.is_ascii() || KATAKANA_BYTES.contains(byte))
            && self.0.split(u8::is_ascii).any(|run| run.len() >= 3)
    }

    /// Returns whether the text is valid UTF-8 beyond ASCII, and not by chance in the `declared` encoding.
    pub(crate) fn is_utf8_rather_than(&self, declared: TextEncoding) -> bool {
        let min_count = if declared == CP932 { CONCLUSIVE_UTF8_BYTES } else { 1 };
        str::from_utf8(&self.0).is_ok() && self.count_non_ascii_bytes() >= min_count
    }

    fn count_non_ascii_bytes(&self) -> usize {
        self.0.iter().filter(|byte| !byte.is_ascii()).count()
    }

    /// Returns whether the text is UTF-8, possibly with damage that must be reported and not select another
    /// encoding. Damaged text starts as UTF-8, and over two thirds of its non-ASCII bytes are valid.
    pub(in crate::io) fn is_utf8(&self) -> bool {
        let Err(error) = str::from_utf8(&self.0) else { return true };
        let invalid_count: usize = self.0.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
        !self.0[..error.valid_up_to()].is_ascii()
            && self.count_non_ascii_bytes() > 3 * invalid_count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_width_katakana_is_cp932() {
        for text in ["ｺｰﾎﾟA,ﾒｿﾞﾝB\n", "ﾛｰｿﾝ\n", "ﾃﾞｰﾀ/", "ﾊｻﾞｰﾄﾞﾏｯﾌﾟ/", "ｼｪｰﾌﾟ/"]
        {
            let sample = FieldSample::from_text(&encoding_rs::SHIFT_JIS.encode(text).0);
            assert_eq!(sample.detect_encoding(), CP932, "{text}");
        }
    }

    #[test]
    fn utf8_with_one_latin1_byte_stays_utf8() {
        let text = ["Müller\nZürich\n".as_bytes(), b"Caf\xe9\n"].concat();
        assert_eq!(FieldSample::from_text(&text).detect_encoding(), TextEncoding::UTF_8);
    }

    #[test]
    fn fields_that_end_inside_a_character_do_not_affect_detection() {
        for encoding in [encoding_rs::UTF_8, encoding_rs::SHIFT_JIS] {
            let mut sample = FieldSample::default();
            for name in ["都道府県名称", "市区町村名称", "コーポ竹の子"] {
                sample.push(&encoding.encode(name).0[..11]);
            }
            assert_eq!(sample.detect_encoding(), TextEncoding::from_standard(encoding));
        }
    }
}
