//! Layers that are derived from the building registry, instead of imported from a dataset.

pub mod buildings;
