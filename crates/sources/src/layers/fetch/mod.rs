//! Lists the files that each layer's publisher offers. [`DatasetCatalog`] and [`check_layer_updates`]
//! are the entry points, and each module that is named after a publisher implements its protocol.

pub(super) mod cadastre;
mod catalog;
pub(super) mod census;
pub(super) mod direct;
pub(super) mod jshis;
pub mod ksj;
mod ksj_terms;
pub(super) mod kunijiban;
pub(crate) mod reinfolib;
mod selection;
pub(super) mod updates;

pub use catalog::DatasetCatalog;
pub use selection::{Selection, SelectionAxis};
pub use updates::{LayerWatch, check_layer_updates, group_by_edition};
