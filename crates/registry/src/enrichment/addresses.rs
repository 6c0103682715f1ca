//! Assigns the towns, house numbers and lot numbers of the Address Base Registry (ABR) to buildings.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::FxHashMap;
use tochi_address::abr_table::AbrTableKind;
use tochi_address::{AddressKey, City, NumberKind, Town};
use tochi_geo::{Bounds, MeshCode, Municipality, Point, Shape};
use tochi_model::precedence::is_primary_source;
use tochi_model::{Method, Value};

use super::abr_tables::{AbrTables, TablePair};
use crate::db;
use crate::matching::{Cluster, GridIndex};
use crate::observations::history::{History, Period};
use crate::observations::index_keys::get_municipality;
use crate::observations::spatial_index::ObservationReader;

/// The point of a house number can be this far outside the footprint, because it marks the entrance,
/// which may be a gate.
pub const MAX_POINT_DISTANCE_M: f64 = 8.0;
/// A point outside all footprints is assigned only if the second nearest is this much further away.
const MIN_DISTANCE_MARGIN_M: f64 = 1.5;
/// A census small area matches the ABR town of the same name only if the town's point is within this
/// distance of the area's bounding box.
const MAX_TOWN_DISTANCE_M: f64 = 1000.0;

/// Loads the ABR tables with the numbers in `window`, and with the towns of `municipalities`.
pub fn load_abr_tables(
    reader: &mut ObservationReader<'_>,
    window: Bounds,
    municipalities: BTreeSet<Municipality>,
) -> Result<Vec<AbrTables>> {
    let mut town_ids: BTreeMap<_, Vec<String>> =
        municipalities.into_iter().map(|municipality| (municipality, Vec::new())).collect();
    let meshes: Vec<_> = MeshCode::iter_intersecting(window).collect();
    for (municipality, town_id) in db::addresses::list_towns_in_meshes(reader.tx, &meshes)? {
        town_ids.entry(municipality).or_default().push(town_id);
    }
    let tables = town_ids.iter().map(|(&municipality, town_ids)| {
        let town_ids: Vec<_> = town_ids.iter().map(String::as_str).collect();
        AbrTables::load(reader, municipality, Some(&town_ids))
    });
    tables.collect()
}

/// Returns the value of the municipality field. Its name omits the county (郡), as the census does.
pub fn make_municipality_value(city: &City) -> Value {
    Value::coded(city.code, Some(&[&*city.city, &city.ward].concat()))
}

/// Returns the value of the machi-aza field for `town`.
pub fn make_town_value(municipality: Municipality, town: &Town) -> Value {
    let name = town.name();
    let name = (!name.is_empty()).then_some(name.as_str());
    Value::coded(format_args!("{municipality}{}", town.id), name)
}

/// Returns the value of the address field, from the prefecture down to `number`.
pub fn make_address_value(city: &City, town: &Town, number: &str) -> Value {
    Value::Text([city.code.prefecture_name(), &city.full_name(), &town.name(), number].concat())
}

/// Returns the method by which the number at `point` is assigned to `footprint`, or `None` if the point
/// is too far away.
///
/// A lot number has a method of its own, because it need not be the address of a building on the lot.
pub fn classify_point(kind: NumberKind, point: Point, footprint: &Shape) -> Option<Method> {
    match (kind, footprint.contains(point)) {
        (NumberKind::House, true) => Some(Method::AddressPoint),
        (NumberKind::House, false) => {
            let is_near = footprint.border_distance_m(point) <= MAX_POINT_DISTANCE_M;
            is_near.then_some(Method::NearbyPoint)
        }
        (_, is_inside) => is_inside.then_some(Method::LotPoint),
    }
}

/// A town of the ABR, with the tables to cite for it.
pub struct AbrTown<'a> {
    pub city: City,
    pub town: Town,
    pub city_table: &'a Period,
    pub town_table: &'a Period,
}

/// A house number or a lot number with its position, and the tables to cite for it.
pub struct AddressPoint<'a> {
    /// An index into [`AddressIndex::towns`].
    pub town_index: usize,
    pub kind: NumberKind,
    pub number: String,
    pub point: Point,
    pub number_table: &'a Period,
    pub position_table: &'a Period,
}

/// The towns and address points of some ABR tables, prepared for lookups.
pub struct AddressIndex<'a> {
    pub towns: Vec<AbrTown<'a>>,
    /// Indexes into `towns`, by the municipality's number and the town's normalized name.
    towns_by_name: FxHashMap<(i64, String), Vec<usize>>,
    points: Vec<AddressPoint<'a>>,
}

