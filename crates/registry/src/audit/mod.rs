//! Verifies provenance in two steps: the stored records against their source files, and the published
//! building documents (pages) against the records that they cite.

mod addresses;
mod pages;
mod readings;

pub use self::pages::{AuditResult, check_pages};
pub use self::readings::{ReadingMismatch, check_earlier_reading, check_reading};
