//! Copies the configuration files of a data directory for `db copy`: the settings, and the recipes that
//! define the user's layers.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tochi_formats::FileEntry;
use toml_edit::DocumentMut;

use crate::settings;

/// The settings that locate the database and the object stores. They are not copied, since the copy
/// would then use the source's storage.
const LOCATION_SETTINGS: [&str; 4] = ["database_url", "payloads", "photos", "layers"];

/// Copies the recipes and the settings, unless both paths are the same directory.
pub fn copy_configuration(source_directory: &Path, target_directory: &Path) -> Result<()> {
    if same_file::is_same_file(source_directory, target_directory).unwrap_or(false) {
        return Ok(());
    }
    copy_recipes(&source_directory.join("recipes"), &target_directory.join("recipes"))?;
    copy_settings(
        &source_directory.join(settings::FILE_NAME),
        &target_directory.join(settings::FILE_NAME),
    )
}

fn copy_recipes(source_directory: &Path, target_directory: &Path) -> Result<()> {
    if !source_directory.exists() {
        return Ok(());
    }
    for entry in walkdir::WalkDir::new(source_directory).follow_links(true) {
        let entry = entry?;
        if !entry.file_type().is_file() {
            continue;
        }
        let source = entry.path();
        let target = target_directory.join(source.strip_prefix(source_directory)?);
        let bytes = fs::read(source).with_context(|| source.display().to_string())?;
        ensure!(
            !target.exists() || fs::read(&target).is_ok_and(|existing| existing == bytes),
            "{} differs from {}; delete one of them, and run the copy again",
            target.display(),
            source.display()
        );
        write_atomically(&target, &bytes, source)?;
    }
    Ok(())
}

/// Adds the source's settings to the target's file. Those that the target sets keep their values.
fn copy_settings(source: &Path, target: &Path) -> Result<()> {
    if !source.exists() {
        return Ok(());
    }
    let mut merged = read_settings(source)?;
    merged.retain(|name, _| !LOCATION_SETTINGS.contains(&name));
    if merged.is_empty() {
        return Ok(());
    }
    if target.exists() {
        let copied = std::mem::replace(&mut merged, read_settings(target)?);
        add_missing_settings(merged.as_table_mut(), copied.as_table());
    }
    write_atomically(target, merged.to_string().as_bytes(), source)
}

fn add_missing_settings(target: &mut dyn toml_edit::TableLike, source: &dyn toml_edit::TableLike) {
    for (name, value) in source.iter() {
        let existing = target.entry(name).or_insert_with(|| value.clone());
        if let Some((existing, value)) = existing.as_table_like_mut().zip(value.as_table_like()) {
            add_missing_settings(existing, value);
        }
    }
}

/// Parses a settings file. The error omits the parser's message, which quotes a line that may contain a
/// password.
fn read_settings(path: &Path) -> Result<DocumentMut> {
    let text = tochi_formats::table::text_table::read_text(&FileEntry::from_path(path)?)?;
    text.parse().ok().with_context(|| format!("{} is not valid TOML", path.display()))
}

/// Replaces `target` with `bytes`. Settings can contain API keys, so other users get only the permissions
/// that they have on both `source` and the previous `target`.
fn write_atomically(target: &Path, bytes: &[u8], source: &Path) -> Result<()> {
    let write = || {
        let directory = target.parent().context("the path has no parent directory")?;
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::PermissionsExt;
            const ALL_READ_WRITE: u32 = 0o666;
            const OWNER_READ_WRITE: u32 = 0o600;
            let get_mode = |path: &Path| path.metadata().map(|file| file.permissions().mode());
            let common_mode = get_mode(source)? & get_mode(target).unwrap_or(ALL_READ_WRITE);
            let mode = (common_mode & ALL_READ_WRITE) | OWNER_READ_WRITE;
            file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        }
        file.as_file().sync_all()?;
        file.persist(target)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("{} cannot be written", target.display()))
}
