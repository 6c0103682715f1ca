//! The validation rules for the units (groups of input files) of registry sources, and for `--scope` and
//! `--protect`. These functions perform no I/O. A mesh is a JIS X 0410 grid square.

use std::collections::BTreeMap;

use tochi_geo::Municipality;
use tochi_layers::validation::LossThreshold;
use tochi_model::{AreaRestriction, Check, Citation, Diagnostic};
use tochi_query::change_counts::{ChangeCounts, RegionChangeCounts};
use tochi_registry::db::spatial_index::CellKey;
use tochi_registry::observations::change_preview::UnitChanges;
use tochi_sources::Violation;

/// Returns a violation if all `file_count` files of a unit were parsed and none had a usable row.
/// `stored_row_counts` has one item for each parsed file.
pub fn check_not_empty(stored_row_counts: &[u64], file_count: usize) -> Option<Violation> {
    let is_empty =
        stored_row_counts.len() >= file_count && stored_row_counts.iter().all(|&count| count == 0);
    let cause = "no row was read that could be used";
    is_empty.then(|| Violation::new(Check::Empty, cause, Diagnostic::default()))
}

/// Returns a violation if there are `colliding_keys`. Only one record is published for a key, so
/// the other buildings with that key would be lost.
pub fn check_unique_keys(colliding_keys: &[String]) -> Option<Violation> {
    let mut cases = Diagnostic::default();
    for key in colliding_keys {
        cases.add(key);
    }
    let cause = "different buildings in different files have the same ID, and only one of each would be published";
    (cases.count > 0).then(|| Violation::new(Check::Loss, cause, cases))
}

/// Returns a violation if the record count drops sharply, in the whole unit or in one mesh.
pub fn check_record_loss(changes: &UnitChanges) -> Option<Violation> {
    let total: ChangeCounts = changes.cells.values().sum();
    let (area, counts, threshold) =
        if LossThreshold::PER_UNIT.is_exceeded(total.before, total.after) {
            ("the covered area".to_owned(), &total, LossThreshold::PER_UNIT)
        } else {
            let (&cell, counts) = changes.cells.iter().find(|(_, counts)| {
                LossThreshold::PER_MESH.is_exceeded(counts.before, counts.after)
            })?;
            let area = match cell {
                CellKey::Mesh(mesh) => format!("mesh {mesh}"),
                CellKey::Municipality(_) | CellKey::NonSpatial => "one table".to_owned(),
            };
            (area, counts, LossThreshold::PER_MESH)
        };
    let cases = if changes.withdrawn.count > 0 {
        changes.withdrawn.clone()
    } else {
        Diagnostic { count: counts.removed, examples: Vec::from_iter(counts.example.clone()) }
    };
    let cause = format!(
        "{area} had {} records, and would have {} (limit: {threshold})",
        counts.before, counts.after
    );
    Some(Violation::new(Check::Loss, cause, cases))
}

/// Returns a violation if buildings lie far outside the mesh in their file's name.
pub fn check_within_bounds(changes: &UnitChanges) -> Option<Violation> {
    let cause = "buildings lie over 1 km outside the mesh that their file is named after";
    let cases = &changes.out_of_bounds;
    (cases.count > 0).then(|| Violation::new(Check::Area, cause, cases.clone()))
}

/// Returns a violation for each other file that loses records to the unit `unit_name`. It applies
/// to a unit that is complete only because of `--complete`.
pub fn check_withdrawals(unit_name: &str, changes: &UnitChanges) -> Vec<Violation> {
    let to_violation = |(url, records): (&String, &Diagnostic)| {
        let cause = format!(
            "with --complete, {unit_name} would withdraw records from {}; if it is a clipped extract, \
                         drop this hold and ingest it without --complete, or together with its neighbours",
            Citation::parse_local_url(url).unwrap_or(url)
        );
        Violation::new(Check::Loss, cause, records.clone())
    };
    changes.withdrawn_from_others.iter().map(to_violation).collect()
}

/// Returns whether a unit restores withdrawn records, and changes or removes no other record.
pub fn only_restores_records(changes: &UnitChanges) -> bool {
    let total: ChangeCounts = changes.cells.values().sum();
    changes.restored_count > 0 && total.changed + total.removed == 0
}

