//! Typed database IDs, so that the compiler rejects an ID of one table in place of another's.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A typed ID, or a reference to one.
pub trait Id: Copy {
    /// Returns the integer that the database stores.
    fn to_raw(self) -> i64;
}

impl<T: Id> Id for &T {
    fn to_raw(self) -> i64 {
        T::to_raw(*self)
    }
}

/// Defines newtypes over `i64` that are formatted, parsed and serialized as the bare integer.
macro_rules! define_ids {
    ($($(#[$attribute:meta])* $name:ident,)+) => {$(
        $(#[$attribute])*
        #[derive(
            Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema,
        )]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl Id for $name {
            fn to_raw(self) -> i64 {
                self.0
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, formatter)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, formatter)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map(Self)
            }
        }
    )+};
}

define_ids! {
    /// Identifies a run, which is one invocation of `ingest` or `gather`.
    RunId,
    /// Identifies a unit, which is one input of a run that is validated and admitted as a whole.
    UnitId,
    /// Identifies a reading, which is the stored result of parsing one source file.
    ReadingId,
    /// Identifies one retrieval of a source file.
    RetrievalId,
    /// Identifies a source record across all of its versions.
    RecordId,
    /// Identifies one version of a source record. It packs the record's ID and the version number.
    RecordVersionId,
    /// A building's sequential number, from which its public asset ID is derived.
    BuildingNumber,
    /// Identifies an immutable release of a layer.
    ReleaseId,
    /// Identifies a revision, which is a task to consolidate the source records of one area into buildings.
    RevisionId,
    /// Identifies a hold, which quarantines input that failed validation.
    HoldId,
    /// Identifies a job in the queue.
    JobId,
    /// Identifies a worker for as long as it is registered.
    WorkerId,
    /// Identifies a watch, which polls a publisher for updates.
    WatchId,
    /// Identifies a notice of an available update or an alert.
    NoticeId,
    /// A position in the change feed, which is also the ID of the building version published there.
    /// Cursors increase, but have gaps.
    FeedCursor,
    /// Identifies a stored summary of the changes that an input makes.
    DiffId,
    /// Identifies a message that is queued for delivery to the webhook.
    WebhookMessageId,
}

impl FeedCursor {
    /// The position before the first entry.
    pub const START: Self = Self(0);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_formatted_and_parsed_as_its_integer() {
        let id = RunId(42);
        assert_eq!(format!("{id} {id:?} {id:>4}"), "42 42   42");
        assert_eq!("42".parse(), Ok(id));
        assert_eq!(id.to_raw(), 42);
    }
}
