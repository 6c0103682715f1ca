//! Records changes to the photo list of a building, which is versioned separately from its values.

use anyhow::{Context, Result};
use tochi_model::{BuildingNumber, Photo};
use tochi_store::Tx;

use super::BuildingChange;
use crate::db;

/// Applies `edit` to the photos of `building`, or of the building that it was merged into.
///
/// Returns the change, if there is one. The caller must queue its publication in the same transaction.
pub fn edit_photos(
    tx: &dyn Tx,
    mut building: BuildingNumber,
    edit: impl FnOnce(&mut Vec<Photo>),
) -> Result<Option<BuildingChange>> {
    // Follow permanent redirects. A building that has one has no identity record.
    let last_recorded_at = loop {
        let row = db::buildings::lock_building(tx, building)?
            .with_context(|| format!("there is no building with the number {building}"))?;
        match (row.identity_record, row.redirect_to) {
            (None, Some(survivor)) => building = survivor,
            _ => break row.recorded_at,
        }
    };
    let recorded_at = tx.now()?.max(last_recorded_at + 1);
    if !save_if_changed(tx, building, edit, recorded_at)? {
        return Ok(None);
    }
    db::buildings::set_recorded_at(tx, building, recorded_at)?;
    Ok(Some(BuildingChange { building, recorded_at }))
}

/// Appends the photos of the `retired` buildings of a merge to those of its `survivor`.
pub(super) fn inherit_photos(
    tx: &dyn Tx,
    survivor: BuildingNumber,
    retired: impl Iterator<Item = BuildingNumber>,
    recorded_at: i64,
) -> Result<()> {
    let mut inherited = Vec::new();
    for building in retired {
        inherited.extend(db::buildings::list_current_photos(tx, building)?);
    }
    let append_new = |photos: &mut Vec<Photo>| {
        for photo in inherited {
            if !photos.contains(&photo) {
                photos.push(photo);
            }
        }
    };
    save_if_changed(tx, survivor, append_new, recorded_at)?;
    Ok(())
}

/// Stores the photo list of `building` if `edit` changes it, and returns whether it did.
fn save_if_changed(
    tx: &dyn Tx,
    building: BuildingNumber,
    edit: impl FnOnce(&mut Vec<Photo>),
    recorded_at: i64,
) -> Result<bool> {
    let old_photos = db::buildings::list_current_photos(tx, building)?;
    let mut photos = old_photos.clone();
    edit(&mut photos);
    let is_changed = photos != old_photos;
    if is_changed {
        db::buildings::insert_photo_list(tx, building, recorded_at, &photos)?;
    }
    Ok(is_changed)
}
