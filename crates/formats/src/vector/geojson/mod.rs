//! Reads and writes GeoJSON as a `FeatureCollection` or a sequence. Input may be gzip-compressed.

mod coordinates;
mod parse;
mod properties;
mod split;
mod syntax;
mod write;

use std::io::Read;

use anyhow::Result;
use flate2::bufread::MultiGzDecoder;

use crate::{FeatureSource, FileEntry};

pub(crate) use write::write_table;
pub use write::{write_feature, write_geometry};

pub(crate) const EXTENSIONS: [&str; 7] =
    ["geojson", "json", "geojsonl", "geojsons", "geojsonseq", "jsonl", "ndjson"];

/// The typical ratio by which gzip compresses GeoJSON, for estimating the uncompressed size.
const TYPICAL_GZIP_RATIO: u64 = 5;

/// Opens `entry` as a source of features in `layer`.
pub fn read_features(layer: &str, entry: FileEntry) -> Result<FeatureSource<'static>> {
    let is_gzipped = entry.has_gzip_magic()?;
    let size_bytes = entry.size() * if is_gzipped { TYPICAL_GZIP_RATIO } else { 1 };
    Ok(FeatureSource::new(layer, entry.to_string(), size_bytes, move |sink| {
        let file = entry.open()?;
        let bytes: Box<dyn Read + Send> =
            if is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        split::split_stream(&entry, entry.decode_stream(bytes)?, sink)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use tochi_model::{Check, InputError};

    #[test]
    fn invalid_byte_late_in_cp932_fails_the_text_check() {
        let line =
            r#"{"type":"Feature","properties":{"名称":"東京都千代田区の建物"},"geometry":null}"#;
        let text = format!("{line}\n").repeat(5000);
        let bytes = [&encoding_rs::SHIFT_JIS.encode(&text).0[..], b"\x81\n"].concat();
        let source = read_features("", FileEntry::from_bytes("a.geojsonl", &bytes)).unwrap();
        let error = source.for_each(|_| Ok(())).unwrap_err().downcast::<InputError>().unwrap();
        assert!(error.to_string().contains("not valid Shift_JIS"), "{error}");
        assert_eq!(error.check, Some(Check::Text));
    }
}
