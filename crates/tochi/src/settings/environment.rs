//! Reads `TOCHI_*` environment variables.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::trim_non_blank;

/// Returns the value of `TOCHI_{NAME}`, the variable of the setting `name`, without trimming it.
pub(super) fn get_raw_variable(name: &str) -> Option<String> {
    std::env::var(format!("TOCHI_{}", name.to_uppercase())).ok()
}

/// Returns the trimmed variable of the setting `name`, or `None` if it is unset or blank.
pub fn get_variable(name: &str) -> Option<String> {
    trim_non_blank(&get_raw_variable(name)?).map(Into::into)
}

/// Returns whether `TOCHI_ENV` is `production`.
pub fn is_production() -> Result<bool> {
    match get_variable("env").map(|name| name.to_lowercase()).as_deref() {
        Some("production") => Ok(true),
        None | Some("development") => Ok(false),
        Some(other) => bail!("TOCHI_ENV is {other:?}, and must be production or development"),
    }
}

/// Returns the value of `--data`, or else `TOCHI_DATA`, or else the default.
pub fn resolve_data_directory(flag: Option<PathBuf>) -> PathBuf {
    let variable = std::env::var_os("TOCHI_DATA").filter(|directory| !directory.is_empty());
    flag.or(variable.map(PathBuf::from)).unwrap_or_else(|| "tochi-data".into())
}
