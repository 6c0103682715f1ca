//! Resolves the settings that locate the database and the object stores. They have no flags, because they
//! can contain passwords, and other users can see a command line.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use tochi_store::{Location, StoreKind, StoreUrl};

use super::{Settings, is_production, trim_non_blank};

impl Settings {
    /// Returns the location of the store. A relative path is resolved against `data_directory` if it comes
    /// from the file, and against the working directory if it comes from a variable.
    pub fn resolve_location(&self, data_directory: &Path) -> Result<Location> {
        let mut location = Location::embedded(data_directory);
        if let Some(url) =
            self.database_url.as_ref().and_then(|url| trim_non_blank(url.expose_secret()))
        {
            if is_production()? {
                tochi_store::require_sslmode(url)?;
            }
            location.database_url = Some(url.into());
        }
        for &kind in StoreKind::ALL {
            let setting = match kind {
                StoreKind::Payloads => &self.payloads,
                StoreKind::Photos => &self.photos,
                StoreKind::Layers => &self.layers,
            };
            let Some(text) = setting.as_deref().and_then(trim_non_blank) else { continue };
            let mut url: StoreUrl =
                text.parse().with_context(|| format!("the setting {}", kind.name()))?;
            if let StoreUrl::Directory(path) = &mut url
                && !self.overridden_names.contains(kind.name())
            {
                *path = data_directory.join(&*path);
            }
            if !matches!(url, StoreUrl::Directory(_)) {
                tochi_sources::validate_proxy_variables()?;
            }
            location.object_store_urls.insert(kind, url);
        }
        Ok(location)
    }
}

/// Fails if any part of `location` would fall back to the data directory or use a relative path. In
/// production that data would be lost with the container.
pub fn validate_production_location(location: &Location) -> Result<()> {
    let mut missing_variables = Vec::new();
    if location.database_url.is_none() {
        missing_variables.push("TOCHI_DATABASE_URL".to_owned());
    }
    for kind in location.store_kinds {
        if !location.object_store_urls.contains_key(kind) {
            missing_variables.push(kind.environment_variable());
        }
    }
    ensure!(
        missing_variables.is_empty(),
        "with TOCHI_ENV=production, these must be set: {}",
        missing_variables.join(", ")
    );
    for (kind, url) in &location.object_store_urls {
        let is_relative = matches!(url, StoreUrl::Directory(path) if path.is_relative());
        ensure!(
            !is_relative,
            "with TOCHI_ENV=production, {} must be s3://bucket/prefix or an absolute path",
            kind.environment_variable()
        );
    }
    Ok(())
}
