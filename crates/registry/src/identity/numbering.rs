//! Allocates building numbers, from which asset IDs derive, and feed cursors, so that neither is ever
//! reused.
//!
//! A restored database does not know what was allocated after its backup was taken. Both sequences grow
//! by less than one per microsecond, so after a restore they skip ahead to the current time in
//! microseconds, which is above every lost value.

use anyhow::Result;
use tochi_model::{BuildingNumber, FeedCursor};
use tochi_query::buildings::feed;
use tochi_store::{LockName, SiteSetting, Tx};

/// The counter that, plus [`SiteSetting::BuildingNumberOffset`], gives a building number.
const BUILDING_COUNTER: &str = "building_numbers";
/// The smallest increase of the offset while other transactions run. A smaller one could overlap the
/// numbers of a transaction that read the old offset.
const MIN_CONCURRENT_SKIP: i64 = 1_000_000;

/// Returns `count` new building numbers in ascending order, all above every earlier one.
pub(crate) fn allocate_building_numbers(tx: &dyn Tx, count: usize) -> Result<Vec<BuildingNumber>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    skip_ahead_if_restored(tx)?;
    let offset = read_integer_setting(tx, SiteSetting::BuildingNumberOffset)?;
    Ok(tx
        .allocate_numbers(BUILDING_COUNTER, count)?
        .into_iter()
        .map(|value| BuildingNumber(offset + value))
        .collect())
}

/// Returns the cursor of the next feed entry. The caller must hold [`LockName::Feed`].
pub(crate) fn get_next_cursor(tx: &dyn Tx) -> Result<FeedCursor> {
    skip_ahead_if_restored(tx)?;
    let min_cursor = read_integer_setting(tx, SiteSetting::MinCursor)?;
    Ok(FeedCursor(min_cursor.max(feed::get_last_cursor(tx)?.0 + 1)))
}

/// Skips building numbers ahead at the start of each run. This protects asset IDs where a restore
/// cannot be detected, such as the rollback of a disk snapshot.
pub fn skip_building_numbers(tx: &dyn Tx) -> Result<()> {
    tx.lock(LockName::Numbering)?;
    // A new registry keeps small numbers, which take less space in its indexes.
    if tx.get_counter(BUILDING_COUNTER)? == 0 {
        return Ok(());
    }
    raise_building_offset(tx, MIN_CONCURRENT_SKIP)
}

/// Skips both sequences ahead if the database is not the instance that last allocated from them.
fn skip_ahead_if_restored(tx: &dyn Tx) -> Result<()> {
    let instance_id = tx.get_instance_id()?;
    let is_restored =
        || anyhow::Ok(tx.get_setting(SiteSetting::Instance)?.as_ref() != Some(&instance_id));
    if !is_restored()? {
        return Ok(());
    }
    tx.lock(LockName::Numbering)?;
    // Another transaction may have skipped ahead while this one waited for the lock.
    if is_restored()? {
        raise_building_offset(tx, 0)?;
        tx.set_setting(SiteSetting::MinCursor, &tx.now()?.to_string())?;
        tx.set_setting(SiteSetting::Instance, &instance_id)?;
    }
    Ok(())
}

/// Raises the next building number to the current time in microseconds, if that skips more than
/// `min_skip` numbers.
fn raise_building_offset(tx: &dyn Tx, min_skip: i64) -> Result<()> {
    let offset = tx.now()? - tx.get_counter(BUILDING_COUNTER)?;
    if offset - read_integer_setting(tx, SiteSetting::BuildingNumberOffset)? > min_skip {
        tx.set_setting(SiteSetting::BuildingNumberOffset, &offset.to_string())?;
    }
    Ok(())
}

/// Returns the value of `setting`, or 0 if it is absent.
fn read_integer_setting(tx: &dyn Tx, setting: SiteSetting) -> Result<i64> {
    Ok(tx.get_setting(setting)?.map_or(Ok(0), |text| text.parse())?)
}
