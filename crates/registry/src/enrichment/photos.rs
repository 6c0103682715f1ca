//! Finds the photo that each building should show: the image of its Wikidata item.

use std::collections::BTreeMap;

use anyhow::Result;
use tochi_model::{BuildingNumber, Field, Photo, Source};
use tochi_store::Tx;

use super::registers::load_live_rows;
use crate::db;
use crate::observations::spatial_index::ObservationReader;
use crate::observations::versions::StoredVersions;

/// The published Wikidata item and photos of one building.
struct PublishedState {
    building: BuildingNumber,
    /// The key and the version of the building's item.
    item: Option<(String, i64)>,
    photos: Vec<Photo>,
}

/// Returns the new photo list of each building whose published list is out of date.
pub fn find_photo_updates(tx: &dyn Tx) -> Result<BTreeMap<BuildingNumber, Vec<Photo>>> {
    let photo_records =
        load_live_rows(&mut ObservationReader::new(tx), |entry| entry.rank.source.has_photos())?;
    // A photo's key is its source's name and the title that an item gives as its image.
    let photos_by_title: BTreeMap<_, _> = photo_records
        .iter()
        .map(|history| &history.latest().record)
        .filter_map(|record| Some((record.key.split_once(':')?.1, record)))
        .collect();

    let mut pages = Vec::new();
    for source in Source::filter(Source::has_linked_items) {
        db::pages::for_each_photo_page(tx, source, |page| {
            let mut cited_records = page.body.0.records.into_iter().zip(page.citations.0);
            let item = cited_records
                .find(|(record, _)| record.source().is_some_and(Source::has_linked_items));
            pages.push(PublishedState {
                building: page.building,
                item: item.map(|(record, citation)| (record.key, citation.version)),
                photos: page.photos.unwrap_or_default().0,
            });
        })?;
    }
    let item_keys: Vec<_> =
        pages.iter().filter_map(|page| Some(page.item.as_ref()?.0.as_str())).collect();
    let items = StoredVersions::load(tx, &item_keys)?;

    let mut updates = BTreeMap::new();
    for page in pages {
        let photo_record = page.item.and_then(|(key, version)| {
            let (_, item) = items.get_version(&key, version)?;
            photos_by_title.get(item.get_text(Field::Image)?)
        });
        let photos = match photo_record {
            Some(record) => Vec::from_iter(record.photo()?),
            None => Vec::new(),
        };
        if photos != page.photos {
            updates.insert(page.building, photos);
        }
    }
    Ok(updates)
}
