//! The read side of tochi. Commands and the server query the registry and the layers through this
//! crate, which reads only published tables.
//!
//! A page is one published version of a building. A layer is a dataset of map features, and a release
//! is an immutable version of a layer, stored as files that are called partitions.
//!
//! Each module imports only those before it in this list:
//!
//! | Module | Purpose |
//! |---|---|
//! | `db` | All SQL, with one file for each group of tables |
//! | [`site`], [`change_counts`] | Settings of the data directory; statistics of a change |
//! | [`buildings`] | Pages, the change feed, and spatial queries of buildings |
//! | [`layers`] | Releases, their partitions, and spatial queries of features |
//! | [`coverage`] | What the registry and the layers have in an area |
//! | [`geocode`] | Address lookup, search, and locating a property |
//! | [`site_report`] | What all layers say about one location |
//! | [`render`] | Pages and reports as JSON views and as Markdown |
//! | [`batch_match`] | Matching each row of a spreadsheet |

pub mod batch_match;
pub mod buildings;
pub mod change_counts;
pub mod coverage;
mod db;
pub mod geocode;
pub mod layers;
pub mod render;
pub mod site;
pub mod site_report;

pub use buildings::features::EXPORT_COLUMNS;
