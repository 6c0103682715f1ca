//! Reads the encoding that a file declares: in XML, HTML or HTTP, or in a Shapefile's `.cpg` or `.dbf`.

use quick_xml::events::Event;
use scraper::{Html, Selector};

use crate::io::charset::TextEncoding;
use crate::{FileEntry, Result};

const MAX_CPG_BYTES: u64 = 256;

/// Returns the encoding in the XML declaration or the HTML `<meta>` element within `head`.
pub(super) fn find_markup_encoding(head: &[u8]) -> Option<TextEncoding> {
    if !head.trim_ascii_start().starts_with(b"<") {
        return None;
    }
    let head = String::from_utf8_lossy(head);
    if let Ok(Event::Decl(declaration)) = quick_xml::Reader::from_str(&head).read_event()
        && let Some(Ok(name)) = declaration.encoding()
    {
        return name.parse().ok();
    }
    let selector = Selector::parse("meta").ok()?;
    Html::parse_document(&head).select(&selector).find_map(|meta| match meta.attr("charset") {
        Some(name) => name.parse().ok(),
        None => parse_charset_parameter(meta.attr("content")?),
    })
}

/// Returns the encoding in a media type such as `text/html; charset=Shift_JIS`.
pub(super) fn parse_charset_parameter(content_type: &str) -> Option<TextEncoding> {
    let mut parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, name) = parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset"))?;
    name.trim_matches([' ', '"', '\'']).parse().ok()
}

/// Returns the encoding that the user requests for `dbf`, or else the one that its `cpg` file or the
/// `language_driver` byte of its header declares.
pub(crate) fn read_dbase_encoding(
    dbf: &FileEntry,
    cpg: Option<&FileEntry>,
    language_driver: u8,
) -> Result<Option<TextEncoding>> {
    if let Some(requested) = dbf.encoding() {
        return Ok(Some(requested));
    }
    let cpg_text =
        cpg.map(|cpg| cpg.read_head_text(MAX_CPG_BYTES)).transpose()?.unwrap_or_default();
    let name = cpg_text.lines().next().unwrap_or_default().trim();
    // GDAL can also name a language driver there.
    let driver = name.strip_prefix("LDID/").and_then(|id| id.parse().ok());
    Ok(name.parse().ok().or_else(|| {
        TextEncoding::from_code_page(get_driver_code_page(driver.unwrap_or(language_driver))?)
    }))
}

/// Returns the code page of a dBASE language driver ID. 0x57 has none: it means the writer's system code
/// page, and Japanese programs write it with cp932.
fn get_driver_code_page(language_driver: u8) -> Option<u16> {
    Some(match language_driver {
        0x01 | 0x09 | 0x0b | 0x0d | 0x0f | 0x11 | 0x15 | 0x18 | 0x19 | 0x1b => 437,
        0x02 | 0x0a | 0x0e | 0x10 | 0x12 | 0x14 | 0x16 | 0x1a | 0x1d | 0x25 | 0x37 => 850,
        0x03 | 0x58 | 0x59 => 1252,
        0x04 => 10000,
        0x08 | 0x17 | 0x66 => 865,
        0x13 | 0x7b => 932,
        0x1c | 0x6c => 863,
        0x1f | 0x22 | 0x23 | 0x40 | 0x64 | 0x87 => 852,
        0x24 => 860,
        0x26 | 0x65 => 866,
        0x4d | 0x7a => 936,
        0x4e | 0x79 => 949,
        0x4f | 0x78 => 950,
        0x50 | 0x7c => 874,
        0x67 => 861,
        0x6a | 0x86 => 737,
        0x6b | 0x88 => 857,
        0x7d => 1255,
        0x7e => 1256,
        0x96 => 10007,
        0xc8 => 1250,
        0xc9 => 1251,
        0xca => 1254,
        0xcb => 1253,
        0xcc => 1257,
        _ => return None,
    })
}
