//! Requests that depend on a response: further pages, attachments, and downloads of other sources.

use std::collections::BTreeMap;

use crate::http::{DownloadBatch, DownloadSpec};

/// What a download job must do after one response.
#[derive(Default)]
pub struct FollowUp {
    /// A further page of the same query, to download in the same job.
    pub next_page: Option<DownloadSpec>,
    pub attachment: Attachment,
    /// Whether the earlier pages of this job may lack records, and so must withdraw nothing.
    pub are_earlier_pages_partial: bool,
}

/// A second file that is parsed together with a response.
#[derive(Default)]
pub enum Attachment {
    /// The response is a complete document.
    #[default]
    None,
    /// The job fails unless this download exists.
    Required(Box<DownloadSpec>),
    /// The response needs an attachment but names none, so it is skipped.
    Missing,
}

/// What one download job accumulates over its responses.
#[derive(Default)]
pub struct FollowUpState {
    /// The pagination cursor of the latest request, which must increase.
    pub(crate) cursor: String,
    /// Downloads that are validated and admitted separately from this job's files, by unit name.
    pub(crate) new_units: BTreeMap<String, DownloadSpec>,
}

impl FollowUpState {
    /// Returns the new units to enqueue in a follow-up run when the job completes.
    pub fn into_batches(self) -> Vec<DownloadBatch> {
        let units = self.new_units.into_iter();
        units.map(|(name, spec)| DownloadBatch { name, specs: vec![spec] }).collect()
    }
}
