//! Helpers for the tests: sandboxes, database engines, a mock of the publishers and a PMTiles reader.

pub mod archive;
pub mod engine;
pub mod handler;
pub mod harness;
pub mod mirror;
pub mod network;
pub mod wikimedia;
