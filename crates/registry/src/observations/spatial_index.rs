//! Reads the spatial index, which lists the record versions that each retrieved file has in each cell.
//! Most cells are meshes, which are 1 km grid squares.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use tochi_geo::{Bounds, MeshCode};
use tochi_model::{RecordId, RecordKind, Source};
use tochi_store::Tx;

use super::coverage::CoverageCache;
use crate::db::spatial_index::{
    Cell, CellKey, RecordLocation, RetrievalRank, UnitFilter, for_each_ranked_row, unpack_entries,
};

/// The cache is cleared at this size. Meshes are visited row by row, and a whole row fits in the cache.
const MAX_CACHED_CELLS: usize = 1024;

/// States that one retrieval contains one version of a record.
#[derive(Debug, Clone)]
pub struct IndexEntry {
    pub record_id: RecordId,
    pub version: i64,
    pub location: RecordLocation,
    pub rank: Rc<RetrievalRank>,
}

impl IndexEntry {
    /// Returns the key by which [`find_version_entries`] expects entries to be sorted.
    pub fn sort_key(&self) -> (RecordId, i64) {
        (self.record_id, self.version)
    }
}

/// Returns the entries of one version of a record. `entries` must be sorted by
/// [`IndexEntry::sort_key`].
pub fn find_version_entries(
    entries: &[IndexEntry],
    record_id: RecordId,
    version: i64,
) -> &[IndexEntry] {
    let key = (record_id, version);
    let tail = &entries[entries.partition_point(|entry| entry.sort_key() < key)..];
    &tail[..tail.iter().take_while(|entry| entry.sort_key() == key).count()]
}

/// A caching reader of the index entries and the coverage that one transaction sees.
pub struct ObservationReader<'a> {
    pub tx: &'a dyn Tx,
    pub coverage: CoverageCache<'a>,
    units: UnitFilter<'a>,
    excluded_sources: &'a [Source],
    cache: FxHashMap<(CellKey, RecordKind), Rc<[IndexEntry]>>,
}

impl<'a> ObservationReader<'a> {
    /// Creates a reader of the entries of admitted units.
    pub fn new(tx: &'a dyn Tx) -> Self {
        Self::with_units(tx, UnitFilter::Admitted)
    }

    /// Creates a reader of the entries of `units`.
    pub fn with_units(tx: &'a dyn Tx, units: UnitFilter<'a>) -> Self {
        Self {
            tx,
            coverage: CoverageCache::new(tx),
            units,
            excluded_sources: &[],
            cache: FxHashMap::default(),
        }
    }

    /// Creates a reader of the entries of admitted units that are not from `excluded_sources`.
    pub fn without_sources(tx: &'a dyn Tx, excluded_sources: &'a [Source]) -> Self {
        Self { excluded_sources, ..Self::new(tx) }
    }

    /// Returns the entries of `mesh`, sorted by record and version.
    pub fn load_mesh(&mut self, mesh: MeshCode, kind: RecordKind) -> Result<Rc<[IndexEntry]>> {
        self.load_cell(CellKey::Mesh(mesh), kind)
    }

    /// Returns the entries of the cell with this `key`, sorted by record and version.
    pub fn load_cell(&mut self, key: CellKey, kind: RecordKind) -> Result<Rc<[IndexEntry]>> {
        if let Some(cached) = self.cache.get(&(key, kind)) {
            return Ok(Rc::clone(cached));
        }
        let mut entries = Vec::new();
        for_each_ranked_row(self.tx, Cell { key, kind }, self.units, |rank, packed_entries| {
            if self.excluded_sources.contains(&rank.source) {
                return;
            }
            let rank = Rc::new(rank);
            entries.extend(unpack_entries(packed_entries).map(|entry| IndexEntry {
                record_id: entry.record_id,
                version: entry.version,
                location: entry.location,
                rank: Rc::clone(&rank),
            }));
        })?;
        entries.sort_by_key(IndexEntry::sort_key);
        if self.cache.len() == MAX_CACHED_CELLS {
            self.cache.clear();
        }
        Ok(Rc::clone(self.cache.entry((key, kind)).or_insert(entries.into())))
    }

    /// Returns the entries that intersect `window`, each once for every mesh that lists it.
    pub fn list_intersecting(
        &mut self,
        window: Bounds,
        kind: RecordKind,
    ) -> Result<Vec<IndexEntry>> {
        let mut entries = Vec::new();
        self.for_each_intersecting(window, kind, |entry| entries.push(entry.clone()))?;
        Ok(entries)
    }

    /// Visits the entries that intersect `window`, each once for every mesh that lists it.
    pub fn for_each_intersecting(
        &mut self,
        window: Bounds,
        kind: RecordKind,
        mut visit: impl FnMut(&IndexEntry),
    ) -> Result<()> {
        for mesh in MeshCode::iter_intersecting(window) {
            let entries = self.load_mesh(mesh, kind)?;
            entries
                .iter()
                .filter(|entry| entry.location.bounds.intersects(window))
                .for_each(&mut visit);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tochi_model::{Edition, RetrievalId, RunId, UnitId};

    use super::*;

    fn make_entry((record_id, version): (i64, i64)) -> IndexEntry {
        let rank = RetrievalRank {
            edition: Edition::UNDATED,
            run: RunId(1),
            url: String::new(),
            retrieval: RetrievalId(1),
            source: Source::Osm,
            named_mesh: None,
            unit: UnitId(1),
            is_replaced: false,
        };
        let location =
            RecordLocation { centroid_mesh: MeshCode::from_bits(0), bounds: Bounds::EMPTY };
        IndexEntry { record_id: RecordId(record_id), version, location, rank: Rc::new(rank) }
    }

    #[test]
    fn only_the_entries_of_the_requested_version_are_found() {
        let entries = [(1, 1), (2, 1), (2, 2), (2, 2), (3, 1)].map(make_entry);
        assert_eq!(find_version_entries(&entries, RecordId(2), 2).len(), 2);
        assert_eq!(find_version_entries(&entries, RecordId(3), 1).len(), 1);
        assert!(find_version_entries(&entries, RecordId(1), 2).is_empty());
        assert!(find_version_entries(&entries, RecordId(4), 1).is_empty());
    }
}
