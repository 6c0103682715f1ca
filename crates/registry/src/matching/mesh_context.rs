//! Loads every record that can affect the buildings of one mesh (a 1 km grid square), and clusters them.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use tochi_geo::{Bounds, Municipality};
use tochi_model::precedence::is_primary_source;
use tochi_model::{Field, RecordKind};

use super::clustering::{Clustering, cluster_outlines};
use super::constraints::Constraint;
use super::decisions::{DecisionCache, MAX_GAP_M, are_near};
use super::grid::GridIndex;
use super::key_reuse::split_reused_key;
use super::lineage::Lineage;
use super::offset::{MAX_OFFSET_M, OFFSET_INFLUENCE_M};
use super::outline::{Cluster, Outline, ReviewCandidate};
use crate::db::review::ConstraintRow;
use crate::observations::history::{History, Period, load_histories};
use crate::observations::index_keys::get_municipality;
use crate::observations::spatial_index::{IndexEntry, ObservationReader};

/// A building's match depends on records up to three overlaps away: those that overlap its footprint, the
/// competing footprints that overlap those, and the other records that overlap these competitors.
const MATCHING_HOP_COUNT: usize = 3;

/// Returns the bounds of all records that the buildings in `bounds` can be matched with.
///
/// The relation is symmetric, so a change in `bounds` can affect only buildings in the result.
pub fn compute_search_bounds(
    reader: &mut ObservationReader<'_>,
    decisions: &mut DecisionCache<'_>,
    mut bounds: Bounds,
) -> Result<Bounds> {
    for _ in 0..MATCHING_HOP_COUNT {
        bounds = decisions.expand_to_chains(bounds)?;
        let window = bounds.buffer(2.0 * MAX_OFFSET_M);
        reader.for_each_intersecting(window, RecordKind::Building, |entry| {
            bounds = bounds.union(entry.location.bounds);
        })?;
    }
    Ok(bounds)
}

/// The input of matching for one mesh, including a margin around it.
pub struct MeshContext {
    /// The building records, ordered by key. A record with a reused key has several histories.
    pub records: Vec<History>,
    decisions: Vec<ConstraintRow>,
}

impl MeshContext {
    /// Loads the records in `search_bounds`, and the others that they depend on.
    pub fn load(
        reader: &mut ObservationReader<'_>,
        decisions: &mut DecisionCache<'_>,
        search_bounds: Bounds,
    ) -> Result<Self> {
        let mut records = Vec::new();
        let mut loaded_ids = FxHashSet::default();
        let mut windows = vec![search_bounds];
        let mut window_index = 0;
        while let Some(&window) = windows.get(window_index) {
            let mut entries = if window_index == 0 {
                list_entries_with_offset_voters(reader, window)?
            } else {
                reader.list_intersecting(window, RecordKind::Building)?
            };
            entries.retain(|entry| !loaded_ids.contains(&entry.record_id));
            loaded_ids.extend(entries.iter().map(|entry| entry.record_id));
            let first_new_record = records.len();
            for history in load_histories(reader, entries, RecordKind::Building)? {
                split_reused_key(reader, history, &mut records)?;
            }
            for history in &records[first_new_record..] {
                if history.latest().bounds().intersects(window) {
                    add_former_positions(history, &mut windows);
                }
            }
            window_index += 1;
        }
        if windows.len() > 1 {
            records.sort_by(|a, b| a.latest().record.key.cmp(&b.latest().record.key));
        }
        Ok(Self { records, decisions: decisions.list_intersecting(search_bounds)? })
    }

    /// Clusters the records, and returns the clusters and the pairs to review, with indexes into
    /// `records`. Each record belongs to exactly one cluster, as a member or as a related record.
    pub fn cluster_records(&self) -> Result<(Vec<Cluster>, Vec<ReviewCandidate>)> {
        let records = &self.records;
        let lineage = Lineage::new(records)?;
        let live_indexes: Vec<_> =
            (0..records.len()).filter(|&index| records[index].is_live()).collect();
        let outlines = live_indexes
            .iter()
            .map(|&index| build_outline(records[index].latest()))
            .collect::<Result<Vec<_>>>()?;
        let constraints = self.resolve_constraints(&lineage, &live_indexes, &outlines);
        let Clustering { mut clusters, mut review_candidates, offsets } =
            cluster_outlines(&outlines, &constraints);

        for cluster in &mut clusters {
            cluster.anchor = live_indexes[cluster.anchor];
            for link in &mut cluster.links {
                link.outline = live_indexes[link.outline];
            }
        }
        for candidate in &mut review_candidates {
            candidate.outlines = candidate.outlines.map(|outline| live_indexes[outline]);
        }
        lineage.add_withdrawn(&mut clusters, &offsets)?;
        Ok((clusters, review_candidates))
    }

