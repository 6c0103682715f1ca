//! A scratch directory that keeps a built tile archive until it is published, so that a retried job
//! does not build it again.
//!
//! The archive and a JSON file of its metadata are named by the hash of the release plan.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use same_file::Handle;
use serde::{Deserialize, Serialize};
use tochi_store::{HashingReader, Objects, ScratchDirectory, Store, TransientError};
use tochi_tiles::archive::ArchiveSummary;

/// The metadata of a built archive.
#[derive(Serialize, Deserialize)]
pub struct BuiltArchive {
    /// The object key. It contains the archive's hash, so a key never refers to different bytes.
    pub key: String,
    pub summary: ArchiveSummary,
}

const LOCK_FILE_NAME: &str = "lock";

/// A scratch directory that is locked for the lifetime of this value.
pub struct BuildCache<'a> {
    objects: &'a Objects,
    scratch: ScratchDirectory,
    _lock: File,
    pub directory: PathBuf,
}

impl<'a> BuildCache<'a> {
    /// Locks the first scratch directory that no other worker on this machine is using.
    pub fn open(store: &'a Store) -> Result<Self> {
        let mut directory_name = String::from("build");
        loop {
            let scratch = ScratchDirectory::new(store.data_directory(), &directory_name)?;
            let directory = scratch.ensure_directory()?.to_owned();
            let lock = match File::create(directory.join(LOCK_FILE_NAME)) {
                // Its previous user has just removed the directory.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                lock => lock?,
            };
            match lock.try_lock() {
                // Another worker uses this directory, so try the next name.
                Err(TryLockError::WouldBlock) => directory_name.push('+'),
                Err(error) => return Err(error.into()),
                // Its previous user deleted the lock file after it was opened here, so try again.
                Ok(())
                    if Handle::from_path(directory.join(LOCK_FILE_NAME)).ok()
                        != Some(Handle::from_file(lock.try_clone()?)?) => {}
                Ok(()) => {
                    return Ok(Self { objects: &store.layers, directory, scratch, _lock: lock });
                }
            }
        }
    }

    fn get_archive_path(&self, plan_hash: &str) -> PathBuf {
        self.directory.join(plan_hash).with_extension("pmtiles")
    }

    fn get_metadata_path(&self, plan_hash: &str) -> PathBuf {
        self.directory.join(plan_hash).with_extension("json")
    }

    /// Returns the metadata of an earlier build. Its archive may be only in the object store by now.
    pub fn find_build(&self, plan_hash: &str) -> Option<BuiltArchive> {
        serde_json::from_slice(&fs::read(self.get_metadata_path(plan_hash)).ok()?).ok()
    }

    /// Returns whether the archive of an earlier build is still in this directory.
    pub fn has_archive(&self, plan_hash: &str) -> bool {
        self.get_archive_path(plan_hash).exists()
    }

    /// Frees disk space for a build. An archive that an earlier job left is uploaded before it is
    /// deleted, and its metadata is kept.
    pub fn evict_archives(&self) -> Result<()> {
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            let plan_hash = path.file_stem().unwrap_or_default().to_string_lossy();
            if path == self.get_metadata_path(&plan_hash) || plan_hash == LOCK_FILE_NAME {
                continue;
            }
            if let Some(built) = self.find_build(&plan_hash) {
                self.upload_archive(&plan_hash, &built)?;
                self.verify_upload(&built)?;
            }
            fs::remove_file(&path)?;
        }
        Ok(())
    }

    /// Calls `write` to produce the archive, whose object key will start with `key_prefix`.
    pub fn build_archive(
        &self,
        plan_hash: &str,
        key_prefix: &str,
        write: impl FnOnce(&File) -> Result<ArchiveSummary>,
    ) -> Result<BuiltArchive> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        let summary = write(file.as_file())?;
        file.rewind()?;
        let built = BuiltArchive {
            key: format!("{key_prefix}/{}.pmtiles", HashingReader::new(&file).finish()?),
            summary,
        };
        file.persist(self.get_archive_path(plan_hash))?;
        fs::write(self.get_metadata_path(plan_hash), serde_json::to_vec(&built)?)?;
        Ok(built)
    }

    /// Uploads the archive. If that fails because the local file is damaged, the build is discarded so
    /// that a retry repeats it.
    pub fn upload_archive(&self, plan_hash: &str, built: &BuiltArchive) -> Result<()> {
        let result = self.objects.put(&built.key, File::open(self.get_archive_path(plan_hash))?);
        if result.is_err()
            && HashingReader::new(File::open(self.get_archive_path(plan_hash))?).finish()?
                != Objects::parse_key_hash(&built.key)
        {
            self.discard_build(plan_hash);
        }
        result
    }

    /// Checks the stored archive's checksum. A failure counts as transient, so the upload is retried.
    pub fn verify_upload(&self, built: &BuiltArchive) -> Result<()> {
        let is_intact = self.objects.is_intact(&built.key)?;
        ensure!(
            is_intact,
            TransientError::new(format!(
                "the uploaded archive {} is missing or has a wrong checksum",
                built.key
            ))
        );
        Ok(())
    }

    /// Deletes the archive and its metadata. Errors are ignored, because the next build evicts leftovers.
    pub fn discard_build(&self, plan_hash: &str) {
        drop(
            [self.get_metadata_path(plan_hash), self.get_archive_path(plan_hash)]
                .map(fs::remove_file),
        );
    }
}

impl Drop for BuildCache<'_> {
    fn drop(&mut self) {
        drop(fs::remove_file(self.directory.join(LOCK_FILE_NAME)));
        self.scratch.remove_if_empty();
    }
}
