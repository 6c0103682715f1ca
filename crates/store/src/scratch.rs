//! Directories in the scratch space that outlive the process, so that a later command can resume
//! the work of an interrupted one.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::hash::sha256;
use crate::objects::{Objects, StoreKind, StoreUrl};

/// A scratch directory whose name is derived from a data directory and a purpose.
pub struct ScratchDirectory(PathBuf);

impl ScratchDirectory {
    /// Derives the path for `data_directory` and `purpose`, and creates nothing.
    pub fn new(data_directory: &Path, purpose: &str) -> Result<Self> {
        let path_hash = sha256(std::path::absolute(data_directory)?.as_os_str().as_encoded_bytes());
        Ok(Self(tempfile::env::temp_dir().join(format!("tochi-{path_hash:.16}-{purpose}"))))
    }

    /// Returns whether the directory has been created.
    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    /// Creates the directory if it is missing, and returns its path.
    pub fn ensure_directory(&self) -> Result<&Path> {
        create_private_directory(&self.0).with_context(|| {
            format!("{}: the scratch directory cannot be used", self.0.display())
        })?;
        Ok(&self.0)
    }

    /// Opens an object store for payloads (source files) in this directory.
    pub fn open_payload_store(&self) -> Result<Objects> {
        Objects::open_store(
            StoreUrl::Directory(self.ensure_directory()?.into()),
            StoreKind::Payloads,
        )
    }

    /// Removes the empty subdirectories, and then the directory itself if it is empty.
    pub fn remove_if_empty(&self) {
        // `remove_dir` fails for a file and for a directory that has entries, which both stay.
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            drop(fs::remove_dir(entry.path()));
        }
        drop(fs::remove_dir(&self.0));
    }
}

/// Creates `directory` so that only the current user can write to it. Its name is predictable and
/// its contents get published, so a directory that another user has created is rejected.
#[cfg(unix)]
fn create_private_directory(directory: &Path) -> Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};

    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let metadata = fs::symlink_metadata(directory)?;
    anyhow::ensure!(
        metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw(),
        "the path is a link or belongs to another user; set another directory with --scratch"
    );
    Ok(())
}

#[cfg(not(unix))]
fn create_private_directory(directory: &Path) -> Result<()> {
    Ok(fs::create_dir_all(directory)?)
}
