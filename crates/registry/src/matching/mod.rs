//! Decides which records describe one building.
//!
//! [`cluster_outlines`] is a pure function of the outlines (building polygons) and of manual decisions.
//! The outlines of the source with the highest footprint precedence are *primary*, and all others are
//! *secondary*. The module `mesh_context` loads its input for one mesh (a 1 km grid square), and `lineage`
//! adds the records that their source has withdrawn to its result.

mod assembly;
mod clustering;
mod constraints;
pub(crate) mod decisions;
mod grid;
mod key_reuse;
mod lineage;
pub(crate) mod mesh_context;
mod offset;
mod outline;
mod pairs;
pub mod review;

pub use self::clustering::{Clustering, cluster_outlines};
pub use self::constraints::Constraint;
pub use self::grid::GridIndex;
pub(crate) use self::offset::OFFSET_INFLUENCE_M;
pub use self::offset::OffsetField;
pub use self::outline::{Cluster, Link, Outline, ReviewCandidate};
pub use crate::db::review::ReviewKind;
