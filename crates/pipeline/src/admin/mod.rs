//! The operations of the commands that inspect and maintain a store.

pub mod audit;
pub mod holds;
pub mod inventory;
pub mod releases;
pub mod review;
pub mod status;
pub mod synthetic;

pub use crate::db::recipes::{load_stored_recipes, resolve_retired_overrides};
