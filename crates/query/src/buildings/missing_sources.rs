//! Reports where a source's data is missing because a unit (one input of an ingest run) failed to load.

use anyhow::Result;
use serde::Serialize;
use tochi_geo::MeshCode;
use tochi_model::{Instant, Lang, Source};
use tochi_store::Tx;
use utoipa::ToSchema;

use crate::db;

/// A failed unit. Pages within its extent may lack its values, or have outdated ones.
#[derive(Debug, Serialize, ToSchema)]
pub struct MissingSource {
    pub source: Source,
    /// The name of the unit.
    pub unit: String,
    pub failed_at: Instant,
    /// The number of affected third-order meshes. It is omitted on the page of a building.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meshes: Option<u64>,
}

impl MissingSource {
    /// Returns the warning that an affected page shows.
    pub fn format_notice(&self, lang: Lang) -> String {
        let Self { unit, failed_at, .. } = self;
        let title = self.source.terms().title;
        lang.pick(
            format!("{title} is missing here: {unit} failed to load on {failed_at}, so its values may be absent or out of date."),
            format!("{title}の{unit}は{failed_at}に読み込めませんでした。値が欠けているか、古い可能性があります。"),
        )
    }
}

/// Returns the failed units that affect `mesh`, or all failed units for `None`.
pub fn list_missing_sources(tx: &dyn Tx, mesh: Option<MeshCode>) -> Result<Vec<MissingSource>> {
    let mesh_keys = mesh.map_or(0..=i64::MAX, |mesh| mesh.key()..=mesh.key());
    let rows = db::missing_sources::list_failed_units(tx, mesh_keys)?;
    Ok(rows
        .into_iter()
        .map(|row| MissingSource {
            source: row.source,
            unit: row.unit_name,
            failed_at: row.failed_at,
            meshes: mesh.is_none().then_some(row.mesh_count),
        })
        .collect())
}
