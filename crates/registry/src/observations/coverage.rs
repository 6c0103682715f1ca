//! Tracks the extents for which a retrieval (one download or import of a source file) is complete,
//! which means that it contains every record of its source there.
//!
//! A record that a later retrieval lacks counts as withdrawn only within such an extent.

use std::cell::OnceCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use tochi_geo::{Bounds, MeshCode, Municipality, SecondMesh};
use tochi_model::precedence::is_primary_source;
use tochi_model::{Edition, ReadingId, Record, RetrievalId, RunId, Source, UnitId};
use tochi_store::Tx;

use super::index_keys::{get_key_prefix, get_municipality};
use super::spatial_index::IndexEntry;
use crate::db;
use crate::db::coverage::{CoverageKey, CoverageRow, Extent};

/// What is known about the extent of a file before it is parsed.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct FileScope {
    /// The mesh that the file is named after.
    pub mesh: Option<MeshCode>,
    /// The municipality that the file's dataset is named after.
    pub municipality: Option<Municipality>,
    /// The bounding box that was requested from the publisher.
    pub bounds: Option<Bounds>,
    /// Whether the file has every record of its extent.
    #[serde(rename = "complete")]
    pub is_complete: bool,
}

/// Stores the extents for which `retrieval` is complete. `content` is the extent of its records.
pub(crate) fn save_coverage(
    tx: &dyn Tx,
    retrieval: RetrievalId,
    source: Source,
    scope: FileScope,
    content: &Extent,
) -> Result<()> {
    // An empty reply to a query withdraws nothing, because a failing server can send one.
    let is_empty_reply = scope.bounds.is_some() && content.is_empty;
    if !scope.is_complete || is_empty_reply {
        return Ok(());
    }
    if content.key_prefix.is_some() {
        return db::coverage::insert_extents(tx, retrieval, [(CoverageKey::Registers, content)]);
    }
    let extents = compute_complete_extents(source, scope, content);
    let rows = extents.iter().map(|(&mesh, extent)| (CoverageKey::Mesh(mesh), extent));
    db::coverage::insert_extents(tx, retrieval, rows)
}

/// Returns the extent of a complete file in each second-order mesh. `scope` takes precedence over
/// `content`, because the file of a mesh also contains some buildings of its neighbors.
fn compute_complete_extents(
    source: Source,
    scope: FileScope,
    content: &Extent,
) -> BTreeMap<SecondMesh, Extent> {
    let municipalities = match scope.municipality {
        Some(municipality) => BTreeSet::from([municipality]),
        None => content.municipalities.clone(),
    };
    let mut extents = BTreeMap::new();
    // The primary source is surveyed by municipality, so a file is never complete for all of them.
    if is_primary_source(source) && municipalities.is_empty() {
        return extents;
    }
    let scope_bounds = scope.mesh.map(MeshCode::bounds).or(scope.bounds);
    let boxes = scope_bounds.as_ref().map_or(content.boxes.as_slice(), std::slice::from_ref);
    for &bounds in boxes {
        let second_meshes: BTreeSet<_> =
            MeshCode::iter_intersecting(bounds).map(MeshCode::second_mesh).collect();
        for second_mesh in second_meshes {
            let extent = extents.entry(second_mesh).or_insert_with(|| Extent {
                municipalities: municipalities.clone(),
                ..Extent::default()
            });
            extent.boxes.push(bounds);
        }
    }
    extents
}

/// Returns whether a later run has covered part of the extent of `retrieval`, for the same edition.
pub(crate) fn is_superseded(tx: &dyn Tx, retrieval: RetrievalId) -> Result<bool> {
    let pairs = db::coverage::list_later_extents(tx, retrieval)?;
    Ok(pairs.iter().any(|pair| pair.earlier.overlaps(&pair.later)))
}

