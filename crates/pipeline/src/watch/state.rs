//! Gives the update checks of the sources access to the database.

use anyhow::Result;
use tochi_model::Source;
use tochi_registry::db::units;
use tochi_sources::{
    Area, AreaExtents, CachedDownload, DownloadBatch, DownloadSpec, SourceUpdate, SourceWatch,
    UpdateState, format_names, list_prefectures,
};
use tochi_store::Tx;

use crate::context::Context;
use crate::db::watches::{self, Watch};
use crate::db::{areas, downloads, notices};

/// The [`UpdateState`] of a store. Each method runs in one transaction.
pub(super) struct StoredUpdateState<'a>(pub &'a Context<'a>);

impl UpdateState for StoredUpdateState<'_> {
    fn find_download(&self, cache_key: &str) -> Result<Option<CachedDownload>> {
        self.0.store.db.read(|tx| downloads::find_download(tx, cache_key))
    }

    fn is_rejected(&self, part: &str) -> Result<bool> {
        self.0.store.db.read(|tx| notices::is_part_rejected(tx, part))
    }

    /// Keeps the batches with a file that is neither downloaded in its listed version nor rejected.
    fn find_new_files(
        &self,
        subject: &str,
        batches: Vec<DownloadBatch>,
    ) -> Result<Option<SourceUpdate>> {
        let mut cache_keys = Vec::new();
        let mut file_names = Vec::new();
        let mut total_bytes = Some(0);
        let mut new_batches = Vec::new();
        self.0.store.db.read(|tx| {
            for batch in batches {
                let uncached = downloads::list_uncached_specs(tx, &self.0.fetch_settings, &batch)?;
                if are_all_rejected(tx, &uncached)? {
                    continue;
                }
                for (cache_key, spec) in uncached {
                    cache_keys.push(cache_key);
                    file_names.push(get_file_name(spec).to_owned());
                    total_bytes =
                        total_bytes.zip(spec.download_size()).map(|(total, size)| total + size);
                }
                new_batches.push(batch);
            }
            Ok(())
        })?;
        if cache_keys.is_empty() {
            return Ok(None);
        }
        let summary = format!("{subject}: new or changed files: {}", format_names(&file_names));
        Ok(Some(SourceUpdate {
            bytes: total_bytes,
            scope: list_prefectures(&new_batches),
            batches: new_batches,
            ..SourceUpdate::new(cache_keys, summary)
        }))
    }

    fn list_admitted_units(&self, source: Source, names: &[String]) -> Result<Vec<String>> {
        let admitted =
            self.0.store.db.read(|tx| units::list_admitted_by_name(tx, &[source], names))?;
        Ok(admitted.into_iter().map(|unit| unit.name).collect())
    }

    fn load_extents(&self, areas: Vec<Area>) -> Result<AreaExtents> {
        self.0.store.db.read(|tx| {
            let mut extents = AreaExtents::new();
            for area in areas {
                let bounds = areas::load_area_bounds(&[tx], &area)?;
                extents.push((area, bounds));
            }
            Ok(extents)
        })
    }

    fn save_watches(&self, watches: &[SourceWatch]) -> Result<()> {
        self.0.store.db.write(|tx| save_source_watches(tx, watches))
    }
}

/// Records that each of `source_watches` matches what its publisher offers now.
pub(super) fn save_source_watches(tx: &dyn Tx, source_watches: &[SourceWatch]) -> Result<()> {
    for watch in source_watches {
        watches::save_watch(tx, &Watch::Source(watch.clone()))?;
    }
    Ok(())
}

/// Returns whether each of `files`, given with its cache key, is rejected. It is `true` if `files` is empty.
fn are_all_rejected(tx: &dyn Tx, files: &[(String, &DownloadSpec)]) -> Result<bool> {
    for (cache_key, _) in files {
        if !notices::is_part_rejected(tx, cache_key)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns the name of the file or ZIP member that `spec` downloads, without its directory.
fn get_file_name(spec: &DownloadSpec) -> &str {
    let path = spec.member.as_ref().map_or(&spec.request.name, |member| &member.name);
    path.rsplit('/').next().unwrap_or_default()
}
