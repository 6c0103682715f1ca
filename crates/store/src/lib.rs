//! Persistent storage: the database on SQLite or PostgreSQL, the job queue, and the object stores.
//!
//! [`Store`] is the entry point. All SQL runs through [`Tx`], and rows are read with
//! [`define_row!`]. This crate defines the schema, but contains no domain logic.

mod db;
mod error;
mod hash;
mod lock_name;
mod objects;
mod outage;
mod random;
mod row;
mod schema;
mod scratch;
mod store;
mod tx;

pub use db::migrate::{SchemaMismatch, check_schema};
pub use db::postgres::require_sslmode;
pub use db::postgres::roles::{Role, bootstrap_roles};
pub use db::request_counts::RequestCounters;
pub use db::settings::SiteSetting;
pub use db::{Database, DeletionLock, Durability, LockMode, WorkerRegistration, queue, rate_limit};
pub use error::{TransientError, is_transient_error};
pub use hash::{HashingReader, sha256};
pub use lock_name::LockName;
pub use objects::{DamagedObject, Objects, RangeReader, StoreKind, StoreUrl};
pub use row::{FromColumn, FromRow, Json, to_raw_ids};
pub use scratch::ScratchDirectory;
pub use store::{Location, Store, copy};
pub use tx::{Param, Row, Tx};
