//! The public form of a layer file's citation.

use serde::{Deserialize, Serialize};
use tochi_model::{Citation, Edition, Instant};
use utoipa::ToSchema;

/// A publisher's file that features came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SourceFile {
    pub name: String,
    #[serde(deserialize_with = "tochi_model::deserialize_published_url")]
    pub url: String,
    pub edition: Option<Edition>,
    pub retrieved_at: Instant,
    /// The SHA-256 of the file.
    pub payload: String,
}

impl From<&Citation> for SourceFile {
    fn from(citation: &Citation) -> Self {
        Self {
            name: citation.location().rsplit('/').next().unwrap_or_default().into(),
            url: citation.get_published_url().to_string(),
            edition: Some(citation.edition.clone()).filter(Edition::is_dated),
            retrieved_at: citation.retrieved_at,
            payload: citation.payloads.first().map_or_default(|payload| payload.sha256.clone()),
        }
    }
}
