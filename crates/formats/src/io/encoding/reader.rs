//! The readers that turn a stream of bytes into UTF-8 in one pass.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE};

use super::declaration::find_markup_encoding;
use crate::io::charset::detection::FieldSample;
use crate::io::charset::{Codec, DecodeError, TextEncoding};

/// The length of the head that is searched for a BOM and a declaration.
const HEAD_BYTES: u64 = 4 << 10;
/// The length of the text, from its first non-ASCII byte, on which its encoding is decided.
const LOOKAHEAD_BYTES: u64 = 256 << 10;
/// The number of ASCII bytes before the first non-ASCII one that the detector takes into account.
const CONTEXT_BYTES: usize = 2;
const TRANSCODE_BUFFER_BYTES: usize = 32 << 10;

type ByteStream = Box<dyn Read + Send>;

/// Returns `bytes` as UTF-8 without a BOM. `requested` is the user's encoding.
pub(super) fn decode_stream(
    mut bytes: ByteStream,
    requested: Option<TextEncoding>,
    http_charset: Option<TextEncoding>,
) -> io::Result<ByteStream> {
    let mut head = Vec::new();
    bytes.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let (known, bom_length) = split_bom(&head, requested);
    head.drain(..bom_length);
    if let Some(encoding) = known {
        return Ok(transcode(head, bytes, encoding));
    }
    let declared = http_charset.or_else(|| find_markup_encoding(&head));
    if let Some(encoding @ TextEncoding(Codec::Standard(standard))) = declared
        && standard == encoding_rs::ISO_2022_JP
        && head.is_ascii()
    {
        return Ok(transcode(head, bytes, encoding));
    }
    Ok(Box::new(AsciiPrefixReader {
        inner: Box::new(Cursor::new(head).chain(bytes)),
        // A UTF-16 file has a BOM, so such a declaration is left over from an earlier save.
        declared: declared.filter(|encoding| encoding.is_ascii_compatible()),
        ascii_bytes: 0,
        is_decided: false,
    }))
}

/// Returns the `requested` encoding or else that of the BOM, and the length of its BOM in `head`.
pub(in crate::io) fn split_bom(
    head: &[u8],
    requested: Option<TextEncoding>,
) -> (Option<TextEncoding>, usize) {
    let Some((marked, bom_length)) = Encoding::for_bom(head) else { return (requested, 0) };
    match requested {
        // The name `utf-16` parses as little-endian, but leaves the byte order to the BOM.
        Some(TextEncoding(Codec::Standard(standard)))
            if standard == marked || (standard == UTF_16LE && marked == UTF_16BE) => {}
        Some(_) => return (requested, 0),
        None => {}
    }
    (Some(TextEncoding::from_standard(marked)), bom_length)
}

/// Returns `head` and then `rest` as UTF-8.
fn transcode(head: Vec<u8>, rest: ByteStream, encoding: TextEncoding) -> ByteStream {
    let bytes = Cursor::new(head).chain(rest);
    if encoding == TextEncoding::UTF_8 {
        Box::new(bytes)
    } else {
        Box::new(Transcoder::new(bytes, encoding))
    }
}

/// Passes ASCII through, since it is the same in every candidate encoding, and decides the encoding at
/// the first other byte.
struct AsciiPrefixReader {
    inner: ByteStream,
    /// The encoding that the markup or the HTTP response declares.
    declared: Option<TextEncoding>,
    ascii_bytes: u64,
    /// Whether `inner` returns UTF-8.
    is_decided: bool,
}

impl AsciiPrefixReader {
    /// Puts `lookahead` back in front of `inner`, and wraps both in their decoder.
    fn decide_encoding(&mut self, mut lookahead: Vec<u8>) -> io::Result<()> {
        self.inner.by_ref().take(LOOKAHEAD_BYTES).read_to_end(&mut lookahead)?;
        let sample = FieldSample::from_text(&lookahead);
        // An editor that saves a file in another encoding leaves its declaration unchanged. Published
        // boring logs and code lists declare Shift JIS and are UTF-8.
        let encoding = match self.declared {
            None => sample.detect_encoding(),
            Some(_) if sample.is_utf8() => TextEncoding::UTF_8,
            Some(declared)
                if declared == TextEncoding::UTF_8
                    && sample.detect_encoding() == TextEncoding::CP932 =>
            {
                TextEncoding::CP932
            }
            Some(declared) => declared,
        };
        let rest = std::mem::replace(&mut self.inner, Box::new(io::empty()));
        self.inner = transcode(lookahead, rest, encoding);
        self.is_decided = true;
        Ok(())
    }
}

impl Read for AsciiPrefixReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if self.is_decided {
            return Ok(count);
        }
        let ascii_count = Encoding::ascii_valid_up_to(&buffer[..count]);
        if ascii_count == count {
            self.ascii_bytes += count as u64;
            // This spares a large ASCII file that declares UTF-8 from being scanned to its end.
            self.is_decided =
                self.declared == Some(TextEncoding::UTF_8) && self.ascii_bytes > LOOKAHEAD_BYTES;
            return Ok(count);
        }
        let returned_count = ascii_count.saturating_sub(CONTEXT_BYTES);
        self.decide_encoding(buffer[returned_count..count].to_vec())?;
        if returned_count == 0 { self.inner.read(buffer) } else { Ok(returned_count) }
    }
}

/// A reader that decodes to UTF-8. It returns the text before an invalid byte, and then only errors.
pub(in crate::io) struct Transcoder<R> {
    bytes: BufReader<R>,
    encoding: TextEncoding,
    /// `None` for a DOS code page, which has no state.
    decoder: Option<Decoder>,
    /// The decoded text that has not been read yet.
    text: Cursor<String>,
    is_at_end: bool,
    is_malformed: bool,
}

impl<R: Read> Transcoder<R> {
    pub(in crate::io) fn new(bytes: R, encoding: TextEncoding) -> Self {
        let decoder = match encoding.0 {
            Codec::Standard(standard) => Some(standard.new_decoder_without_bom_handling()),
            Codec::Oem(_) => None,
        };
        Self {
            bytes: BufReader::with_capacity(TRANSCODE_BUFFER_BYTES, bytes),
            encoding,
            decoder,
            // One byte decodes to at most three, and a character may be pending from the last block.
            text: Cursor::new(String::with_capacity(3 * TRANSCODE_BUFFER_BYTES + 16)),
            is_at_end: false,
            is_malformed: false,
        }
    }

    fn decode_block(&mut self) -> io::Result<()> {
        let block = self.bytes.fill_buf()?;
        self.is_at_end = block.is_empty();
        self.text.set_position(0);
        let text = self.text.get_mut();
        text.clear();
        let count = if let Some(decoder) = &mut self.decoder {
            let (result, count) =
                decoder.decode_to_string_without_replacement(block, text, self.is_at_end);
            self.is_malformed = matches!(result, DecoderResult::Malformed(..));
            count
        } else {
            let (decoded, invalid_offset) = self.encoding.decode_prefix(block);
            *text = decoded;
            self.is_malformed = invalid_offset.is_some();
            block.len()
        };
        self.bytes.consume(count);
        Ok(())
    }
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            if self.is_malformed {
                return Err(io::Error::new(io::ErrorKind::InvalidData, DecodeError(self.encoding)));
            }
            if self.is_at_end {
                break;
            }
            self.decode_block()?;
        }
        self.text.read(buffer)
    }
}