    /// Converts the decisions to constraints on `outlines`. A decision passes to the record that
    /// replaces one of its records, and is suspended while the two outlines are far apart.
    fn resolve_constraints(
        &self,
        lineage: &Lineage<'_>,
        live_indexes: &[usize],
        outlines: &[Outline<'_>],
    ) -> Vec<Constraint> {
        if self.decisions.is_empty() {
            return Vec::new();
        }
        let mut index_by_version = FxHashMap::default();
        for (index, record) in self.records.iter().enumerate() {
            index_by_version.extend(record.version_ids().map(|version_id| (version_id, index)));
        }
        let find_outline = |version_id| {
            let successor = lineage.find_live_successor(*index_by_version.get(&version_id)?)?;
            live_indexes.binary_search(&successor).ok()
        };
        let constraints = self.decisions.iter().filter_map(|decision| {
            let pair =
                [find_outline(decision.first_record)?, find_outline(decision.second_record)?];
            let is_near = are_near(pair.map(|outline| outlines[outline].bounds));
            is_near.then_some(Constraint { outlines: pair, is_same: decision.is_same })
        });
        constraints.collect()
    }
}

/// Adds a window around each former position of `history` that no window contains. A building that
/// has moved may have had another record there.
fn add_former_positions(history: &History, windows: &mut Vec<Bounds>) {
    let current_bounds = history.latest().bounds();
    for period in history.periods() {
        let center = period.bounds().center();
        if !windows.iter().chain([&current_bounds]).any(|window| window.contains(center)) {
            windows.push(period.bounds().buffer(MAX_GAP_M));
        }
    }
}

/// Returns the building entries in `bounds`, and those outside that can affect the estimated offset
/// between the sources inside. Secondary outlines vote on that offset: see [`super::offset`].
fn list_entries_with_offset_voters(
    reader: &mut ObservationReader<'_>,
    bounds: Bounds,
) -> Result<Vec<IndexEntry>> {
    let mut entries =
        reader.list_intersecting(bounds.buffer(OFFSET_INFLUENCE_M), RecordKind::Building)?;
    let voter_windows: Vec<_> = entries
        .iter()
        .filter(|entry| !is_primary_source(entry.rank.source))
        .map(|entry| entry.location.bounds.buffer(MAX_OFFSET_M))
        .collect();
    let voters = GridIndex::new(voter_windows.iter().copied().enumerate());
    entries.retain(|entry| {
        let mut is_needed = entry.location.bounds.intersects(bounds);
        if !is_needed {
            voters.for_each_intersecting(entry.location.bounds, |_| is_needed = true);
        }
        is_needed
    });
    Ok(entries)
}

fn build_outline(period: &Period) -> Result<Outline<'_>> {
    let record = &period.record;
    let is_primary = is_primary_source(period.rank.source);
    let source_id = record.key.split_once(':').map(|(_, id)| id);
    let name = record.get_text(Field::Name).map(tochi_address::build_name_key);
    Ok(Outline {
        shape: period.shape()?,
        bounds: period.bounds(),
        is_primary,
        key: if is_primary { source_id } else { record.get_text(Field::PlateauRef) },
        name: name.filter(|name| !name.is_empty()),
        surveyor: if is_primary {
            source_id.and_then(parse_surveyor).or_else(|| get_municipality(record))
        } else {
            None
        },
    })
}

/// Returns the municipality that issued a primary record's ID, which is `10207` for `10207-bldg-25813`.
/// The building itself may lie in another municipality.
fn parse_surveyor(source_id: &str) -> Option<Municipality> {
    source_id.split_once('-')?.0.parse().ok()
}