/// Some units, with a transaction of the database that stores them.
#[derive(Clone, Copy)]
pub(crate) struct UnitSet<'a> {
    pub tx: &'a dyn Tx,
    pub ids: &'a [UnitId],
}

/// Returns the meshes in which `tx` has records that the complete files of `units` could withdraw.
pub(crate) fn list_covered_meshes(tx: &dyn Tx, units: UnitSet<'_>) -> Result<BTreeSet<MeshCode>> {
    let boxes = db::coverage::list_boxes(units.tx, units.ids, true)?;
    let mut meshes = list_meshes_in_boxes(tx, boxes)?;
    // The file of a mesh can contain a building that lies entirely in an adjacent mesh.
    let named_meshes = db::retrievals::list_named_meshes(units.tx, units.ids)?;
    meshes.extend(db::spatial_index::list_meshes_of_named_files(tx, &named_meshes)?);
    Ok(meshes)
}

/// Returns the meshes that have any record and intersect a box. Each list of `boxes` applies only
/// within its second-order mesh.
pub(crate) fn list_meshes_in_boxes(
    tx: &dyn Tx,
    boxes: Vec<(SecondMesh, Vec<Bounds>)>,
) -> Result<BTreeSet<MeshCode>> {
    let mut boxes_by_mesh = BTreeMap::<_, Vec<_>>::new();
    for (second_mesh, boxes) in boxes {
        boxes_by_mesh.entry(second_mesh).or_default().extend(boxes);
    }
    let mut meshes = BTreeSet::new();
    for (second_mesh, boxes) in boxes_by_mesh {
        let is_covered =
            |mesh: &MeshCode| boxes.iter().any(|bounds| bounds.intersects(mesh.bounds()));
        let indexed_meshes = db::spatial_index::list_meshes_within(tx, second_mesh)?;
        meshes.extend(indexed_meshes.into_iter().filter(is_covered));
    }
    Ok(meshes)
}

/// A retrieval that contains every record of its source within an extent.
pub(crate) struct CompleteRetrieval {
    pub edition: Edition,
    pub unit: UnitId,
    source: Source,
    run: RunId,
    reading: ReadingId,
    extent: Extent,
    /// Whether it belongs to [`CoverageCache::staged`].
    is_staged: bool,
    /// The keys of the records in its file that could not be parsed. They are loaded on first use.
    unparsed_keys: OnceCell<FxHashSet<String>>,
}

impl CompleteRetrieval {
    fn new(row: CoverageRow, is_staged: bool) -> Rc<Self> {
        let CoverageRow { source, edition, run, unit, reading, extent } = row;
        let unparsed_keys = OnceCell::new();
        let extent = extent.0;
        Rc::new(Self { edition, unit, source, run, reading, extent, is_staged, unparsed_keys })
    }

    /// Returns the key that orders retrievals in time.
    fn sort_key(&self) -> (&Edition, RunId) {
        (&self.edition, self.run)
    }

    /// Returns whether the file contains the record with this `key`, but it could not be parsed.
    fn has_unparsed_key(&self, tx: &dyn Tx, key: &str) -> Result<bool> {
        if let Some(keys) = self.unparsed_keys.get() {
            return Ok(keys.contains(key));
        }
        let keys = db::retrievals::list_unparsed_keys(tx, self.reading)?;
        Ok(self.unparsed_keys.get_or_init(|| keys.into_iter().collect()).contains(key))
    }
}

/// A list of complete retrievals, sorted by [`CompleteRetrieval::sort_key`].
type RetrievalList = Vec<Rc<CompleteRetrieval>>;

/// A cache of the complete retrievals of admitted units, as one transaction sees them.
pub(crate) struct CoverageCache<'a> {
    tx: &'a dyn Tx,
    /// Further units to treat as admitted.
    staged: Option<UnitSet<'a>>,
    /// Admitted units to ignore.
    retracted: &'a [UnitId],
    by_mesh: FxHashMap<MeshCode, RetrievalList>,
    by_second_mesh: FxHashMap<SecondMesh, RetrievalList>,
    by_key_prefix: Option<FxHashMap<String, RetrievalList>>,
}

