//! Matches the rows of registers (building lists without coordinates) to buildings by name and town.
//!
//! Consolidation sees one 1 km mesh at a time, so it cannot tell whether a name is unique in its town.
//! Rows are therefore matched against the published buildings, and the meshes whose matches change are
//! consolidated again. Values that came from a register are ignored, so that a match never confirms itself.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_address::{AddressKey, build_name_key};
use tochi_geo::MeshCode;
use tochi_model::{Building, Field, RecordId, RecordKind, Value};
use tochi_query::geocode::search;
use tochi_store::Tx;

use crate::db;
use crate::db::registers::{MatchRow, NewMatchRow};
pub use crate::db::registers::{MatchStatus, RowMatch};
use crate::db::spatial_index::CellKey;
use crate::observations::history::{History, Period, load_histories};
use crate::observations::index_keys::get_key_prefix;
use crate::observations::spatial_index::{IndexEntry, ObservationReader};

/// A [`RowMatch`], with the mesh of its building if it is matched.
#[derive(PartialEq)]
struct LocatedMatch {
    mesh_key: Option<i64>,
    result: RowMatch,
}

/// The results for all current register rows.
pub struct RowMatches(BTreeMap<RecordId, LocatedMatch>);

/// Returns the live register rows and photos whose entries satisfy `is_selected`.
pub(crate) fn load_live_rows(
    reader: &mut ObservationReader<'_>,
    is_selected: impl Fn(&IndexEntry) -> bool,
) -> Result<Vec<History>> {
    let mut entries = reader.load_cell(CellKey::NonSpatial, RecordKind::NonSpatial)?.to_vec();
    entries.retain(is_selected);
    let mut rows = load_histories(reader, entries, RecordKind::NonSpatial)?;
    rows.retain(History::is_live);
    Ok(rows)
}

/// A published building that has the same name as a row.
struct NameCandidate {
    mesh_key: i64,
    /// The key of the record that gives the building's footprint.
    anchor_key: String,
    /// The municipality followed by the machi-aza, with and without the county.
    towns: Vec<AddressKey>,
    /// The addresses that have numbers.
    addresses: Vec<AddressKey>,
}

impl NameCandidate {
    /// Loads the active buildings whose normalized name is `name_key`.
    fn load_all(tx: &dyn Tx, name_key: &str) -> Result<Vec<Self>> {
        let pages = db::pages::list_active_buildings(tx, &search::find_by_name_key(tx, name_key)?)?;
        let candidates = pages.into_iter().filter_map(|page| {
            Self::from_building(page.mesh_key, &page.body.0.into_latest(), name_key)
        });
        Ok(candidates.collect())
    }

    /// Returns `None` unless a source other than a register gives `building` the name `name_key`.
    fn from_building(mesh_key: i64, building: &Building, name_key: &str) -> Option<Self> {
        if !iterate_stated_texts(building, Field::Name).any(|name| build_name_key(name) == name_key)
        {
            return None;
        }
        let [city, town] = [Field::Municipality, Field::MachiAza]
            .map(|field| building.get_value(field).and_then(Value::as_text));
        let city_spellings = city.into_iter().chain(city.and_then(strip_county));
        Some(Self {
            mesh_key,
            anchor_key: building.records.first()?.key.clone(),
            towns: city_spellings
                .filter_map(|city| Some(AddressKey::from_address(&[city, town?].concat())))
                .collect(),
            addresses: iterate_stated_texts(building, Field::Address)
                .map(AddressKey::from_address)
                .filter(|address| !address.numbers.is_empty())
                .collect(),
        })
    }

    /// Returns whether `address` is in the building's town. The numbers below the town are ignored,
    /// because a row may give a lot number where the building has a house number.
    fn is_in_town_of(&self, address: &AddressKey) -> bool {
        self.towns.iter().any(|town| {
            address.locality.ends_with(&town.locality) && address.numbers.starts_with(&town.numbers)
        })
    }

    fn has_address(&self, address: &AddressKey) -> bool {
        self.addresses
            .iter()
            .any(|known| known.numbers == address.numbers && known.is_compatible_with(address))
    }
}

