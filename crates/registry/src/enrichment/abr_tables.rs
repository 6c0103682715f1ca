//! Loads the current tables of the Address Base Registry (ABR) for one municipality.
//!
//! Each table is stored as one record. The ABR publishes tables in pairs: one has the names, or the house
//! or lot numbers, and the other has their coordinates (positions).

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use tochi_address::abr_table::{AbrTable, AbrTableId, AbrTableKind};
use tochi_address::{City, NumberIndex, NumberKind, Town};
use tochi_geo::{Bounds, Municipality, Point};
use tochi_model::{Field, Record, RecordKind, Source};

use crate::db;
use crate::db::spatial_index::CellKey;
use crate::observations::history::{History, Period, load_histories};
use crate::observations::spatial_index::ObservationReader;

/// The town ID of the tables that apply to a whole municipality.
pub const NO_TOWN: &str = "";
/// The maximum distance of a number from the nearest town of its municipality, along either axis. The ABR
/// has lots that are 90 km or more away, near the origin of a plane coordinate system.
const MAX_NUMBER_DISTANCE_M: f64 = 50_000.0;

/// Returns the table that `record` stores.
pub fn get_abr_table(record: &Record) -> AbrTable<'_> {
    let [header, rows] =
        [Field::Heading, Field::Rows].map(|field| record.get_text(field).unwrap_or_default());
    AbrTable { header, rows }
}

/// The current version of a table of names or numbers, and of the table of their positions.
pub struct TablePair<'a> {
    pub rows: Option<&'a Period>,
    pub positions: Option<&'a Period>,
}

impl<'a> TablePair<'a> {
    /// Returns the table of rows, which is empty if it is not stored.
    fn get_rows(&self) -> AbrTable<'a> {
        self.rows.map_or_default(|period| get_abr_table(&period.record))
    }

    /// Returns the table of positions, which is empty if it is not stored.
    fn get_positions(&self) -> AbrTable<'a> {
        self.positions.map_or_default(|period| get_abr_table(&period.record))
    }
}

/// Some or all ABR tables of one municipality.
pub struct AbrTables {
    pub municipality: Municipality,
    tables: BTreeMap<AbrTableId, History>,
}

impl AbrTables {
    /// Loads the tables of the municipality's names and towns. Also loads the tables of numbers for
    /// `town_ids`, or for all towns if that is `None`.
    pub fn load(
        reader: &mut ObservationReader<'_>,
        municipality: Municipality,
        town_ids: Option<&[&str]>,
    ) -> Result<Self> {
        let mut entries =
            reader.load_cell(CellKey::Municipality(municipality), RecordKind::AbrTable)?.to_vec();
        if let Some(town_ids) = town_ids
            && !entries.is_empty()
        {
            let keys = list_table_keys(municipality, town_ids);
            let keys: Vec<_> = keys.iter().map(String::as_str).collect();
            let record_ids = db::records::list_ids(reader.tx, &keys)?;
            entries.retain(|entry| record_ids.contains(&entry.record_id));
        }
        let mut tables = BTreeMap::new();
        for history in load_histories(reader, entries, RecordKind::AbrTable)? {
            let key = &history.latest().record.key;
            let id = Record::parse_abr_table_id(key)
                .with_context(|| format!("record key {key:?} is not the key of an ABR table"))?;
            tables.insert(id, history);
        }
        Ok(Self { municipality, tables })
    }

