//! Atomic output files, and a check for free disk space.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tochi_model::InputError;

use crate::Result;

/// A file that is written under a temporary name. Dropping it uncommitted leaves the target unchanged.
pub struct OutputFile {
    temporary: NamedTempFile,
    target: PathBuf,
    replace: bool,
}

impl OutputFile {
    /// Creates the temporary file beside `target`. Fails if `target` exists and `replace` is false.
    pub fn create(target: &Path, replace: bool) -> Result<Self> {
        if target.is_dir() {
            return Err(InputError::new(
                target.display(),
                "the output path is a directory, expected a file",
            ));
        }
        if !replace && target.exists() {
            return Err(InputError::new(
                target.display(),
                "the output file exists; add -f to replace it",
            ));
        }
        let create =
            |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        let temporary = tempfile::Builder::new()
            .prefix(".tochi-")
            .make_in(target.with_file_name("."), create)
            .map_err(|error| build_write_error(target, &error))?;
        Ok(Self { temporary, target: target.to_owned(), replace })
    }

    /// Creates a `.notice.txt` file with `text`, for a format that cannot embed attribution.
    pub(crate) fn create_notice_file(&self, text: &str) -> anyhow::Result<Self> {
        let notice = Self::create(&self.target.with_added_extension("notice.txt"), self.replace)?;
        writeln!(notice.file(), "{text}")
            .map_err(|error| notice.add_error_context(error.into()))?;
        Ok(notice)
    }

    /// Returns the temporary file to write to.
    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Returns the path that the file will have after [`OutputFile::commit`].
    pub(crate) fn target(&self) -> &Path {
        &self.target
    }

    /// Returns the temporary path.
    pub(crate) fn path(&self) -> &Path {
        self.temporary.path()
    }

    /// Returns the directory of the temporary file.
    pub fn directory(&self) -> &Path {
        self.path().parent().unwrap_or(Path::new("."))
    }

    /// Adds the target path to `error`, unless it is an [`InputError`], which names its own file.
    pub fn add_error_context(&self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<InputError>() {
            error
        } else {
            error.context(self.target.display().to_string())
        }
    }

    /// Syncs the file to disk, and renames it to the target path.
    pub fn commit(self) -> Result<()> {
        let Self { temporary, target, replace } = self;
        temporary.as_file().sync_all().map_err(|error| build_write_error(&target, &error))?;
        let result =
            if replace { temporary.persist(&target) } else { temporary.persist_noclobber(&target) };
        result.map(drop).map_err(|failure| build_write_error(&target, &failure.error))
    }
}

fn build_write_error(target: &Path, error: &io::Error) -> InputError {
    InputError::new(target.display(), format!("the output file cannot be written: {error}"))
}

/// Fails unless the file system of `directory` has `bytes` available. The error names `purpose`.
pub fn check_disk_space(directory: &Path, bytes: u64, purpose: &str) -> Result<()> {
    let available = fs4::available_space(directory)
        .map_err(|error| InputError::new(directory.display(), error))?;
    if available < bytes {
        let [needed, available] = [bytes, available].map(|bytes| bytes.div_ceil(1_000_000));
        return Err(InputError::new(
            directory.display(),
            format!("{purpose} needs about {needed} MB here, and {available} MB are free"),
        ));
    }
    Ok(())
}
