//! The table `site`, which holds the database's settings as names and values.

use std::fmt::{self, Display};

use anyhow::Result;

use crate::objects::StoreKind;
use crate::params;
use crate::tx::Tx;

/// A row of the table `site`. It displays as its stored name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SiteSetting {
    /// The [instance ID](Tx::get_instance_id) of the database that last issued asset IDs or feed
    /// cursors. If it differs from the current instance ID, the database has been restored.
    Instance,
    /// The random key that makes asset IDs specific to one registry.
    IdKey,
    /// The offset that is added to the counter `building_numbers` to give a building number.
    BuildingNumberOffset,
    /// The lowest cursor that the next entry of the change feed may have.
    MinCursor,
    /// The feed cursor of the last building version that removed a value of the operator's
    /// spreadsheet.
    LastRedactionCursor,
    /// Present if the database holds the demo's synthetic data.
    Synthetic,
    /// The random key that pairs object stores with this database. The target of `db copy` keeps
    /// its existing key.
    StoreKey,
    /// Present if a pairing marker has been written to the object store of this kind.
    StoreMarked(StoreKind),
    /// Present in the target of `db copy` until the copy has finished.
    UnfinishedCopy,
}

impl SiteSetting {
    /// Returns the value of the column `name`, which is part of the stored format.
    fn stored_name(self) -> &'static str {
        match self {
            Self::Instance => "instance",
            Self::IdKey => "id_key",
            Self::BuildingNumberOffset => "building_number_offset",
            Self::MinCursor => "min_cursor",
            Self::LastRedactionCursor => "last_redaction_cursor",
            Self::Synthetic => "synthetic",
            Self::StoreKey => "store_key",
            Self::StoreMarked(StoreKind::Payloads) => "marked_payloads",
            Self::StoreMarked(StoreKind::Photos) => "marked_photos",
            Self::StoreMarked(StoreKind::Layers) => "marked_layers",
            Self::UnfinishedCopy => "copy_unfinished",
        }
    }
}

impl Display for SiteSetting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.stored_name())
    }
}

impl dyn Tx + '_ {
    /// Returns the value of `setting`, if it is set.
    pub fn get_setting(&self, setting: SiteSetting) -> Result<Option<String>> {
        let sql = "SELECT value FROM site WHERE name = ?1";
        self.query_optional_value(sql, &params![setting.stored_name()])
    }

    /// Inserts or replaces `setting`.
    pub fn set_setting(&self, setting: SiteSetting, value: &str) -> Result<()> {
        let on_conflict = "ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.insert("site (name, value)", on_conflict, [params![setting.stored_name(), value]])
    }

    /// Deletes `setting`, if it is set.
    pub fn delete_setting(&self, setting: SiteSetting) -> Result<()> {
        self.execute("DELETE FROM site WHERE name = ?1", &params![setting.stored_name()]).map(drop)
    }
}

pub fn delete_all_settings(tx: &dyn Tx) -> Result<()> {
    tx.execute("DELETE FROM site", &[]).map(drop)
}
