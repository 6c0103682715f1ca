//! The result of an update check, before it is stored as a notice.

use tochi_model::HoldId;
use tochi_sources::{AddedCodes, SourceUpdate};

use crate::db::notices::NoticeState;
use crate::db::watches::Watch;

/// What a notice reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum NoticeKind {
    /// The publisher offers data that can be approved.
    Update,
    /// The publisher no longer has a file that was downloaded earlier.
    MissingFile,
    /// The check failed, so it is unknown whether anything has changed.
    CheckFailure,
}

impl NoticeKind {
    /// Returns the state in which a notice of this kind is inserted.
    pub fn initial_state(self) -> NoticeState {
        match self {
            Self::Update => NoticeState::Open,
            Self::MissingFile | Self::CheckFailure => NoticeState::Alert,
        }
    }
}

/// An update or an alert, with everything that its approval would apply.
pub(super) struct AvailableUpdate {
    /// The key and the summary of the notice, and the files to download.
    pub details: SourceUpdate,
    /// Set if this is an update of an official code list.
    pub code_list: Option<CodeListUpdate>,
}

/// What the approval of a revised code list applies.
pub(super) struct CodeListUpdate {
    pub added_codes: AddedCodes,
    /// The holds that the added codes may resolve.
    pub holds: Vec<HoldId>,
    /// The revised list.
    pub watch: Watch,
}

impl AvailableUpdate {
    /// Returns what the notice of this update reports.
    pub fn kind(&self) -> NoticeKind {
        match (self.details.is_alert, self.details.parts.is_empty()) {
            (false, _) => NoticeKind::Update,
            (true, false) => NoticeKind::MissingFile,
            (true, true) => NoticeKind::CheckFailure,
        }
    }
}

impl From<SourceUpdate> for AvailableUpdate {
    fn from(details: SourceUpdate) -> Self {
        Self { details, code_list: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alert_without_files_is_a_check_failure() {
        let get_kind = |details: SourceUpdate| AvailableUpdate::from(details).kind();
        let create_update = || SourceUpdate::new(vec!["file".into()], "summary".into());
        assert_eq!(get_kind(create_update()), NoticeKind::Update);
        assert_eq!(
            get_kind(SourceUpdate { is_alert: true, ..create_update() }),
            NoticeKind::MissingFile
        );
        assert_eq!(
            get_kind(SourceUpdate::alert("osm", &anyhow::anyhow!("timeout"))),
            NoticeKind::CheckFailure
        );
    }
}
