//! Runs the stages of tochi as queued jobs: download, parse, validate, consolidate, publish, release.
//!
//! Each job enqueues the next stage in the transaction that saves its own result. A killed run
//! therefore loses nothing, and any worker can finish it.
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | payload | The raw bytes of an input file, stored under their SHA-256 |
//! | document | One parser input: a file, a ZIP member, or the parts of a Shapefile |
//! | window | One bounding box of a large extract, which is parsed and cited separately |
//! | unit | A group of input files that is admitted (accepted for publication) or rejected as a whole |
//! | run | Units of one command that are validated and admitted together. A follow-up run has those that its parent does not wait for |
//! | hold | A failed check that quarantines a unit until an operator resolves it |
//! | refusal | A change that `--scope` or `--protect` forbids. It blocks the whole run |
//! | baseline | The store with the published data, which new data is compared with |
//! | edition | The publisher's date of a file, or a dated version of a layer, such as `landuse@2021` |
//! | mesh | A JIS X 0410 grid square |
//! | page | The stored document with the published values of one building |
//! | register | A list of buildings without coordinates, whose rows are matched by name |
//! | filing | A securities report that is ingested as a register |
//! | recipe | The TOML configuration that imports a dataset as a layer |
//! | partition | The features of a layer for one area, stored as one object |
//! | release | An immutable set of partitions with its tile archive. It is live, staged or retained |
//! | watch | A stored description of gathered data, which is checked for updates |
//! | notice | An update or an alert from such a check. The command line calls it a finding |
//!
//! # Modules
//!
//! A module imports only those before it in this table.
//!
//! | Module | Purpose |
//! |---|---|
//! | `progress` | Progress reporting and phase timers |
//! | [`job`] | The job types and their scheduling properties |
//! | `db` | The SQL of this crate's tables |
//! | `context` | [`Context`], the dependencies of handlers and commands |
//! | `payloads` | Storing and reopening input files |
//! | `schedule` | Enqueueing units and follow-up jobs, and dead letters |
//! | `validation` | The checks that decide whether a unit is admitted |
//! | `jobs` | The job handlers |
//! | `worker` | [`Worker`], which claims and executes jobs |
//! | [`report`] | Reports on runs, units and jobs |
//! | `notices` | Watched datasets and webhook messages |
//! | [`run`] | Ingest, gather, recheck, reparse and dry runs |
//! | [`watch`] | Checking publishers for updates, and approving them |
//! | [`admin`] | The operator's other commands |

pub mod admin;
mod context;
mod db;
pub mod job;
mod jobs;
mod notices;
mod payloads;
mod progress;
pub mod report;
pub mod run;
mod schedule;
mod validation;
pub mod watch;
mod worker;

pub use admin::synthetic::mark_synthetic;
pub use context::Context;
pub use db::runs::RunOptions;
pub use progress::{Progress, ProgressCounter, Stage};
pub use run::{DryRun, GatherRequest, Ingest, IngestOptions, Run, drain_queue};
pub use schedule::dead_letters;
pub use tochi_registry::consolidation::exclude_sources;
pub use worker::{Metrics, Worker};