/// Returns a message for each prefecture or mesh where `changes` to `source_name` violate
/// `restriction`. `has_boundary` returns whether the boundary of an area is loaded.
pub fn list_refusals(
    restriction: &AreaRestriction,
    source_name: &str,
    changes: &RegionChangeCounts,
    has_boundary: impl Fn(Municipality) -> bool,
) -> Vec<String> {
    let mut forbidden = BTreeMap::<_, ChangeCounts>::new();
    for (&region, counts) in &changes.0 {
        if counts.difference_count() > 0
            && let Some(reason) = restriction.find_violation(region, &has_boundary)
        {
            forbidden.entry((region.to_prefecture_level(), reason)).or_default().merge(counts);
        }
    }
    let mut refusals = Vec::new();
    for ((region, reason), counts) in forbidden {
        refusals.push(format!(
            "{source_name} would change in {}, {reason}: {} (such as {})",
            region.label(),
            counts.difference_count(),
            counts.example.unwrap_or_default()
        ));
    }
    refusals
}

#[cfg(test)]
mod tests {
    use tochi_geo::{AreaList, MeshCode, Region};

    use super::*;

    /// Builds the changes of a unit from a mesh key and the counts before and after.
    fn build_changes(cells: &[(i64, u64, u64)]) -> UnitChanges {
        let cells = cells.iter().map(|&(mesh_key, before, after)| {
            let cell = CellKey::Mesh(MeshCode::from_key(mesh_key).unwrap());
            let removed = before.saturating_sub(after);
            (cell, ChangeCounts { before, after, removed, ..ChangeCounts::default() })
        });
        UnitChanges { cells: cells.collect(), ..UnitChanges::default() }
    }

    #[test]
    fn unit_is_empty_only_if_every_file_was_parsed_and_has_no_row() {
        assert!(check_not_empty(&[0, 0], 2).is_some());
        assert!(check_not_empty(&[0, 1], 2).is_none());
        assert!(check_not_empty(&[0], 2).is_none());
    }

    #[test]
    fn colliding_keys_are_counted() {
        assert!(check_unique_keys(&[]).is_none());
        assert_eq!(check_unique_keys(&["a".into(), "b".into()]).unwrap().cases.count, 2);
    }

    #[test]
    fn small_loss_passes() {
        assert!(check_record_loss(&build_changes(&[(53_394_611, 900, 850)])).is_none());
        assert!(check_record_loss(&build_changes(&[(53_394_611, 19, 0)])).is_none());
    }

    #[test]
    fn large_loss_in_the_whole_unit_is_a_violation() {
        let violation = check_record_loss(&build_changes(&[(53_394_611, 900, 400)])).unwrap();
        assert!(
            violation
                .cause
                .starts_with("the covered area had 900 records, and would have 400 (limit: 10%")
        );
        assert_eq!(violation.cases.count, 500);
    }

    #[test]
    fn large_loss_in_one_mesh_is_a_violation() {
        let changes = build_changes(&[(53_394_611, 200, 50), (53_394_612, 9000, 9000)]);
        let violation = check_record_loss(&changes).unwrap();
        assert!(
            violation
                .cause
                .starts_with("mesh 53394611 had 200 records, and would have 50 (limit: 50%")
        );
    }

    #[test]
    fn restoring_excludes_any_removal() {
        let restore =
            |after| UnitChanges { restored_count: 1, ..build_changes(&[(53_394_611, 5, after)]) };
        assert!(only_restores_records(&restore(6)));
        assert!(!only_restores_records(&restore(4)));
    }

    #[test]
    fn only_changes_in_a_protected_area_are_refused() {
        let [protected, other]: [Municipality; 2] =
            ["13101", "10207"].map(|code| code.parse().unwrap());
        let restriction =
            AreaRestriction { scope: None, protect: AreaList([protected].into_iter().collect()) };
        let count_refusals = |area, added| {
            let counts = ChangeCounts { added, ..ChangeCounts::default() };
            let changes = RegionChangeCounts([(Region::Code(area), counts)].into());
            list_refusals(&restriction, "osm", &changes, |_| true).len()
        };
        assert_eq!(count_refusals(protected, 1), 1);
        assert_eq!(count_refusals(protected, 0), 0);
        assert_eq!(count_refusals(other, 1), 0);
    }
}
