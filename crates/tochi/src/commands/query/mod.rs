//! The commands that read published data.

pub mod address;
pub mod batch_match;
pub mod changes;
pub mod export;
pub mod search;
pub mod show;
pub mod site_report;
