//! The settings. `tochi.toml` in the data directory is overridden by `TOCHI_*` environment variables, and
//! those by flags.

mod environment;
mod load;
mod server;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use secrecy::SecretString;
use serde::{Deserialize, Deserializer};
use tochi_sources::FetchSettings;

pub use self::environment::{get_variable, is_production, resolve_data_directory};
pub use self::load::FILE_NAME;
pub use self::storage::validate_production_location;

/// All settings, after merging the file and the environment.
///
/// `listen`, `metrics_listen`, `threads` and `scratch` have flags, so clap reads their variables.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    listen: Option<String>,
    metrics_listen: Option<String>,
    pub threads: Option<NonZeroUsize>,
    pub scratch: Option<PathBuf>,
    database_url: Option<SecretString>,
    payloads: Option<String>,
    photos: Option<String>,
    layers: Option<String>,
    public_url: Option<String>,
    /// Loading copies this into `publishers`, where it is read.
    #[serde(rename = "webhook_url")]
    _webhook_url: Option<SecretString>,
    basemap: Option<String>,
    basemap_credit: Option<String>,
    rate_limit: Option<u32>,
    trusted_proxies: Option<Vec<String>>,
    cors_origins: Option<Vec<String>>,
    allowed_hosts: Option<Vec<String>>,
    #[serde(default)]
    publishers: PublishersTable,
    /// The names of the top-level settings whose values come from the environment.
    #[serde(skip)]
    overridden_names: BTreeSet<String>,
    /// Why `TOCHI_RATE_LIMIT` is invalid. Only a command that serves reports it.
    #[serde(skip)]
    rate_limit_error: Option<std::num::ParseIntError>,
}

impl Settings {
    /// Returns the settings for downloads, or fails if any of them is unknown or invalid.
    pub fn get_fetch_settings(&self) -> Result<&FetchSettings> {
        self.publishers.0.as_ref().map_err(|message| anyhow!("{message}"))
    }
}

/// The `[publishers]` table, or the reason why it is invalid. The error is deferred, so that it stops only
/// the commands that can download.
struct PublishersTable(Result<FetchSettings, String>);

impl Default for PublishersTable {
    fn default() -> Self {
        Self(Ok(FetchSettings::default()))
    }
}

impl<'de> Deserialize<'de> for PublishersTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = BTreeMap::<String, toml::Value>::deserialize(deserializer)?;
        let format_value =
            |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let texts: Vec<_> = table.iter().map(|(name, value)| (name, format_value(value))).collect();
        let pairs = texts.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        Ok(Self(FetchSettings::from_pairs(pairs).map_err(|error| format!("{error:#}"))))
    }
}

/// Returns `text` without surrounding whitespace, or `None` if nothing is left.
fn trim_non_blank(text: &str) -> Option<&str> {
    let text = text.trim();
    (!text.is_empty()).then_some(text)
}
