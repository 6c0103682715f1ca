//! The parts of update checking that runs depend on: saving watches (what to check), reporting on
//! approved updates, and the webhook. The checks and the approvals themselves start runs, so they are in
//! [`crate::watch`].

mod completion;
pub(crate) mod webhook;

pub use self::completion::complete_approvals;
pub(crate) use self::completion::save_approved_runs;
pub(crate) use crate::db::watches::{Watch, save_watch};
