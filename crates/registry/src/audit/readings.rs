//! Checks that a reading (the stored result of parsing a source file) has the records that parsing the
//! file again produces.

use std::fmt::{self, Display};

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use tochi_model::{ReadingId, Record};
use tochi_store::Tx;

use crate::db::spatial_index::for_each_reading_entry;
use crate::observations::versions::StoredVersions;

/// The number of records whose versions are loaded together.
const RECORD_BATCH_SIZE: usize = 8192;

/// The error for stored records that differ from the reparsed ones, as opposed to an error of the database.
#[derive(Debug)]
pub struct ReadingMismatch(String);

impl Display for ReadingMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Returns an error unless `reading` stored exactly the records in `reparsed`.
pub fn check_reading(tx: &dyn Tx, reading: ReadingId, reparsed: &[Record]) -> Result<()> {
    compare_records(tx, reading, reparsed, |stored, record| stored == record)
}

/// Like [`check_reading`], for a `reading` of an earlier parser version. The records in `reparsed` may
/// have more facts, but must have every stored one.
pub fn check_earlier_reading(tx: &dyn Tx, reading: ReadingId, reparsed: &[Record]) -> Result<()> {
    compare_records(tx, reading, reparsed, |stored, record| {
        stored.facts.iter().all(|fact| record.facts.contains(fact))
    })
}

/// Returns an error unless `reading` has the keys of `reparsed`, and `is_confirmed` is true for each
/// stored record and the reparsed one.
fn compare_records(
    tx: &dyn Tx,
    reading: ReadingId,
    reparsed: &[Record],
    is_confirmed: fn(&Record, &Record) -> bool,
) -> Result<()> {
    let mut version_by_record = FxHashMap::default();
    for_each_reading_entry(tx, reading, |entry| {
        version_by_record.insert(entry.record_id, entry.version);
    })?;
    ensure!(
        version_by_record.len() == reparsed.len(),
        ReadingMismatch(format!(
            "the file has {} records, but {} were observed",
            reparsed.len(),
            version_by_record.len()
        ))
    );
    for batch in reparsed.chunks(RECORD_BATCH_SIZE) {
        let keys: Vec<_> = batch.iter().map(|record| record.key.as_str()).collect();
        let stored = StoredVersions::load(tx, &keys)?;
        let find_observed = |key: &str| {
            let version = *version_by_record.get(&stored.get_record(key)?.id)?;
            Some(stored.get_version(key, version)?.1)
        };
        for record in batch {
            ensure!(
                find_observed(&record.key).is_some_and(|stored| is_confirmed(stored, record)),
                ReadingMismatch(format!("{} is not as it was observed", record.key))
            );
        }
    }
    Ok(())
}