/// Returns the values of `field` that are neither estimates nor from a register.
fn iterate_stated_texts(building: &Building, field: Field) -> impl Iterator<Item = &str> {
    building
        .claims
        .iter()
        .filter(move |claim| claim.field == field && !claim.method.is_estimate())
        .filter(|claim| {
            building.records[claim.record_index]
                .source()
                .is_some_and(|source| !source.is_register())
        })
        .filter_map(|claim| claim.value.as_text())
}

/// Returns the name of a municipality without its county (郡), or `None` if it has no county.
fn strip_county(name: &str) -> Option<&str> {
    let (county, municipality) = name.split_once('郡')?;
    (!county.is_empty()).then_some(municipality)
}

impl RowMatches {
    /// Matches all current register rows against the published buildings. Writes nothing.
    pub fn compute(tx: &dyn Tx) -> Result<Self> {
        let rows = load_live_rows(&mut ObservationReader::new(tx), |entry| {
            entry.rank.source.is_register()
        })?;
        let mut candidates_by_name = BTreeMap::new();
        let mut matches = BTreeMap::new();
        for row in &rows {
            let name = row.latest().record.get_text(Field::MatchName).unwrap_or_default();
            let candidates = match candidates_by_name.entry(build_name_key(name)) {
                Entry::Occupied(cached) => cached.into_mut(),
                Entry::Vacant(vacant) => {
                    let candidates = NameCandidate::load_all(tx, vacant.key())?;
                    vacant.insert(candidates)
                }
            };
            matches.insert(row.record_id, match_row(row.latest(), name, candidates));
        }
        mark_contested(matches.values_mut());
        Ok(Self(matches))
    }

    /// Replaces the stored results, and returns the meshes whose buildings gain, lose or change a row.
    pub fn save(&self, tx: &dyn Tx) -> Result<BTreeSet<MeshCode>> {
        let mut stored = BTreeMap::new();
        for MatchRow { record_id, mesh_key, result } in db::registers::list_all(tx)? {
            stored.insert(record_id, LocatedMatch { mesh_key, result: result.0 });
        }
        let mut changed_mesh_keys = Vec::new();
        let mut removed = Vec::new();
        for (&record_id, old) in &stored {
            if self.0.get(&record_id) != Some(old) {
                changed_mesh_keys.extend(old.mesh_key);
                removed.push(record_id);
            }
        }
        let mut added = Vec::new();
        for (&record_id, new) in &self.0 {
            if stored.get(&record_id) != Some(new) {
                changed_mesh_keys.extend(new.mesh_key);
                added.push(NewMatchRow { record_id, mesh_key: new.mesh_key, result: &new.result });
            }
        }
        db::registers::replace_rows(tx, &removed, &added)?;
        changed_mesh_keys.into_iter().map(|key| Ok(MeshCode::from_key(key)?)).collect()
    }
}

/// Matches `row` among the `candidates` that have its `name`. They must be in the row's town, and
/// those with its exact address are preferred.
fn match_row(row: &Period, name: &str, candidates: &[NameCandidate]) -> LocatedMatch {
    let address = row.record.get_text(Field::MatchAddress);
    let address_key = AddressKey::from_address(address.unwrap_or_default());
    let mut buildings: Vec<_> =
        candidates.iter().filter(|building| building.is_in_town_of(&address_key)).collect();
    if buildings.iter().any(|building| building.has_address(&address_key)) {
        buildings.retain(|building| building.has_address(&address_key));
    }
    let (mesh_key, status) = match buildings[..] {
        [] => (None, MatchStatus::Unmatched),
        [only] => (Some(only.mesh_key), MatchStatus::Matched),
        _ => (None, MatchStatus::Ambiguous),
    };
    let mut anchor_keys: Vec<_> =
        buildings.iter().map(|building| building.anchor_key.clone()).collect();
    anchor_keys.sort();
    let result = RowMatch {
        record: row.record.key.clone(),
        name: name.into(),
        address: address.map(Into::into),
        status,
        candidates: anchor_keys,
        citation_ref: row.citation_ref(),
    };
    LocatedMatch { mesh_key, result }
}