    /// Returns the tables of this `kind` for `town_id`, which is [`NO_TOWN`] except for numbers.
    pub fn get_pair(&self, kind: AbrTableKind, town_id: &str) -> TablePair<'_> {
        let [rows, positions] = [false, true].map(|has_positions| {
            let id =
                AbrTableId { city: self.municipality, kind, town: town_id.into(), has_positions };
            self.tables.get(&id).map(History::latest)
        });
        TablePair { rows, positions }
    }

    /// Returns the municipality's names, and the table that gives them. Tables are ordered by kind,
    /// so the most general one that has names is used.
    pub fn parse_city(&self) -> Option<(City, &Period)> {
        let (id, history) = self
            .tables
            .iter()
            .find(|(id, _)| !id.has_positions || id.kind == AbrTableKind::Prefecture)?;
        // Use the prefecture's position only if the names come from the table of prefectures.
        let positions = self.get_pair(id.kind.min(AbrTableKind::City), NO_TOWN).get_positions();
        let period = history.latest();
        Some((get_abr_table(&period.record).parse_city(self.municipality, positions), period))
    }

    /// Returns each town in order of ID, with the table that names it. A town that the table of towns
    /// lacks is taken from the header of its table of numbers.
    pub fn parse_towns(&self) -> Vec<(Town, &Period)> {
        let mut towns = BTreeMap::new();
        let town_tables = self.get_pair(AbrTableKind::Town, NO_TOWN);
        if let Some(period) = town_tables.rows {
            for town in town_tables.get_rows().parse_towns(town_tables.get_positions()) {
                towns.insert(town.id.clone(), (town, period));
            }
        }
        for (id, history) in &self.tables {
            if id.town != NO_TOWN && !id.has_positions {
                let period = history.latest();
                let parse_town =
                    || (get_abr_table(&period.record).parse_header_town(&id.town), period);
                towns.entry(id.town.clone()).or_insert_with(parse_town);
            }
        }
        towns.into_values().collect()
    }

    /// Returns the numbers of one `kind` in `town`, joined to their positions. A position that is far
    /// from every town of the municipality is omitted, and its number is kept.
    pub fn parse_numbers(&self, kind: NumberKind, town: &Town) -> NumberIndex {
        let tables = self.get_pair(AbrTableKind::Numbers(kind), &town.id);
        let numbers = tables.get_rows().parse_numbers(tables.get_positions());
        let points: Vec<_> = numbers.iter().filter_map(|(_, point)| point).collect();
        let Some(center) = town.point.or_else(|| compute_median(&points)) else { return numbers };
        let mut windows = vec![build_window(center)];
        if points.iter().all(|&point| windows[0].contains(point)) {
            return numbers;
        }
        // The town's own position can be the wrong one. The other towns then confirm its numbers, or, if there
        // is none, the majority of the numbers does.
        let other_points = self.list_other_town_points(&town.id);
        if other_points.is_empty() {
            windows.extend(compute_median(&points).map(build_window));
        }
        windows.extend(other_points.into_iter().map(build_window));
        let is_plausible = |&point: &Point| windows.iter().any(|window| window.contains(point));
        let entries =
            numbers.iter().map(|(number, point)| (number.into(), point.filter(is_plausible)));
        NumberIndex::new(entries.collect())
    }

    /// Returns the positions of the towns other than `town_id`.
    fn list_other_town_points(&self, town_id: &str) -> Vec<Point> {
        let tables = self.get_pair(AbrTableKind::Town, NO_TOWN);
        let towns = tables.get_rows().parse_towns(tables.get_positions());
        towns.iter().filter(|town| town.id != town_id).filter_map(|town| town.point).collect()
    }
}

/// Returns the box in which the numbers of a town at `center` can lie.
fn build_window(center: Point) -> Bounds {
    Bounds::from_points([center]).buffer(MAX_NUMBER_DISTANCE_M)
}

/// Returns the median of each coordinate, or `None` for fewer than three points, which have no outlier.
fn compute_median(points: &[Point]) -> Option<Point> {
    let select_median = |get_coordinate: fn(&Point) -> i32| {
        let mut coordinates: Vec<_> = points.iter().map(get_coordinate).collect();
        *coordinates.select_nth_unstable(points.len() / 2).1
    };
    (points.len() >= 3)
        .then(|| Point { x: select_median(|point| point.x), y: select_median(|point| point.y) })
}

/// Returns the record keys of all possible tables of `municipality`, with numbers only for `town_ids`.
fn list_table_keys(municipality: Municipality, town_ids: &[&str]) -> Vec<String> {
    let mut keys = Vec::new();
    for kind in AbrTableKind::ALL {
        let town_ids = if matches!(kind, AbrTableKind::Numbers(_)) { town_ids } else { &[NO_TOWN] };
        for has_positions in [false, true] {
            for &town_id in town_ids {
                let id =
                    AbrTableId { city: municipality, kind, town: town_id.into(), has_positions };
                let sources = Source::filter(Source::has_address_tables);
                keys.extend(sources.map(|source| Record::new(source, &id).key));
            }
        }
    }
    keys
}
