//! Merges the sales that several files have for one partition.
//!
//! Rows have no ID, and two sales can have equal values, so rows are never deduplicated. Instead each
//! slice, which is one municipality's sales of one kind in one quarter, is taken from a single file.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tochi_address::AddressKey;
use tochi_formats::feature::wkb::WkbBuilder;
use tochi_formats::{Feature, Text};
use tochi_geo::{Municipality, Point, Region};
use tochi_model::layer::{AREA_CODE, KIND, TownCentroids};

use crate::layers::merge::FileFeatures;

/// The field that marks a sale's position as an estimate.
const POSITION_FIELD: &str = "position";

/// Takes each slice from the best of `files`, and positions each sale at its district's centroid.
///
/// Japanese district names rank first, then the later date, then the larger row count. A downloaded
/// response is dated by its retrieval.
pub(super) fn merge_sales(
    files: Vec<FileFeatures<'_>>,
    town_centroids: &TownCentroids,
) -> Vec<Feature> {
    let mut slices = BTreeMap::new();
    for (citation, sales) in files {
        let date = if citation.is_fetched() {
            citation.retrieved_at.as_edition()
        } else {
            citation.edition.clone()
        };
        let mut file_slices = BTreeMap::<_, Vec<_>>::new();
        for sale in sales {
            let slice = (
                sale.get_text(AREA_CODE).and_then(|code| code.parse::<Municipality>().ok()),
                sale.get_number("quarter").map(|quarter| quarter as u8),
                sale.get_text(KIND).map(Text::from),
            );
            file_slices.entry(slice).or_default().push(sale);
        }
        for (slice, sales) in file_slices {
            // Districts are matched by their Japanese names, which an English response lacks.
            let is_japanese = sales
                .iter()
                .any(|sale| sale.get_text("district").is_some_and(|name| !name.is_ascii()));
            let rank = (is_japanese, date.clone(), sales.len(), citation.list_hashes());
            if slices.get(&slice).is_none_or(|(best_rank, _)| rank > *best_rank) {
                slices.insert(slice, (rank, sales));
            }
        }
    }
    let mut merged = Vec::new();
    // Caches the normalized town name of each district name.
    let mut keys_by_name = FxHashMap::<Text, String>::default();
    for ((city, ..), (_, sales)) in slices {
        let centroids = city.and_then(|city| town_centroids.get(&Region::Code(city)));
        merged.extend(sales.into_iter().map(|mut sale| {
            let centroid =
                centroids.zip(sale.get_text("district")).and_then(|(centroids, name)| {
                    centroids.get(
                        keys_by_name
                            .entry(name.into())
                            .or_insert_with(|| AddressKey::from_address(name).locality),
                    )
                });
            sale.geometry = centroid.map_or_default(|&centroid: &Point| {
                WkbBuilder::encode_point([centroid.lon(), centroid.lat()])
            });
            sale.properties
                .push((Text::const_new(POSITION_FIELD), centroid.map(|_| "estimated").into()));
            sale
        }));
    }
    merged
}
