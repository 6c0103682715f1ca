//! Reads PMTiles archives with the third-party `pmtiles` and `mvt-reader` crates.

use std::collections::HashMap;
use std::path::Path;

use geo::Intersects;
use mvt_reader::feature::Value as Tag;
use pmtiles::{AsyncPmTilesReader, MmapBackend, TileCoord};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::harness::gunzip;

/// An open PMTiles archive of vector tiles.
pub struct Archive {
    runtime: Runtime,
    pub reader: AsyncPmTilesReader<MmapBackend>,
}

/// A decoded feature of a vector tile.
#[derive(Debug)]
pub struct Feature {
    pub layer: String,
    pub properties: Value,
    /// The geometry, scaled so that the tile spans 0 to 1.
    pub geometry: geo::Geometry,
}

/// Returns the tile that contains a longitude and latitude, and the position within that tile.
pub fn locate_tile(zoom: u8, [lon, lat]: [f64; 2]) -> ([u32; 2], geo::Point) {
    let y = 0.5 - (45.0 + lat / 2.0).to_radians().tan().ln() / std::f64::consts::TAU;
    let [x, y] = [(lon + 180.0) / 360.0, y].map(|world| world * f64::from(1u32 << zoom));
    ([x as u32, y as u32], geo::Point::new(x.fract(), y.fract()))
}

/// Decodes the features of every layer of an uncompressed vector tile.
pub fn decode_tile(tile: Vec<u8>) -> Vec<Feature> {
    let reader = mvt_reader::Reader::new(tile).unwrap();
    let mut features = Vec::new();
    for layer in reader.get_layer_metadata().unwrap() {
        for feature in reader.get_features_as::<f64>(layer.layer_index).unwrap() {
            let tags =
                feature.properties.unwrap_or_default().into_iter().map(|(key, tag)| match tag {
                    Tag::String(text) => (key, json!(text)),
                    Tag::Bool(flag) => (key, json!(flag)),
                    Tag::UInt(number) => (key, json!(number)),
                    Tag::SInt(number) | Tag::Int(number) => (key, json!(number)),
                    Tag::Double(number) => (key, json!(number)),
                    other => panic!("{key} is {other:?}"),
                });
            features.push(Feature {
                layer: layer.name.clone(),
                properties: json!(tags.collect::<HashMap<_, _>>()),
                geometry: geo::MapCoords::map_coords(&feature.geometry, |coord| {
                    coord / f64::from(layer.extent)
                }),
            });
        }
    }
    features
}

impl Archive {
    pub fn open(path: &Path) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        Self { reader: runtime.block_on(AsyncPmTilesReader::new_with_path(path)).unwrap(), runtime }
    }

    pub fn zoom_range(&self) -> [u8; 2] {
        [self.reader.get_header().min_zoom, self.reader.get_header().max_zoom]
    }

    pub fn read_metadata(&self) -> Value {
        serde_json::from_str(&self.runtime.block_on(self.reader.get_metadata()).unwrap()).unwrap()
    }

    /// Copies zooms 14 to 16 to `target` with the `pmtiles` writer, omitting the central tile of zoom 16.
    pub fn copy_without_a_tile(&self, metadata: &Value, target: &Path) {
        let header = self.reader.get_header();
        let corners = [
            [header.min_longitude, header.max_latitude],
            [header.max_longitude, header.min_latitude],
        ];
        let mut tiles = Vec::new();
        for zoom in 14..=16 {
            let [[west, north], [east, south]] = corners.map(|corner| locate_tile(zoom, corner).0);
            let coordinates =
                (north - 1..=south + 1).flat_map(|y| (west - 1..=east + 1).map(move |x| (x, y)));
            let kept = coordinates
                .filter(|&tile| zoom < 16 || tile != (west.midpoint(east), north.midpoint(south)));
            tiles.extend(kept.map(|(x, y)| TileCoord::new(zoom, x, y).unwrap()));
        }
        tiles.sort_by_key(|&tile| pmtiles::TileId::from(tile));
        let writer = pmtiles::PmTilesWriter::new(pmtiles::TileType::Mvt)
            .min_zoom(14)
            .max_zoom(16)
            .metadata(metadata.to_string());
        let mut writer = writer.create(std::fs::File::create(target).unwrap()).unwrap();
        for tile in tiles {
            if let Some(compressed) = self.runtime.block_on(self.reader.get_tile(tile)).unwrap() {
                writer.add_tile(tile, &gunzip(&compressed)).unwrap();
            }
        }
        writer.finalize().unwrap();
    }

    pub fn read_tile(&self, zoom: u8, [x, y]: [u32; 2]) -> Vec<Feature> {
        let compressed = self
            .runtime
            .block_on(self.reader.get_tile(TileCoord::new(zoom, x, y).unwrap()))
            .unwrap();
        compressed.map_or_default(|compressed| decode_tile(gunzip(&compressed)))
    }

    /// Returns the properties of each feature that covers `position`, a longitude and latitude.
    pub fn query_point(&self, zoom: u8, position: [f64; 2]) -> Vec<Value> {
        let (tile, point) = locate_tile(zoom, position);
        let covering = self
            .read_tile(zoom, tile)
            .into_iter()
            .filter(|feature| feature.geometry.intersects(&point));
        covering.map(|feature| feature.properties).collect()
    }
}
