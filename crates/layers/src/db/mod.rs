//! The SQL of the tables that this crate owns.

pub mod partitions;
pub mod releases;
