//! Operating a registry: validation checks, the job queue, dry runs, upgrades and the docs.

mod docs;
mod dry_runs;
pub mod queue;
mod upgrade;
mod validation;
