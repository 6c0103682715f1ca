//! Finds buildings and positions from text: address lookup, search, and locating one property.

pub mod gazetteer;
pub mod locate;
pub mod search;
mod subject;

pub use self::subject::{BuildingSummary, Subject};