impl<'a> CoverageCache<'a> {
    pub fn new(tx: &'a dyn Tx) -> Self {
        Self {
            tx,
            staged: None,
            retracted: &[],
            by_mesh: FxHashMap::default(),
            by_second_mesh: FxHashMap::default(),
            by_key_prefix: None,
        }
    }

    /// Creates the coverage that `tx` would have if `staged` were admitted and `retracted` were not.
    pub fn after_admission(tx: &'a dyn Tx, staged: UnitSet<'a>, retracted: &'a [UnitId]) -> Self {
        Self { staged: Some(staged), retracted, ..Self::new(tx) }
    }

    /// Returns the earliest retrieval after `entry` by which complete retrievals have covered the whole
    /// location of `record`. The record is withdrawn from that edition on, unless the edition has it too.
    pub fn find_superseding(
        &mut self,
        record: &Record,
        entry: &IndexEntry,
    ) -> Result<Option<Rc<CompleteRetrieval>>> {
        let IndexEntry { location, rank, .. } = entry;
        let entry_key = (&rank.edition, rank.run);
        if rank.source.is_register() {
            let retrievals = self.load_register(get_key_prefix(&record.key))?;
            return Ok(retrievals.iter().find(|later| later.sort_key() > entry_key).cloned());
        }
        if let Some(named_mesh) = rank.named_mesh {
            // A building on a border is in the file of one mesh, and only that file can omit it.
            let get_center_bounds = |mesh: MeshCode| Bounds::from_points([mesh.bounds().center()]);
            let source = rank.source;
            let Some(named) = self.find_first_covering(
                record,
                source,
                named_mesh,
                get_center_bounds(named_mesh),
                entry_key,
            )?
            else {
                return Ok(None);
            };
            // The building may have moved to the file of its centroid's mesh. So that mesh must be
            // covered too, by any run of the same edition or by a later edition.
            let mesh = location.centroid_mesh;
            let after = (&named.edition, RunId(0)); // Run IDs start at 1.
            let at_centroid =
                self.find_first_covering(record, source, mesh, get_center_bounds(mesh), after)?;
            return Ok(at_centroid.map(|at_centroid| select_later(named, at_centroid)));
        }
        let mut latest = None;
        for mesh in MeshCode::iter_intersecting(location.bounds) {
            let Some(part) = location.bounds.intersection(mesh.bounds()) else { continue };
            let Some(first) =
                self.find_first_covering(record, rank.source, mesh, part, entry_key)?
            else {
                return Ok(None);
            };
            latest = Some(match latest {
                Some(latest) => select_later(latest, first),
                None => first,
            });
        }
        Ok(latest)
    }

    /// Returns the first retrieval of `source` with a sort key above `after` that is complete for
    /// `bounds`, which lies in `mesh`. A retrieval that failed to parse `record` is skipped.
    fn find_first_covering(
        &mut self,
        record: &Record,
        source: Source,
        mesh: MeshCode,
        bounds: Bounds,
        after: (&Edition, RunId),
    ) -> Result<Option<Rc<CompleteRetrieval>>> {
        let admitted_tx = self.tx;
        let staged_tx = self.staged.map_or(admitted_tx, |staged| staged.tx);
        let retrievals = self.load_mesh(mesh)?;
        let start = retrievals.partition_point(|retrieval| retrieval.sort_key() <= after);
        for retrieval in retrievals[start..].iter().filter(|retrieval| retrieval.source == source) {
            let tx = if retrieval.is_staged { staged_tx } else { admitted_tx };
            if retrieval.extent.contains(bounds, get_municipality(record))
                && !retrieval.has_unparsed_key(tx, &record.key)?
            {
                return Ok(Some(Rc::clone(retrieval)));
            }
        }
        Ok(None)
    }