/// Revokes the matches in which several rows with one key prefix, such as those of one company, have the
/// same building.
fn mark_contested<'a>(matches: impl Iterator<Item = &'a mut LocatedMatch>) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in matches.filter(|row| row.mesh_key.is_some()) {
        let key = (get_key_prefix(&row.result.record).to_owned(), row.result.candidates.clone());
        groups.entry(key).or_default().push(row);
    }
    for row in groups.into_values().filter(|group| group.len() > 1).flatten() {
        row.mesh_key = None;
        row.result.status = MatchStatus::Contested;
    }
}

/// Returns the stored results of the rows that have no building, ordered by name.
pub fn list_unmatched_rows(tx: &dyn Tx) -> Result<Vec<RowMatch>> {
    let mut results: Vec<_> =
        db::registers::list_unmatched(tx)?.into_iter().map(|row| row.result.0).collect();
    results.sort_by(|a, b| (&a.name, &a.record).cmp(&(&b.name, &b.record)));
    Ok(results)
}

/// The live register rows that are matched to the buildings of one mesh, each with its anchor's key.
pub(crate) struct MatchedRows(Vec<(String, History)>);

impl MatchedRows {
    pub fn load(reader: &mut ObservationReader<'_>, mesh: MeshCode) -> Result<Self> {
        let mut anchor_keys = BTreeMap::new();
        for row in db::registers::list_in_mesh(reader.tx, mesh)? {
            // A matched row has exactly one candidate.
            anchor_keys.insert(row.record_id, row.result.candidates.concat());
        }
        if anchor_keys.is_empty() {
            return Ok(Self(Vec::new()));
        }
        let rows = load_live_rows(reader, |entry| anchor_keys.contains_key(&entry.record_id))?;
        let rows =
            rows.into_iter().filter_map(|row| Some((anchor_keys.remove(&row.record_id)?, row)));
        Ok(Self(rows.collect()))
    }

    /// Returns the rows of the building with these `members`, if a member still has the row's name.
    ///
    /// A row with no published field is omitted, because citing it would reveal that the operator
    /// lists the building.
    pub fn select_for(&self, members: &[&Period]) -> Vec<&Period> {
        let get_name_key =
            |period: &Period, field| period.record.get_text(field).map(build_name_key);
        self.0
            .iter()
            .filter(|(anchor_key, _)| members.iter().any(|member| member.record.key == *anchor_key))
            .map(|(_, row)| row.latest())
            .filter(|row| {
                let row_name = get_name_key(row, Field::MatchName);
                members.iter().any(|member| get_name_key(member, Field::Name) == row_name)
            })
            .filter(|row| row.record.facts.iter().any(|fact| fact.field.is_published()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use tochi_model::CitationRef;

    use super::*;

    fn make_match(record: &str, anchor_key: &str) -> LocatedMatch {
        let result = RowMatch {
            record: record.into(),
            name: String::new(),
            address: None,
            status: MatchStatus::Matched,
            candidates: vec![anchor_key.into()],
            citation_ref: CitationRef::default(),
        };
        LocatedMatch { mesh_key: Some(53_393_599), result }
    }

    #[test]
    fn only_rows_with_one_key_prefix_contest_a_building() {
        use MatchStatus::{Contested, Matched};
        let mut matches = [
            make_match("jreit:a/1", "osm:way/1"),
            make_match("jreit:a/2", "osm:way/1"),
            make_match("jreit:a/3", "osm:way/2"),
            make_match("jreit:b/1", "osm:way/1"),
        ];
        mark_contested(matches.iter_mut());
        assert_eq!(matches.map(|row| row.result.status), [Contested, Contested, Matched, Matched]);
    }

    #[test]
    fn a_city_name_that_starts_with_the_county_character_has_no_county() {
        assert_eq!(strip_county("邑楽郡板倉町"), Some("板倉町"));
        assert_eq!(strip_county("郡山市"), None);
    }
}
