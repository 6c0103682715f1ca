//! Reads `citations`, which has a row for each file retrieval that a published value came from.

use anyhow::Result;
use tochi_model::{Edition, Instant, Payload, RetrievalId};
use tochi_store::{Json, Param, Tx, define_row};

define_row! {
    pub struct CitationRow {
        pub retrieval_id: RetrievalId = "id",
        pub url: String = "url",
        pub edition: Edition = "edition",
        pub retrieved_at: Instant = "retrieved_at",
        pub payloads: Json<Vec<Payload>> = "payloads",
    }
}

/// Returns the citations of `retrieval_ids`, in any order. An unpublished retrieval has none.
pub fn load_citations(
    tx: &dyn Tx,
    retrieval_ids: impl IntoIterator<Item = RetrievalId>,
) -> Result<Vec<CitationRow>> {
    let raw_ids = tochi_store::to_raw_ids(retrieval_ids);
    tx.select_all("FROM citations WHERE id = ANY(?1)", &[Param::Ints(&raw_ids)])
}

/// Returns the name of each source that has a citation.
pub fn list_source_names(tx: &dyn Tx) -> Result<Vec<String>> {
    tx.query_values("SELECT DISTINCT source FROM citations", &[])
}
