//! Decides which jobs to enqueue: for new units (groups of input files), after another job, and after a
//! failure.
//!
//! Every function runs in its caller's transaction, so a job's result and its follow-up jobs commit
//! together.

pub(crate) mod change_detection;
pub mod dead_letters;
mod follow_up;
mod units;

pub(crate) use self::follow_up::{
    enqueue_admission_if_complete, enqueue_consolidations, enqueue_served_audit,
    enqueue_tile_build_if_idle,
};
pub(crate) use self::units::{
    build_extent, enqueue_batches, enqueue_downloads, enqueue_follow_up_batches, enqueue_parse_job,
    enqueue_parse_jobs, list_admitted_filings, list_queued_download_sources, open_unit,
    withdraw_filings,
};
