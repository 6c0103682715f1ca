//! The domain types of tochi. This crate uses no file, database or network connection.
//!
//! A publisher's dataset is a [`Source`]. It is parsed into [`Record`]s, each a list of [`Fact`]s.
//! Records of the same real building are merged into a [`Building`], where each fact becomes a
//! [`Claim`]. One published version of a building is called a page. The collection of all buildings is
//! the registry, and other map data, such as flood zones, is organized in [`layer`]s.
//!
//! Two tables define the registry's vocabulary: `source.rs` has a row for each [`Source`], and
//! `field/mod.rs` has a row for each [`Field`]. The rules of [`precedence`] follow from both.

mod asset_id;
mod building;
pub mod census;
mod diagnostics;
mod field;
mod ids;
pub mod labels;
mod lang;
pub mod layer;
pub mod precedence;
mod provenance;
mod real_estate_id;
mod record;
mod source;
mod source_name;
mod time;
mod validation;

pub use asset_id::{AssetId, IdKey};
pub use building::{Building, CitationRef, Claim, ClaimStatus, Role, SourceRecordRef, Venue};
pub use diagnostics::{Diagnostic, Diagnostics, SkipReason};
pub use field::{
    DerivedColumn, ExportType, Field, FieldSpec, HAZARDS_COLUMN, Inundation, Inundations,
    LandslideClass, LandslidePhenomenon, LandslideZone, Rainfall, Tolerance,
};
pub use ids::*;
pub use lang::Lang;
pub use layer::{PartitionKey, RegionLevel};
pub use provenance::{
    Citation, OMITTED_PATH, Payload, PublishedUrl, deserialize_published_url, sha256,
};
pub use real_estate_id::RealEstateId;
pub use record::{Confidence, Fact, Method, Photo, Record, RecordKind, Value};
pub use source::{FieldGroup, Source, Terms};
pub use source_name::SourceName;
pub use time::{Edition, Instant, Span, parse_date_numbers};
pub use validation::{AreaRestriction, Check, InputError};
