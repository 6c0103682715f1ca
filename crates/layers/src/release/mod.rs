//! Plans a release (a built version of a layer), builds its tile archive, and audits the result.

pub mod audit;
pub mod build;
mod build_cache;
mod draw;
pub(crate) mod plan;
pub mod planner;
pub mod remote_audit;
mod sales_summary;
