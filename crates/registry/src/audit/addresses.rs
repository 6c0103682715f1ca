//! Checks the municipality, town and address [`Claim`]s of a published building against the Address Base
//! Registry (ABR) tables that they cite.

use std::ptr;

use rustc_hash::FxHashMap;
use tochi_address::abr_table::{AbrTable, AbrTableId, AbrTableKind};
use tochi_address::{NumberIndex, NumberKind, Town};
use tochi_geo::Shape;
use tochi_model::{Claim, Field, Record};

use crate::enrichment::abr_tables::get_abr_table;
use crate::enrichment::addresses::{
    classify_point, make_address_value, make_municipality_value, make_town_value,
};

/// The length of the municipality code with which a machi-aza code starts.
const MUNICIPALITY_CODE_LENGTH: usize = 5;

/// Checks claims that cite ABR tables, and parses each table once for all pages.
///
/// The caches are keyed by the memory address of a record, so the checker must not outlive the records.
#[derive(Default)]
pub struct AbrChecker {
    /// For each table of towns, its towns by ID.
    towns: FxHashMap<*const Record, FxHashMap<String, Town>>,
    /// For each pair of a table of house or lot numbers and a table of positions, their join.
    numbers: FxHashMap<[*const Record; 2], NumberIndex>,
}

impl AbrChecker {
    /// Returns whether the table `table_id`, which `claim` cites, has the claimed municipality, town or
    /// address. An address must also have its point in or near `footprint`. `records` are all records
    /// that the building cites.
    pub fn supports_claim(
        &mut self,
        claim: &Claim,
        table_id: &AbrTableId,
        records: &[&Record],
        footprint: Option<&Shape>,
    ) -> bool {
        let table = records[claim.record_index];
        match (claim.field, table_id.kind) {
            (Field::Municipality, _) => {
                let city = get_abr_table(table).parse_city(table_id.city, AbrTable::default());
                make_municipality_value(&city) == claim.value
            }
            (Field::MachiAza, kind) => {
                let town_id =
                    claim.value.code().and_then(|code| code.get(MUNICIPALITY_CODE_LENGTH..));
                let town = town_id.and_then(|town_id| self.find_town(kind, table, town_id));
                town.is_some_and(|town| make_town_value(table_id.city, &town) == claim.value)
            }
            (Field::Address, AbrTableKind::Numbers(kind)) => footprint.is_some_and(|footprint| {
                self.supports_address(claim, table_id, kind, records, footprint)
            }),
            _ => false,
        }
    }

    /// Returns whether the claimed number has a point that the claim's method assigns to `footprint`.
    fn supports_address(
        &mut self,
        claim: &Claim,
        table_id: &AbrTableId,
        kind: NumberKind,
        records: &[&Record],
        footprint: &Shape,
    ) -> bool {
        let (position_tables, name_tables): (Vec<_>, Vec<_>) = records
            .iter()
            .filter_map(|&record| Some((record.abr_table_id()?, record)))
            .filter(|(id, _)| id.city == table_id.city)
            .partition(|(id, _)| id.has_positions);
        let claimed_numbers = self.extract_numbers(claim, table_id, &name_tables);
        position_tables
            .iter()
            .filter(|(id, _)| id.kind == table_id.kind && id.town == table_id.town)
            .any(|&(_, position_table)| {
                let numbers = self.get_numbers(records[claim.record_index], position_table);
                let mut points = claimed_numbers.iter().filter_map(|number| numbers.get(number)?);
                points.any(|point| classify_point(kind, point, footprint) == Some(claim.method))
            })
    }

    /// Returns the number part of the claimed address: the text after the prefecture, municipality and
    /// town. There is one result for each spelling of these names in `name_tables` that matches.
    fn extract_numbers<'c>(
        &mut self,
        claim: &'c Claim,
        table_id: &AbrTableId,
        name_tables: &[(AbrTableId, &Record)],
    ) -> Vec<&'c str> {
        let cities: Vec<_> = name_tables
            .iter()
            .map(|(_, table)| get_abr_table(table).parse_city(table_id.city, AbrTable::default()))
            .collect();
        let mut numbers = Vec::new();
        for (id, table) in name_tables {
            let Some(town) = self.find_town(id.kind, table, &table_id.town) else { continue };
            numbers.extend(cities.iter().filter_map(|city| {
                let prefix = make_address_value(city, &town, "");
                claim.value.as_text()?.strip_prefix(prefix.as_text()?)
            }));
        }
        numbers
    }

    /// Returns the town `town_id` from the rows of a table of towns, or from the header of another kind.
    fn find_town(&mut self, kind: AbrTableKind, table: &Record, town_id: &str) -> Option<Town> {
        if kind != AbrTableKind::Town {
            return Some(get_abr_table(table).parse_header_town(town_id));
        }
        let towns = self.towns.entry(ptr::from_ref(table)).or_insert_with(|| {
            // The order is reversed so that the first of several rows with one ID is kept.
            let towns = get_abr_table(table).parse_towns(AbrTable::default()).into_iter().rev();
            towns.map(|town| (town.id.clone(), town)).collect()
        });
        towns.get(town_id).cloned()
    }

    fn get_numbers(&mut self, number_table: &Record, position_table: &Record) -> &NumberIndex {
        self.numbers.entry([number_table, position_table].map(ptr::from_ref)).or_insert_with(|| {
            get_abr_table(number_table).parse_numbers(get_abr_table(position_table))
        })
    }
}
