//! Computes the buildings of a mesh (a 1 km grid square) from the source records in and around it.
//!
//! Consolidation only reads, and its result depends on nothing but those records and manual decisions.

pub(crate) mod attributes;
mod candidate;
pub mod exclude_sources;
mod mesh;
mod timeline;

pub use self::candidate::BuildingCandidate;
pub use self::mesh::consolidate_meshes;
