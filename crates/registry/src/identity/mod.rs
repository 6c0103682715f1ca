//! Gives each building a stable number, and records the versions and photo lists that change.
//!
//! A building's ID follows one record, its *identity record*. A *candidate* is a newly computed building,
//! and its *members* are the records that describe it. A candidate takes over each stored building whose
//! identity record is one of its members. If there is none, it is a new building. If there are several,
//! the oldest survives, and the others redirect to it permanently. A record belongs to one candidate, so
//! two candidates never take over the same building.
//!
//! If an identity record comes to only overlap another building, its own building keeps its ID,
//! and redirects to the other one until the record is separate again.

mod commit;
pub mod numbering;
pub mod photos;

use serde::{Deserialize, Serialize};
use tochi_model::BuildingNumber;

pub use self::commit::commit_candidates;

/// A recorded change to a building, which is yet to be published.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BuildingChange {
    pub building: BuildingNumber,
    /// The time at which the new version, venue list or photo list was recorded, in microseconds.
    pub recorded_at: i64,
}