    /// Returns the complete retrievals of the register rows with this `key_prefix`.
    fn load_register(&mut self, key_prefix: &str) -> Result<&[Rc<CompleteRetrieval>]> {
        if self.by_key_prefix.is_none() {
            let mut by_key_prefix = FxHashMap::<_, Vec<_>>::default();
            for retrieval in
                load_retrievals(self.tx, self.staged, self.retracted, CoverageKey::Registers)?
            {
                let key_prefix = retrieval.extent.key_prefix.clone().unwrap_or_default();
                by_key_prefix.entry(key_prefix).or_default().push(retrieval);
            }
            self.by_key_prefix = Some(by_key_prefix);
        }
        let retrievals = self.by_key_prefix.as_ref().and_then(|lists| lists.get(key_prefix));
        Ok(retrievals.map_or(&[], Vec::as_slice))
    }

    /// Returns the complete retrievals whose extent intersects `mesh`.
    fn load_mesh(&mut self, mesh: MeshCode) -> Result<&[Rc<CompleteRetrieval>]> {
        let vacant = match self.by_mesh.entry(mesh) {
            Entry::Occupied(cached) => return Ok(cached.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let nearby = match self.by_second_mesh.entry(mesh.second_mesh()) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(vacant) => {
                let key = CoverageKey::Mesh(*vacant.key());
                vacant.insert(load_retrievals(self.tx, self.staged, self.retracted, key)?)
            }
        };
        let bounds = mesh.bounds();
        let intersecting = nearby.iter().filter(|retrieval| retrieval.extent.intersects(bounds));
        Ok(vacant.insert(intersecting.cloned().collect()))
    }
}

/// Returns the retrieval with the greater sort key, or `second` if the keys are equal.
fn select_later(
    first: Rc<CompleteRetrieval>,
    second: Rc<CompleteRetrieval>,
) -> Rc<CompleteRetrieval> {
    if first.sort_key() > second.sort_key() { first } else { second }
}

/// Loads the complete retrievals under `key`: the admitted ones except `retracted`, and `staged`.
fn load_retrievals(
    tx: &dyn Tx,
    staged: Option<UnitSet<'_>>,
    retracted: &[UnitId],
    key: CoverageKey,
) -> Result<RetrievalList> {
    let mut retrievals: Vec<_> = db::coverage::list_admitted(tx, key)?
        .into_iter()
        .filter(|row| !retracted.contains(&row.unit))
        .map(|row| CompleteRetrieval::new(row, false))
        .collect();
    if let Some(staged) = staged {
        let rows = db::coverage::list_for_units(staged.tx, key, staged.ids)?;
        retrievals.extend(rows.into_iter().map(|row| CompleteRetrieval::new(row, true)));
    }
    retrievals.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
    Ok(retrievals)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_mesh_scope(municipality: Option<Municipality>) -> FileScope {
        FileScope { mesh: "53393599".parse().ok(), municipality, bounds: None, is_complete: true }
    }

    #[test]
    fn a_file_is_complete_for_the_mesh_that_it_is_named_after() {
        let scope = make_mesh_scope("13113".parse().ok());
        let mesh = scope.mesh.unwrap();
        let content = Extent { boxes: vec![Bounds::JAPAN], ..Extent::default() };
        let extents = compute_complete_extents(Source::Plateau, scope, &content);
        assert_eq!(extents.len(), 1);
        assert_eq!(extents[&mesh.second_mesh()].boxes, [mesh.bounds()]);
    }

    #[test]
    fn only_the_primary_source_needs_a_municipality_to_be_complete() {
        let scope = make_mesh_scope(None);
        assert!(compute_complete_extents(Source::Plateau, scope, &Extent::default()).is_empty());
        assert_eq!(compute_complete_extents(Source::Osm, scope, &Extent::default()).len(), 1);
    }
}
