//! The body of a parse job: which document to parse, and where its result goes.

use serde::{Deserialize, Serialize};
use tochi_model::{Citation, RunId, Source, UnitId};
use tochi_query::layers::FileList;
use tochi_registry::observations::coverage::FileScope;
use tochi_sources::{DataSource, get_registry_source};
use tochi_store::sha256;

/// The arguments for parsing one stored document: a file, a ZIP member, or the parts of a Shapefile.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ParseJob {
    pub run: RunId,
    pub unit: UnitId,
    pub target: ParseTarget,
    /// The name of the document's main file. If the payload is a ZIP, it selects the member.
    pub location: String,
    /// The document's URL, edition and payloads.
    pub citation: Citation,
}

/// The destination of a parsed document.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ParseTarget {
    /// Records of the building registry.
    Registry {
        source: Source,
        /// The cache key of the parser's output.
        reading_key: String,
        /// The extent that the file describes, and whether it has every record in that extent.
        scope: FileScope,
    },
    /// Partitions of a layer.
    Layer {
        recipe_hash: String,
        /// The restrictive terms that the publisher states for this file.
        restriction: Option<String>,
        /// All files that are needed to cover this file's region, if they are known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        required_files: Option<FileList>,
    },
}

/// What is known about a file before it is parsed. See [`ParseTarget`] for the fields.
pub(crate) struct FileMetadata {
    pub scope: FileScope,
    pub restriction: Option<String>,
    pub required_files: Option<FileList>,
}

impl ParseTarget {
    /// Creates the target of the document `location` of `source`.
    pub(crate) fn new(
        source: &DataSource,
        location: &str,
        citation: &Citation,
        metadata: FileMetadata,
    ) -> Self {
        let FileMetadata { scope, restriction, required_files } = metadata;
        match source {
            &DataSource::Registry(source) => {
                let reading_key = build_reading_key(source, location, citation);
                Self::Registry { source, reading_key, scope }
            }
            DataSource::Layer(recipe) => {
                Self::Layer { recipe_hash: recipe.hash().to_owned(), restriction, required_files }
            }
        }
    }
}

/// Hashes everything that the parser's output depends on. Keys are stored, so the text is fixed.
pub(super) fn build_reading_key(source: Source, location: &str, citation: &Citation) -> String {
    let registry_source = get_registry_source(source);
    let version = registry_source.reader_version();
    let hashes = citation.list_hashes().join(" ");
    let zip_member = citation
        .payloads
        .first()
        .and_then(|payload| location.strip_prefix(&payload.name))
        .unwrap_or_default();
    // The bounding box, if the job parses only a part of an extract.
    let window = citation.parse_window().map_or_default(Citation::format_window_fragment);
    let file_name = if registry_source.has_file_name_in_cache_key() { location } else { "" };
    let encoding = citation.encoding().map_or_default(|name| format!(" encoding={name}"));
    let source = source.name();
    sha256(format!("{source} {version} {hashes} {zip_member}{window}{file_name}{encoding}"))
}
