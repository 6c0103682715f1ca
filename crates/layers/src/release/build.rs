//! Builds, uploads, verifies and audits the tile archive of a [`ReleasePlan`], and only then activates it.

use anyhow::{Context, Result};
use tochi_formats::{Progress, check_disk_space};
use tochi_query::layers::Manifest;
use tochi_store::Store;
use tochi_tiles::archive::ArchiveSummary;

use super::audit::ReleaseAuditor;
use super::build_cache::{BuildCache, BuiltArchive};
use super::draw;
use super::plan::ReleasePlan;

/// The steps of a release, in order. A retry skips those that have already succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BuildStep {
    Build,
    Upload,
    Verify,
    Audit,
    Activate,
}

/// The inputs of one release build.
pub struct ReleaseBuilder<'a> {
    pub store: &'a Store,
    pub plan: ReleasePlan,
    /// The edition's live release, whose unchanged tiles are copied.
    pub live: Option<&'a Manifest>,
    /// The edition's staged release. Its archive is reused if `plan` would build an identical one.
    pub staged: Option<&'a Manifest>,
    pub auditor: ReleaseAuditor<'a>,
    /// Called at the start of each step.
    pub on_step: &'a dyn Fn(BuildStep),
    /// Receives the progress of tile generation.
    pub progress: Progress<'a>,
}

impl ReleaseBuilder<'_> {
    /// Runs the remaining steps, and calls `activate` with the manifest and with whether the archive was
    /// newly uploaded. The local archive is deleted once `activate` has succeeded.
    pub fn build_and_activate(
        self,
        activate: impl FnOnce(&Manifest, bool) -> Result<()>,
    ) -> Result<()> {
        let cache = BuildCache::open(self.store)?;
        let plan_hash = self.plan.compute_hash()?;
        let (archive, summary, is_new) = if self.plan.list_drawn_partitions().next().is_none() {
            (None, ArchiveSummary::default(), false)
        } else if let Some(stored) = self.find_stored_archive(&cache, &plan_hash) {
            (Some(stored.key), stored.summary, false)
        } else {
            let built = self.build_and_upload(&cache, &plan_hash)?;
            (Some(built.key), built.summary, true)
        };

        (self.on_step)(BuildStep::Audit);
        self.auditor
            .audit_changes(&self.plan, archive.as_deref(), &summary, self.live)
            .inspect_err(|_| cache.discard_build(&plan_hash))
            .with_context(|| format!("{} failed its audit", self.plan.spec.name()))?;

        (self.on_step)(BuildStep::Activate);
        let ReleasePlan { spec, partitions } = self.plan;
        activate(&Manifest { spec, partitions, archive, summary }, is_new)?;
        cache.discard_build(&plan_hash);
        Ok(())
    }

    /// Returns an archive of this plan that is already in the object store and intact.
    fn find_stored_archive(&self, cache: &BuildCache<'_>, plan_hash: &str) -> Option<BuiltArchive> {
        let manifests = [self.live, self.staged].into_iter().flatten();
        manifests
            .filter(|manifest| self.plan.has_same_archive(manifest))
            .filter_map(|manifest| {
                Some(BuiltArchive {
                    key: manifest.archive.clone()?,
                    summary: manifest.summary.clone(),
                })
            })
            .chain(cache.find_build(plan_hash))
            .find(|built| self.store.layers.verify(&built.key).is_ok())
    }

    fn build_and_upload(&self, cache: &BuildCache<'_>, plan_hash: &str) -> Result<BuiltArchive> {
        let built = match cache.find_build(plan_hash) {
            Some(built) if cache.has_archive(plan_hash) => built,
            _ => self.build_archive(cache, plan_hash)?,
        };
        (self.on_step)(BuildStep::Upload);
        cache.upload_archive(plan_hash, &built)?;
        (self.on_step)(BuildStep::Verify);
        cache.verify_upload(&built)?;
        Ok(built)
    }

    fn build_archive(&self, cache: &BuildCache<'_>, plan_hash: &str) -> Result<BuiltArchive> {
        (self.on_step)(BuildStep::Build);
        cache.evict_archives()?;
        let objects = &self.store.layers;
        let name = self.plan.spec.name();
        let required_bytes = self.plan.estimate_archive_bytes(self.live);
        for directory in [Some(&*cache.directory), objects.local_directory()].into_iter().flatten()
        {
            check_disk_space(directory, required_bytes, &name)?;
        }
        cache.build_archive(plan_hash, &name.replace('@', "/"), |output| {
            draw::write_archive(objects, &self.plan, self.live, output, self.progress)
        })
    }
}
