//! The tables `revisions` and `dirty_meshes`. A revision is a consolidation task, and its dirty meshes are
//! the 1 km grid squares whose buildings it must compute again.

use anyhow::Result;
use tochi_geo::MeshCode;
use tochi_model::{RevisionId, RunId};
use tochi_store::{Tx, params};

use super::query_meshes;

/// Creates a task for `meshes`, and reassigns them from any earlier task. `work_tile` names the group of
/// meshes, and is only displayed.
pub fn create_task(
    tx: &dyn Tx,
    run: RunId,
    work_tile: &str,
    meshes: &[MeshCode],
) -> Result<RevisionId> {
    let sql = "INSERT INTO revisions (run, work_tile) VALUES (?1, ?2) RETURNING id";
    let revision: RevisionId = tx.query_value(sql, &params![run, work_tile])?;
    tx.insert(
        "dirty_meshes (mesh, revision)",
        "ON CONFLICT (mesh) DO UPDATE SET revision = excluded.revision",
        meshes.iter().map(|mesh| params![mesh.key(), revision]),
    )?;
    Ok(revision)
}

/// Returns the name of the work tile of a task, if the task exists.
pub fn find_work_tile(tx: &dyn Tx, revision: RevisionId) -> Result<Option<String>> {
    tx.query_optional_value("SELECT work_tile FROM revisions WHERE id = ?1", &params![revision])
}

/// Returns the meshes that a task has to consolidate, ordered by key.
pub fn list_dirty_meshes(tx: &dyn Tx, revision: RevisionId) -> Result<Vec<MeshCode>> {
    let sql = "SELECT mesh FROM dirty_meshes WHERE revision = ?1 ORDER BY mesh";
    query_meshes(tx, sql, &params![revision])
}

/// Marks the meshes of a task as clean, and returns them.
///
/// A later task may have taken over some meshes since [`list_dirty_meshes`]. Those are not returned,
/// and the caller must discard its results for them.
pub fn finish_task(tx: &dyn Tx, revision: RevisionId) -> Result<Vec<MeshCode>> {
    let sql = "DELETE FROM dirty_meshes WHERE revision = ?1 RETURNING mesh";
    query_meshes(tx, sql, &params![revision])
}
