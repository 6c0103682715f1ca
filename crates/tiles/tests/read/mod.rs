//! Reads an archive with the `pmtiles` and `mvt-reader` crates.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;

use mvt_reader::feature::Value;
use tochi_tiles::Tile;
use tochi_tiles::archive::ArchiveSummary;

/// An archive in a temporary file.
pub struct TestArchive {
    pub file: tempfile::NamedTempFile,
    pub summary: ArchiveSummary,
}

/// A decoded feature.
#[allow(dead_code, reason = "each test binary uses only some of the fields")]
pub struct Feature {
    pub id: Option<u64>,
    /// In units of the tile's side.
    pub geometry: geo::Geometry,
    /// The attributes, which are all strings.
    pub texts: HashMap<String, String>,
}

impl TestArchive {
    pub fn write_with(write: impl FnOnce(&File) -> ArchiveSummary) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        Self { summary: write(file.as_file()), file }
    }

    /// Decodes the first layer of a tile. Returns no feature if the tile is absent.
    pub fn read_features(&self, Tile { z, x, y }: Tile) -> Vec<Feature> {
        let stored =
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                let archive =
                    pmtiles::AsyncPmTilesReader::new_with_path(self.file.path()).await.unwrap();
                archive.get_tile(pmtiles::TileCoord::new(z, x, y).unwrap()).await.unwrap()
            });
        let Some(stored) = stored else { return Vec::new() };
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(&*stored).read_to_end(&mut bytes).unwrap();
        let reader = mvt_reader::Reader::new(bytes).unwrap();
        let extent = f64::from(reader.get_layer_metadata().unwrap()[0].extent);
        let features = reader.get_features_as::<f64>(0).unwrap().into_iter().map(|feature| {
            let texts = feature.properties.unwrap().into_iter().map(|(key, value)| match value {
                Value::String(text) => (key, text),
                other => panic!("{key} is {other:?}"),
            });
            Feature {
                id: feature.id,
                geometry: geo::MapCoords::map_coords(&feature.geometry, |coordinate| {
                    coordinate / extent
                }),
                texts: texts.collect(),
            }
        });
        features.collect()
    }
}
