//! Keeps the received bytes of a download under a predictable name, so that a later process can
//! resume it.
//!
//! A download has two files in the directory. `HASH.part` has the bytes, and is locked while it is in
//! use. `HASH.json` identifies their version, and exists only while they can be resumed.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use same_file::Handle;
use serde::{Deserialize, Serialize};
use tochi_model::sha256;

use crate::http::{DownloadSpec, FetchSettings, Validators};

const DATA_EXTENSION: &str = "part";
const VERSION_EXTENSION: &str = "json";
/// A partial file that has not grown for this long is deleted.
const MAX_IDLE_TIME: Duration = Duration::from_hours(7 * 24);
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The locked file that receives one download. Dropping it deletes the file, unless that can be resumed.
pub struct PartialFile {
    pub(super) file: File,
    path: PathBuf,
}

/// The version of the remote file that the bytes of a [`PartialFile`] belong to.
#[derive(Serialize, Deserialize)]
pub(super) struct PartialVersion {
    pub validators: Validators,
    /// The size of the complete download, if the server has stated it.
    pub expected_bytes: Option<u64>,
}

impl PartialFile {
    /// Opens or creates the file for `spec` in `directory`, and waits while another job downloads into
    /// it. Returns `None` if that job receives nothing for the timeout, as when its process is frozen.
    pub fn open(
        directory: &Path,
        spec: &DownloadSpec,
        settings: &FetchSettings,
    ) -> Result<Option<Self>> {
        let span = spec.member.as_ref().map(|member| &member.span);
        let name = sha256(format!("{} {span:?}", spec.cache_key(settings)?));
        let path = directory.join(name).with_extension(DATA_EXTENSION);
        let mut observed_bytes = 0;
        let mut last_growth = Instant::now();
        while last_growth.elapsed() < settings.timeout() {
            if let Some(partial) = Self::try_lock(&path)? {
                return Ok(Some(partial));
            }
            let bytes = fs::metadata(&path).map_or(0, |metadata| metadata.len());
            if bytes != observed_bytes {
                observed_bytes = bytes;
                last_growth = Instant::now();
            }
            std::thread::sleep(LOCK_POLL_INTERVAL);
        }
        Ok(None)
    }

    /// Returns `None` if another job holds the lock, or has deleted the file since it was opened.
    fn try_lock(path: &Path) -> io::Result<Option<Self>> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let handle = Handle::from_file(file.try_clone()?)?;
        let is_linked = Handle::from_path(path).is_ok_and(|current| current == handle);
        Ok(is_linked.then(|| Self { file, path: path.to_owned() }))
    }

    /// Deletes the files in `directory` that are not in use, and that are old or cannot be resumed.
    pub fn remove_stale_files(directory: &Path) {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let is_old = entry
                .metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|modified| modified.elapsed().is_ok_and(|age| age > MAX_IDLE_TIME));
            let path = entry.path();
            if path.extension() == Some(DATA_EXTENSION.as_ref())
                && let Ok(Some(partial)) = Self::try_lock(&path)
                && is_old
            {
                partial.discard();
            }
        }
    }

    /// Deletes the file. Handles that are open stay readable.
    pub fn discard(self) {
        drop(self.forget_version());
    }

    pub(super) fn load_version(&self) -> Option<PartialVersion> {
        serde_json::from_slice(&fs::read(self.get_version_path()).ok()?).ok()
    }

    pub(super) fn save_version(&self, version: &PartialVersion) -> io::Result<()> {
        fs::write(self.get_version_path(), serde_json::to_vec(version)?)
    }

    /// Makes the received bytes impossible to resume.
    pub(super) fn forget_version(&self) -> io::Result<()> {
        match fs::remove_file(self.get_version_path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn get_version_path(&self) -> PathBuf {
        self.path.with_extension(VERSION_EXTENSION)
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        let has_bytes = self.file.metadata().is_ok_and(|metadata| metadata.len() > 0);
        if !has_bytes || self.load_version().is_none() {
            drop(self.forget_version());
            drop(fs::remove_file(&self.path));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_files_that_are_recent_and_resumable_or_in_use_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        let create_file = |name: &str, age: Duration| {
            let mut partial = PartialFile::try_lock(&directory.path().join(name)).unwrap().unwrap();
            partial.file.write_all(b"abc").unwrap();
            partial.file.set_modified(SystemTime::now() - age).unwrap();
            let version =
                PartialVersion { validators: Validators::default(), expected_bytes: None };
            partial.save_version(&version).unwrap();
            partial
        };
        drop(create_file("recent.part", Duration::ZERO));
        drop(create_file("old.part", 2 * MAX_IDLE_TIME));
        let _locked = create_file("locked.part", 2 * MAX_IDLE_TIME);
        fs::write(directory.path().join("unversioned.part"), "abc").unwrap();

        PartialFile::remove_stale_files(directory.path());
        let entries = fs::read_dir(directory.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, ["locked.json", "locked.part", "recent.json", "recent.part"]);
    }
}
