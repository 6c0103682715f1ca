//! Encodes pages of features as GeoJSON, and parses the `bbox` parameter that selects them.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tochi_formats::Feature;
use tochi_formats::vector::geojson::write_feature;
use tochi_geo::{Bounds, Point};
use tochi_query::buildings::features::to_feature;
use tochi_query::buildings::spatial;
use tochi_query::buildings::spatial::{Cursor, Selection};
use tochi_query::layers::reader::{FeatureCursor, LayerReader, Release};
use tochi_store::Tx;
use utoipa::ToSchema;
use utoipa::openapi::{Object, ObjectBuilder, Type};

use crate::error::Error;

pub const DEFAULT_FEATURE_LIMIT: u32 = 1000;
pub const MAX_FEATURE_LIMIT: u32 = 10_000;
/// A page of a layer ends early once it has this size, since one polygon can take megabytes.
const MAX_LAYER_PAGE_BYTES: usize = 16 << 20;
/// How many features of a layer are in memory at once.
const FEATURES_PER_BATCH: usize = 100;

#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes what `CollectionWriter` writes")]
pub struct FeatureCollection {
    r#type: String,
    #[schema(value_type = Vec<Object>)]
    features: (),
    /// The credits and caveats that go with the values.
    notice: String,
    /// The `cursor` of the next page, if there is one.
    next: Option<String>,
}

/// Returns the OpenAPI schema of the `bbox` parameter.
pub fn build_bbox_schema() -> Object {
    let lon = r"-?(180(\.0+)?|(1[0-7][0-9]|[1-9]?[0-9])(\.[0-9]+)?)";
    let lat = r"-?(90(\.0+)?|[1-8]?[0-9](\.[0-9]+)?)";
    ObjectBuilder::new()
        .schema_type(Type::String)
        .pattern(Some(format!("^{lon},{lat},{lon},{lat}$")))
        .description(Some("West, south, east and north, in degrees."))
        .examples(["139.55,35.82,139.56,35.84"])
        .build()
}

/// Parses `west,south,east,north` in degrees. A form with six numbers has heights, which are
/// ignored.
pub fn parse_bbox(text: &str) -> Result<Bounds, Error> {
    let parse = || {
        let numbers: Vec<f64> =
            text.split(',').map(|number| number.trim().parse().ok()).collect::<Option<_>>()?;
        let ([west, south, east, north] | [west, south, _, east, north, _]) = numbers[..] else {
            return None;
        };
        let south_west = Point::from_degrees(west, south)?;
        let north_east = Point::from_degrees(east, north)?;
        let crosses_antimeridian = west > east;
        let [japan_west, ..] = Bounds::JAPAN.to_degrees();
        // A box that crosses the antimeridian is reduced to the side that can contain Japan.
        let (min_x, max_x) = if !crosses_antimeridian {
            (south_west.x, north_east.x)
        } else if east > japan_west {
            (Bounds::JAPAN.west, north_east.x)
        } else {
            (south_west.x, south_west.x.max(Bounds::JAPAN.east))
        };
        Some(Bounds::from_points([
            Point { x: min_x, ..south_west },
            Point { x: max_x, ..north_east },
        ]))
    };
    parse().ok_or_else(|| Error::bad_request("bbox must be west,south,east,north in degrees."))
}

/// Appends the members of the non-empty object `extra_members` to the encoded object `json`.
fn build_geojson_response(mut json: Vec<u8>, extra_members: &Value) -> Response {
    // Replace the closing brace of `json` and the opening brace of `extra_members` with a comma.
    json.pop();
    json.push(b',');
    json.extend(extra_members.to_string().bytes().skip(1));
    ([(header::CONTENT_TYPE, "application/geo+json")], json).into_response()
}

/// Responds with one feature, to which the members of the object `extra_members` are added.
pub fn build_feature_response(
    feature: &Feature,
    extra_members: &Value,
) -> anyhow::Result<Response> {
    let mut json = Vec::new();
    write_feature(feature, &mut json)?;
    Ok(build_geojson_response(json, extra_members))
}

/// Encodes a feature collection, one feature at a time.
pub struct CollectionWriter {
    json: Vec<u8>,
    pub feature_count: usize,
}

impl Default for CollectionWriter {
    fn default() -> Self {
        Self { json: br#"{"type":"FeatureCollection","features":["#.to_vec(), feature_count: 0 }
    }
}

impl CollectionWriter {
    /// Appends one feature.
    pub fn write(&mut self, feature: &Feature) -> anyhow::Result<()> {
        if self.feature_count > 0 {
            self.json.push(b',');
        }
        write_feature(feature, &mut self.json)?;
        self.feature_count += 1;
        Ok(())
    }

    /// Writes up to `limit` buildings, and returns the cursor of the next page if there is one.
    pub fn write_buildings(
        &mut self,
        tx: &dyn Tx,
        selection: &Selection,
        after: Option<&Cursor>,
        limit: u32,
    ) -> anyhow::Result<Option<String>> {
        let (page, next) = spatial::list_buildings(tx, selection, after, limit as usize)?;
        for building in page {
            let id = building.id.to_string().as_str().into();
            self.write(&Feature { id, ..to_feature(&building.decode()?, building.id) })?;
        }
        Ok(next.map(|next| next.to_string()))
    }

    /// Writes up to `limit` features of `release` from the cursor `start`, and returns the cursor
    /// of the next page if there is one.
    pub fn write_layer(
        &mut self,
        layer_reader: &LayerReader,
        release: &Release,
        bounds: Option<Bounds>,
        mut start: FeatureCursor,
        limit: u32,
    ) -> anyhow::Result<Option<String>> {
        while self.feature_count < limit as usize && self.json.len() < MAX_LAYER_PAGE_BYTES {
            let batch_size = FEATURES_PER_BATCH.min(limit as usize - self.feature_count);
            let (features, next) =
                layer_reader.list_features(release, bounds, start, batch_size)?;
            features.iter().try_for_each(|feature| self.write(feature))?;
            let Some(next) = next else { return Ok(None) };
            start = next;
        }
        Ok(Some(start.to_string()))
    }

    /// Closes the collection, and adds the members of the object `extra_members` to it.
    pub fn finish(mut self, extra_members: &Value) -> Response {
        self.json.extend(b"]}");
        build_geojson_response(self.json, extra_members)
    }
}