/// The address points that are candidates for one building.
#[derive(Clone, Default)]
struct PointCandidates<'p, 'a> {
    /// Whether the footprint contains any point, including one that is assigned to another building.
    contains_point: bool,
    inside: Vec<&'p AddressPoint<'a>>,
    nearby: Vec<&'p AddressPoint<'a>>,
}

/// The distance from an address point to the footprint of one cluster.
#[derive(Clone, Copy)]
struct FootprintDistance {
    cluster_index: usize,
    /// 0 if the footprint contains the point.
    distance_m: f64,
    /// Whether the footprint comes from the primary footprint source.
    is_primary: bool,
}

impl<'a> AddressIndex<'a> {
    /// Indexes all towns of `abr_tables`, and their points within `window`.
    pub fn new(abr_tables: &'a [AbrTables], window: Bounds) -> Self {
        let mut index =
            Self { towns: Vec::new(), towns_by_name: FxHashMap::default(), points: Vec::new() };
        for tables in abr_tables {
            let Some((city, city_table)) = tables.parse_city() else { continue };
            for (town, town_table) in tables.parse_towns() {
                let town_index = index.towns.len();
                index.add_points(tables, &town, town_index, window);
                let name_key = build_town_key(city.code, &town.name());
                index.towns_by_name.entry(name_key).or_default().push(town_index);
                index.towns.push(AbrTown { city: city.clone(), town, city_table, town_table });
            }
        }
        index
    }

    /// Adds a town's house numbers within `window`. Lot numbers are added only for a town without
    /// house numbers, because elsewhere they are not used as addresses.
    fn add_points(
        &mut self,
        tables: &'a AbrTables,
        town: &Town,
        town_index: usize,
        window: Bounds,
    ) {
        let preferred = [NumberKind::House, NumberKind::Lot]
            .into_iter()
            .map(|kind| (kind, tables.get_pair(AbrTableKind::Numbers(kind), &town.id)))
            .find(|(_, pair)| pair.rows.is_some());
        let Some((kind, TablePair { rows: Some(number_table), positions: Some(position_table) })) =
            preferred
        else {
            return;
        };
        for (number, point) in tables.parse_numbers(kind, town).iter() {
            if let Some(point) = point
                && window.contains(point)
            {
                let number = number.into();
                self.points.push(AddressPoint {
                    town_index,
                    kind,
                    number,
                    point,
                    number_table,
                    position_table,
                });
            }
        }
    }

    /// Returns the only town near `area_bounds` that has the `name` of a census small area. The two
    /// sources have unrelated codes, so they are joined by name.
    pub fn find_town_of_area(
        &self,
        municipality: Municipality,
        name: &str,
        area_bounds: Bounds,
    ) -> Option<&AbrTown<'a>> {
        let town_indexes = self.towns_by_name.get(&build_town_key(municipality, name))?;
        let find_unique_within = |distance_m| {
            let window = area_bounds.buffer(distance_m);
            let mut towns = town_indexes
                .iter()
                .map(|&index| &self.towns[index])
                .filter(|named| named.town.point.is_none_or(|point| window.contains(point)));
            let first = towns.next()?;
            towns.next().is_none().then_some(first)
        };
        find_unique_within(MAX_TOWN_DISTANCE_M).or_else(|| find_unique_within(0.0))
    }

    /// Returns the address point of each cluster. If a footprint contains points, they must all have the
    /// same number. Otherwise the same applies to the outside points that are unambiguously nearest to it.
    pub fn assign_points(
        &self,
        clusters: &[Cluster],
        records: &[History],
    ) -> Result<Vec<Option<&AddressPoint<'a>>>> {
        if self.points.is_empty() {
            return Ok(vec![None; clusters.len()]);
        }
        let get_anchor = |index: usize| &records[clusters[index].anchor];
        let grid = GridIndex::new(
            (0..clusters.len())
                .filter(|&index| get_anchor(index).is_live())
                .map(|index| (index, get_anchor(index).latest().bounds())),
        );
        let mut candidates = vec![PointCandidates::default(); clusters.len()];
        for address in &self.points {
            let window = Bounds::from_points([address.point])
                .buffer(MAX_POINT_DISTANCE_M + MIN_DISTANCE_MARGIN_M);
            let mut cluster_indexes = Vec::new();
            grid.for_each_intersecting(window, |index| cluster_indexes.push(index));

            let mut distances = Vec::with_capacity(cluster_indexes.len());
            for cluster_index in cluster_indexes {
                let anchor = get_anchor(cluster_index).latest();
                let footprint = anchor.shape()?;
                let is_inside = footprint.contains(address.point);
                let distance_m =
                    if is_inside { 0.0 } else { footprint.border_distance_m(address.point) };
                candidates[cluster_index].contains_point |= distance_m == 0.0;
                let is_primary = is_primary_source(anchor.rank.source);
                distances.push(FootprintDistance { cluster_index, distance_m, is_primary });
            }
            let Some(cluster_index) = select_nearest(&mut distances) else { continue };
            let anchor = get_anchor(cluster_index).latest();
            let municipality = self.towns[address.town_index].city.code;
            if get_municipality(&anchor.record).is_some_and(|stated| !stated.includes(municipality))
            {
                continue;
            }
            match classify_point(address.kind, address.point, anchor.shape()?) {
                Some(Method::NearbyPoint) => candidates[cluster_index].nearby.push(address),
                Some(_) => candidates[cluster_index].inside.push(address),
                None => {}
            }
        }
        let assigned = candidates.iter().map(|candidates| {
            let PointCandidates { contains_point, inside, nearby } = candidates;
            select_common_number(if *contains_point { inside } else { nearby })
        });
        Ok(assigned.collect())
    }
}

