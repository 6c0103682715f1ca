//! Assigns each point record, such as a shop or an office (a venue), to the building that contains it.

use anyhow::Result;
use tochi_model::{Field, Role, Venue};

use crate::matching::{Cluster, GridIndex};
use crate::observations::history::{History, Period};

/// The current outline of a record that describes a building (a member) or only overlaps it (is related).
#[derive(Clone, Copy)]
struct ClusterOutline<'a> {
    cluster_index: usize,
    period: &'a Period,
    role: Role,
}

/// Returns, for each cluster, the live `points` in it and those of its outline records that are
/// themselves venues, ordered by key.
///
/// A point goes to the smallest outline that contains it. Members are preferred to related outlines,
/// and members from the point's own source to all others.
pub fn assign_points<'a>(
    clusters: &[Cluster],
    records: &'a [History],
    points: &'a [History],
) -> Result<Vec<Vec<&'a Period>>> {
    let mut outlines = Vec::new();
    let mut points_by_cluster = vec![Vec::new(); clusters.len()];
    for (cluster_index, cluster) in clusters.iter().enumerate() {
        for link in cluster.all_links() {
            if link.role.resolves_to_building() && records[link.outline].is_live() {
                let period = records[link.outline].latest();
                outlines.push(ClusterOutline { cluster_index, period, role: link.role });
                if is_venue(period) {
                    points_by_cluster[cluster_index].push(period);
                }
            }
        }
    }
    if !points.is_empty() {
        let grid =
            GridIndex::new(outlines.iter().map(|outline| outline.period.bounds()).enumerate());
        for point in points.iter().filter(|point| point.is_live()).map(History::latest) {
            let mut nearby = Vec::new();
            grid.for_each_intersecting(point.bounds(), |index| nearby.push(outlines[index]));
            if let Some(cluster_index) = select_containing_cluster(point, &nearby)? {
                points_by_cluster[cluster_index].push(point);
            }
        }
    }
    for points in &mut points_by_cluster {
        points.sort_by_key(|point| &point.record.key);
    }
    Ok(points_by_cluster)
}

/// Returns the cluster index of the one of `outlines` that contains `point`. If several do, it applies
/// the preferences of [`assign_points`].
fn select_containing_cluster(
    point: &Period,
    outlines: &[ClusterOutline<'_>],
) -> Result<Option<usize>> {
    let Some(position) = point.record.position() else { return Ok(None) };
    let mut best = None;
    for &ClusterOutline { cluster_index, period, role } in outlines {
        let shape = period.shape()?;
        if shape.contains(position) {
            // A mapper positions a point relative to the outlines of the same map.
            let is_same_source_member = role.is_member() && period.rank.source == point.rank.source;
            let cost = (!is_same_source_member, role.is_related(), shape.area_m2());
            if best.is_none_or(|(best_cost, _)| cost < best_cost) {
                best = Some((cost, cluster_index));
            }
        }
    }
    Ok(best.map(|(_, cluster_index)| cluster_index))
}

/// Returns whether the record of `period` is a venue.
pub fn is_venue(period: &Period) -> bool {
    period.record.get(Field::VenueKind).is_some()
}

/// Returns the published form of a venue, or `None` if it has no name or no kind.
pub fn to_venue(period: &Period) -> Option<Venue> {
    let record = &period.record;
    Some(Venue {
        record: record.key.clone(),
        name: record.get_text(Field::Name)?.into(),
        name_en: record.get_text(Field::NameEn).map(Into::into),
        kind: record.get_text(Field::VenueKind)?.into(),
        cited: period.citation_ref(),
    })
}
