//! Checks the publishers for updates, and ingests those that the operator approves.
//!
//! `tochi gather` saves a watch, which describes the requested data, for everything that it requests.
//! [`check_for_updates`] compares the watches with the publishers' metadata, and stores each difference as
//! a [`Notice`]. Nothing is ingested before [`approve_notices`].

mod check;
mod checker;
mod code_lists;
mod decisions;
mod state;
mod update;

pub use self::check::{CheckReport, check_for_updates, run_scheduled_check};
pub use self::decisions::{approve_notices, reject_notices};
pub use crate::db::notices::{Notice, NoticeState, list_all_notices, list_unresolved_notices};
pub use crate::notices::complete_approvals;