fn build_town_key(municipality: Municipality, name: &str) -> (i64, String) {
    (municipality.number(), AddressKey::from_address(name).to_search_text())
}

/// Returns the index of the cluster that is unambiguously nearest to a point. Where two footprints
/// contain the point, a primary one wins over a secondary one.
fn select_nearest(distances: &mut [FootprintDistance]) -> Option<usize> {
    distances.sort_by(|a, b| {
        a.distance_m.total_cmp(&b.distance_m).then(b.is_primary.cmp(&a.is_primary))
    });
    let nearest = distances.first()?;
    let is_unambiguous = distances.get(1).is_none_or(|second| {
        if nearest.distance_m == 0.0 {
            second.distance_m > 0.0 || nearest.is_primary != second.is_primary
        } else {
            second.distance_m > nearest.distance_m + MIN_DISTANCE_MARGIN_M
        }
    });
    is_unambiguous.then_some(nearest.cluster_index)
}

/// Returns the one of `points` with the shortest number, if all others agree with it.
fn select_common_number<'p, 'a>(points: &[&'p AddressPoint<'a>]) -> Option<&'p AddressPoint<'a>> {
    let shortest = *points.iter().min_by_key(|point| point.number.len())?;
    let agrees = |other: &&AddressPoint<'_>| {
        other.town_index == shortest.town_index
            && is_within_number(&other.number, other.kind, &shortest.number)
    };
    points.iter().all(agrees).then_some(shortest)
}

/// Returns whether `number` equals `parent`, or is an apartment in that house, as 1-2-101 is in 1-2.
fn is_within_number(number: &str, kind: NumberKind, parent: &str) -> bool {
    number.strip_prefix(parent).is_some_and(|suffix| {
        suffix.is_empty() || (suffix.starts_with('-') && kind == NumberKind::House)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Selects among footprints that are given as (distance, is primary).
    fn select_from(footprints: [(f64, bool); 2]) -> Option<usize> {
        let mut distances = [0, 1].map(|cluster_index| {
            let (distance_m, is_primary) = footprints[cluster_index];
            FootprintDistance { cluster_index, distance_m, is_primary }
        });
        select_nearest(&mut distances)
    }

    #[test]
    fn a_point_between_two_footprints_needs_a_clear_margin() {
        assert_eq!(select_from([(4.0, true), (2.0, true)]), Some(1));
        assert_eq!(select_from([(3.0, true), (2.0, true)]), None);
    }

    #[test]
    fn a_point_in_two_footprints_goes_to_the_only_primary_one() {
        assert_eq!(select_from([(0.0, false), (0.0, true)]), Some(1));
        assert_eq!(select_from([(0.0, true), (0.0, true)]), None);
    }

    #[test]
    fn only_a_house_number_has_apartments() {
        assert!(is_within_number("1-2-101", NumberKind::House, "1-2"));
        assert!(!is_within_number("1-2-101", NumberKind::Lot, "1-2"));
        assert!(!is_within_number("1-23", NumberKind::House, "1-2"));
    }
}
