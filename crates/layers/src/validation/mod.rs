//! Checks newly ingested [partitions](crate::partition) against those that the layer already has. This
//! module performs no I/O.

mod baseline;
mod layout;
mod loss;
mod unused;

pub use baseline::LayerBaseline;
pub(crate) use layout::check_uniform_layout;
pub use loss::{LossThreshold, check_partition_loss};
pub use unused::describe_unused_partitions;
