//! Finds the admitted units that an earlier version of their source's parser has parsed, and recovers
//! what is needed to parse their stored files again.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tochi_geo::MeshCode;
use tochi_model::{Citation, Edition, Source, UnitId};
use tochi_store::Tx;

use super::coverage::FileScope;
use crate::db;
use crate::db::coverage::Extent;
use crate::db::retrievals::{ScopedRetrieval, UnitParserVersion};

/// An admitted unit with a file that the current parser has not parsed.
pub struct OutdatedUnit {
    pub id: UnitId,
    pub source: Source,
    /// The number of the unit's files.
    pub file_count: usize,
}

/// The URL, the edition and the SHA-256 of the main payload of a file.
type FileKey = (String, Edition, Option<String>);

fn to_file_key(citation: Citation) -> FileKey {
    let main_hash = citation.payloads.into_iter().next().map(|payload| payload.sha256);
    (citation.url, citation.edition, main_hash)
}

fn to_citation(retrieval: ScopedRetrieval) -> Citation {
    let ScopedRetrieval { url, edition, retrieved_at, payloads, .. } = retrieval;
    Citation { url, edition, retrieved_at, payloads: payloads.0 }
}

/// Returns the outdated units, ordered by ID. `get_parser_version` returns the current version of a
/// source's parser. A unit whose files have all been ingested again since is not outdated.
pub fn list_outdated_units(
    tx: &dyn Tx,
    get_parser_version: fn(Source) -> u32,
) -> Result<Vec<OutdatedUnit>> {
    let mut current_files = BTreeMap::<Source, BTreeSet<FileKey>>::new();
    let mut outdated_units = Vec::new();
    for UnitParserVersion { unit, source, parser_version } in
        db::retrievals::list_unit_parser_versions(tx)?
    {
        let current_version = i64::from(get_parser_version(source));
        if parser_version >= current_version {
            continue;
        }
        let current_files = match current_files.entry(source) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(vacant) => {
                let citations =
                    db::retrievals::list_admitted_citations(tx, source, current_version)?;
                vacant.insert(citations.into_iter().map(to_file_key).collect())
            }
        };
        let retrievals = db::retrievals::list_scoped_retrievals(tx, unit)?;
        let file_count = retrievals.len();
        let mut keys = retrievals.into_iter().map(to_citation).map(to_file_key);
        if !keys.all(|key| current_files.contains(&key)) {
            outdated_units.push(OutdatedUnit { id: unit, source, file_count });
        }
    }
    Ok(outdated_units)
}

/// Returns the original citation of each file of `unit`, with a scope that gives it the same coverage.
pub fn load_unit_files(tx: &dyn Tx, unit: UnitId) -> Result<Vec<(Citation, FileScope)>> {
    let retrievals = db::retrievals::list_scoped_retrievals(tx, unit)?;
    let files = retrievals.into_iter().map(|retrieval| {
        let mesh = retrieval.mesh_key.map(MeshCode::from_key).transpose()?;
        let scope = recover_scope(mesh, &db::coverage::list_extents(tx, retrieval.id)?);
        Ok((to_citation(retrieval), scope))
    });
    files.collect()
}

/// Returns the scope of a file that is named after `mesh`, and is complete for `extents`. Several
/// municipalities or boxes came from the file's records, and will again.
fn recover_scope(mesh: Option<MeshCode>, extents: &[Extent]) -> FileScope {
    let municipalities = extents.iter().flat_map(|extent| &extent.municipalities);
    let boxes = extents.iter().flat_map(|extent| &extent.boxes);
    FileScope {
        mesh,
        municipality: find_only_value(municipalities),
        bounds: find_only_value(boxes).filter(|_| mesh.is_none()),
        is_complete: !extents.is_empty(),
    }
}

/// Returns the value that all `values` equal, if there is one.
fn find_only_value<'a, T: Copy + PartialEq + 'a>(
    mut values: impl Iterator<Item = &'a T>,
) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(*first)
}

#[cfg(test)]
mod tests {
    use tochi_geo::Bounds;

    use super::*;

    fn make_extent(boxes: &[Bounds], municipalities: &[&str]) -> Extent {
        let municipalities = municipalities.iter().map(|code| code.parse().unwrap()).collect();
        Extent { boxes: boxes.into(), municipalities, ..Extent::default() }
    }

    #[test]
    fn one_box_and_one_municipality_become_the_scope() {
        let extents = [(); 2].map(|()| make_extent(&[Bounds::JAPAN], &["10207"]));
        let scope = recover_scope(None, &extents);
        assert_eq!(scope.bounds, Some(Bounds::JAPAN));
        assert_eq!(scope.municipality, "10207".parse().ok());
        assert!(scope.is_complete);
    }

    #[test]
    fn several_boxes_and_municipalities_are_left_to_the_records() {
        let extent = make_extent(&[Bounds::JAPAN, Bounds::EMPTY], &["10205", "10207"]);
        let scope = recover_scope(None, &[extent]);
        assert_eq!((scope.bounds, scope.municipality), (None, None));
    }

    #[test]
    fn a_file_without_coverage_is_not_complete() {
        assert!(!recover_scope("53393599".parse().ok(), &[]).is_complete);
    }
}
