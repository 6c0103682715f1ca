//! The commands that inspect and maintain a store.

pub mod hold;
pub mod job;
pub mod layer;
pub mod review;
pub mod status;
pub mod watch;
