//! The `tile_api` table of a [`Recipe`](super::Recipe).

use std::collections::BTreeMap;

use serde::Deserialize;
use url::form_urlencoded;

/// An API of the real-estate information library (不動産情報ライブラリ) that serves GeoJSON by map tile.
#[derive(Debug, Deserialize)]
#[serde(try_from = "TileApiTable")]
pub(crate) struct TileApi {
    /// The API's ID, such as `XST001`.
    pub name: String,
    pub zoom: u8,
    /// The query parameters in addition to the format and the tile.
    pub parameters: BTreeMap<String, String>,
}

/// A [`TileApi`] before validation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TileApiTable {
    name: String,
    zoom: u8,
    #[serde(default)]
    parameters: BTreeMap<String, String>,
}

impl TryFrom<TileApiTable> for TileApi {
    type Error = String;

    fn try_from(TileApiTable { name, zoom, parameters }: TileApiTable) -> Result<Self, String> {
        // The name becomes a part of URLs, which carry the API key, and of file names.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(format!("the API's name is {name:?}, expected an ID such as XST001"));
        }
        if !(9..=15).contains(&zoom) {
            return Err(format!("the API's zoom is {zoom}, expected 9 to 15"));
        }
        Ok(Self { name, zoom, parameters })
    }
}

impl TileApi {
    /// Returns the path and the query of the tile in column `x` and row `y`.
    pub fn format_path(&self, x: u32, y: u32) -> String {
        let Self { name, zoom, parameters } = self;
        let path = format!("{name}?response_format=geojson&z={zoom}&x={x}&y={y}");
        let query_start = name.len() + 1;
        form_urlencoded::Serializer::for_suffix(path, query_start).extend_pairs(parameters).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameters_follow_the_tile() {
        let api: TileApi =
            toml::from_str("name = 'XST001'\nzoom = 11\nparameters = { code = '1&2' }").unwrap();
        assert_eq!(api.format_path(3, 4), "XST001?response_format=geojson&z=11&x=3&y=4&code=1%262");
    }

    #[test]
    fn a_name_with_a_path_and_a_zoom_out_of_range_are_rejected() {
        for text in ["name = '../XST001'\nzoom = 11", "name = 'XST001'\nzoom = 16"] {
            assert!(toml::from_str::<TileApi>(text).is_err(), "{text}");
        }
    }
}
