//! The nodes, ways and relations that PBF and XML are decoded into, and their assembly into records.

use jiff::Timestamp;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tochi_formats::FileEntry;
use tochi_geo::{Bounds, Point, Ring, Shape};
use tochi_model::{Edition, Record, SkipReason, Source};

use super::tags::Tags;
use crate::parse::{ParseResult, validate_footprint};

const MISSING_MEMBERS: SkipReason<'_> =
    SkipReason::new("buildings", "the file lacks some of their nodes or ways");
const OPEN_RING: SkipReason<'_> = SkipReason::new("buildings", "an outline that does not close");
const NO_OUTLINE: SkipReason<'_> = SkipReason::new("buildings", "a node, which has no outline");
const NOT_MULTIPOLYGON: SkipReason<'_> =
    SkipReason::new("buildings", "a relation that is not a multipolygon");
const OUTSIDE_JAPAN: SkipReason<'_> = SkipReason::new("buildings", "outside Japan");
const NO_VENUE_POSITION: SkipReason<'_> = SkipReason::new("venues", "no position in Japan");

/// The number of footprints that are built in parallel before their tags are freed.
const FOOTPRINT_BATCH_SIZE: usize = 1 << 15;

/// The decoded contents of a file, or of one block.
#[derive(Default)]
pub struct Elements {
    pub nodes: Vec<(i64, Point)>,
    /// The node IDs of every way, since the ways of a multipolygon need no tags.
    pub ways: Vec<(i64, Vec<i64>)>,
    pub tagged: Vec<TaggedElement>,
    /// The extent that the file declares.
    pub bounds: Option<Bounds>,
    /// The time of the extract, if the file states it.
    pub extracted_at: Option<Timestamp>,
    pub last_edited_at: Option<Timestamp>,
}

/// A building or a venue.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaggedElement {
    pub id: i64,
    pub geometry: ElementGeometry,
    tags: Tags,
}

/// The type of an element, which says where to look up its geometry.
#[derive(Clone, Serialize, Deserialize)]
pub enum ElementGeometry {
    Node,
    Way,
    /// Has the IDs of the member ways that form rings.
    Relation(Vec<i64>),
}

impl ElementGeometry {
    fn type_name(&self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Way => "way",
            Self::Relation(_) => "relation",
        }
    }
}

impl Elements {
    /// Keeps the element `id` if `tags` make it a building or a venue.
    pub fn add_if_relevant(
        &mut self,
        id: i64,
        tags: Tags,
        build_geometry: impl FnOnce() -> ElementGeometry,
    ) {
        if tags.is_building() || tags.venue_kind().is_some() {
            self.tagged.push(TaggedElement { id, geometry: build_geometry(), tags });
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        self.ways.extend(other.ways);
        self.tagged.extend(other.tagged);
        self.bounds = self.bounds.or(other.bounds);
        self.extracted_at = self.extracted_at.max(other.extracted_at);
        self.last_edited_at = self.last_edited_at.max(other.last_edited_at);
    }

    /// Builds the polygon of a closed way or a multipolygon. Nodes and ways must be sorted by ID.
    fn build_footprint(&self, element: &TaggedElement) -> Result<Shape, SkipReason<'static>> {
        let way_ids = match &element.geometry {
            ElementGeometry::Node => return Err(NO_OUTLINE),
            ElementGeometry::Way => std::slice::from_ref(&element.id),
            ElementGeometry::Relation(_) if element.tags.get("type") != Some("multipolygon") => {
                return Err(NOT_MULTIPOLYGON);
            }
            ElementGeometry::Relation(way_ids) => way_ids,
        };
        let ways = way_ids.iter().map(|&id| find_by_id(&self.ways, id).map(Vec::as_slice));
        let ways = ways.collect::<Option<_>>().ok_or(MISSING_MEMBERS)?;
        let rings = join_rings(ways)
            .ok_or(OPEN_RING)?
            .iter()
            .map(|ring| ring.iter().map(|&id| find_by_id(&self.nodes, id).copied()).collect())
            .collect::<Option<Vec<Ring>>>()
            .ok_or(MISSING_MEMBERS)?;
        if !rings.iter().flatten().all(|point| point.is_near_japan()) {
            return Err(OUTSIDE_JAPAN);
        }
        validate_footprint(Shape::from_rings(rings))
    }
}

/// Returns whether a relation's member with `role` is a part of a ring.
pub fn is_ring_role(role: &str) -> bool {
    matches!(role, "outer" | "inner" | "")
}

