//! The names of the locks that order concurrent transactions on PostgreSQL.

/// A lock for [`Tx::lock`](crate::Tx::lock). The section "Locks" of `docs/storage.md` lists the
/// race that each one prevents.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockName<'a> {
    /// Held while a transaction computes which meshes (grid squares) its change affects. Two
    /// transactions that did not see each other's records could both miss a mesh.
    Admission,
    /// Held from the allocation of change feed cursors until their commit. A PostgreSQL sequence
    /// cannot replace it: its order is not the commit order, so a reader would skip entries.
    Feed,
    /// Held while quarantined input is reopened for validation, so that it is not reopened twice.
    Holds,
    /// Held while update notices change, so that none is inserted twice.
    Notices,
    /// Held while building numbers or feed cursors skip ahead.
    Numbering,
    /// Held while a layer's live release changes or layer objects are deleted.
    Releases,
    /// Held while a transaction checks or changes whether the job barrier of this name is clear.
    /// See [`is_barrier_clear`](crate::queue::is_barrier_clear).
    Barrier(&'a str),
    /// Held while the token of the [rate limit](crate::rate_limit) bucket of this name is taken.
    RateLimitBucket(&'a str),
    /// Held while the schema is migrated or the database roles are created.
    Migration,
    /// Held while the marker that pairs an object store with its database is written.
    Pairing,
    /// Held while a web server adds its request counts to the shared totals.
    RequestCounts,
    /// Held across transactions, through [`Database::lock_deletion`](crate::Database::lock_deletion).
    ObjectDeletion,
}

impl<'a> LockName<'a> {
    /// Returns the text whose hash is the key of the advisory lock. It must not change, or workers
    /// of different versions would not exclude each other.
    pub const fn as_str(self) -> &'a str {
        match self {
            Self::Admission => "admission",
            Self::Feed => "feed",
            Self::Holds => "holds",
            Self::Notices => "watch",
            Self::Numbering => "numbering",
            Self::Releases => "releases",
            Self::Barrier(name) | Self::RateLimitBucket(name) => name,
            Self::Migration => "migration",
            Self::Pairing => "pairing",
            Self::RequestCounts => "rate_counts",
            Self::ObjectDeletion => "object deletion",
        }
    }
}