/// Builds the records of `file`. With a `window`, only those whose bounding box has its center in it.
pub fn assemble_records(
    file: &FileEntry,
    mut elements: Elements,
    window: Option<Bounds>,
) -> ParseResult {
    elements.nodes.par_sort_by_key(|&(id, _)| id);
    elements.ways.par_sort_by_key(|&(id, _)| id);
    elements.tagged.par_sort_by_key(|element| (element.geometry.type_name(), element.id));
    elements.tagged.dedup_by_key(|element| (element.geometry.type_name(), element.id));

    let timestamp = elements.extracted_at.or(elements.last_edited_at);
    let edition = timestamp.map_or_default(Edition::from_timestamp);
    let mut result = ParseResult { edition, ..ParseResult::default() };
    // Working in batches lets the records reuse the memory of the tags.
    let mut pending = std::mem::take(&mut elements.tagged).into_iter();
    let batches = std::iter::from_fn(|| {
        let batch: Vec<_> = pending.by_ref().take(FOOTPRINT_BATCH_SIZE).collect();
        let footprints: Vec<_> =
            batch.par_iter().map(|element| elements.build_footprint(element)).collect();
        (!batch.is_empty()).then(|| batch.into_iter().zip(footprints))
    });
    for (TaggedElement { id, geometry, tags }, footprint) in batches.flatten() {
        // An editor numbers objects that are not yet uploaded from -1 down, and restarts in every file, so
        // such an ID is unique only with the file name.
        let suffix = if id < 0 { format!("@{}", file.name()) } else { String::new() };
        let record =
            Record::new(Source::Osm, format_args!("{}/{id}{suffix}", geometry.type_name()));
        let position = match geometry {
            ElementGeometry::Node => {
                find_by_id(&elements.nodes, id).copied().filter(|point| point.is_near_japan())
            }
            _ => footprint.as_ref().ok().map(Shape::centroid),
        };
        let bounds = match &footprint {
            Ok(shape) => Some(shape.bounds()),
            Err(_) => position.map(|point| Bounds::from_points([point])),
        };
        if window.zip(bounds).is_some_and(|(window, bounds)| !window.contains(bounds.center())) {
            continue;
        }
        result.rows_read += 1;
        let venue_position = position.filter(|_| tags.venue_kind().is_some());
        match (footprint, venue_position) {
            (Ok(shape), _) if tags.is_building() => {
                let record = tags.build_building_record(record, shape, &mut result.diagnostics);
                result.records.push(record);
            }
            (_, Some(position)) => result.records.push(tags.build_venue_record(record, position)),
            (footprint, None) => {
                let reason = match footprint {
                    Err(reason) if tags.is_building() => reason,
                    _ => NO_VENUE_POSITION,
                };
                result.diagnostics.add_skipped(reason, &record.key);
                result.unreadable_keys.push(record.key);
            }
        }
    }
    let boxes = result.records.iter().filter_map(|record| record.shape().map(Shape::bounds));
    result.bounds = elements.bounds.or_else(|| boxes.reduce(Bounds::union));
    result
}

/// Looks up `id` in a slice that is sorted by ID.
pub fn find_by_id<T>(sorted: &[(i64, T)], id: i64) -> Option<&T> {
    sorted.binary_search_by_key(&id, |&(id, _)| id).ok().map(|index| &sorted[index].1)
}

/// Joins `ways` end to end, in either direction, into closed rings of node IDs. Returns `None` if a
/// ring stays open.
fn join_rings(mut ways: Vec<&[i64]>) -> Option<Vec<Vec<i64>>> {
    let mut rings = Vec::new();
    while let Some(first) = ways.pop() {
        let mut ring = first.to_vec();
        while ring.first() != ring.last() {
            let index =
                ways.iter().position(|way| [way.first(), way.last()].contains(&ring.last()))?;
            let next = ways.swap_remove(index);
            if next.first() == ring.last() {
                ring.extend(&next[1..]);
            } else {
                ring.extend(next.iter().rev().skip(1));
            }
        }
        rings.push(ring);
    }
    Some(rings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn join_rings_reverses_ways_and_rejects_open_rings() {
        assert_eq!(join_rings(vec![&[1, 4, 3], &[1, 2, 3]]), Some(vec![vec![1, 2, 3, 4, 1]]));
        assert_eq!(join_rings(vec![&[1, 2, 3]]), None);
    }
}
