//! Reads `tochi.toml`, and merges the environment variables over it.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use figment::Figment;
use figment::providers::Serialized;
use tochi_formats::FileEntry;
use tochi_formats::table::text_table::read_text;
use tochi_sources::FetchSettings;
use toml::{Table, Value};

use super::environment::get_raw_variable;
use super::{Settings, trim_non_blank};

/// The name of the settings file in a data directory.
pub const FILE_NAME: &str = "tochi.toml";

/// The top-level settings whose environment variable is one string.
const TEXT_SETTINGS: [&str; 7] =
    ["database_url", "payloads", "photos", "layers", "public_url", "basemap", "basemap_credit"];
/// The top-level settings whose environment variable is a list, separated by commas or spaces.
const LIST_SETTINGS: [&str; 3] = ["trusted_proxies", "cors_origins", "allowed_hosts"];
/// The settings of `[publishers]` that may also be given at the top level, which takes precedence.
const SHARED_SETTINGS: [&str; 2] = ["public_url", "webhook_url"];

/// Returns the value of a setting's environment variable, given the setting's name.
type VariableLookup<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Settings {
    /// Loads the file in `data_directory`, if there is one, and the environment variables.
    pub fn load(data_directory: &Path) -> Result<Self> {
        merge(&read_file(data_directory)?, &get_raw_variable)
    }

    /// Loads only the file in `data_directory`, for a store other than the one that the environment
    /// describes.
    pub fn load_file_only(data_directory: &Path) -> Result<Self> {
        merge(&read_file(data_directory)?, &|_| None)
    }
}

/// Reads and validates the settings file. A missing file is an empty table.
fn read_file(data_directory: &Path) -> Result<Table> {
    let path = data_directory.join(FILE_NAME);
    let error_kind = path.metadata().err().map(|error| error.kind());
    if matches!(error_kind, Some(ErrorKind::NotFound | ErrorKind::NotADirectory)) {
        // Notepad appends `.txt`, and Windows hides that extension.
        for extension in ["toml.txt", "TOML"] {
            let misnamed_path = path.with_extension(extension);
            if misnamed_path.exists() {
                bail!("{}: the settings are read only from {FILE_NAME}", misnamed_path.display());
            }
        }
        return Ok(Table::new());
    }
    let text = read_text(&FileEntry::from_path(&path)?)?;
    parse_file(&text).with_context(|| path.display().to_string())
}

/// Parses `text`, and checks its names and types before the merge, while errors still have line numbers.
fn parse_file(text: &str) -> Result<Table> {
    toml::from_str::<Settings>(text).and_then(|_| toml::from_str(text)).map_err(|error| {
        // The parser's full message quotes the line, which may contain a password.
        let preceding_text =
            error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line_index = preceding_text.matches('\n').count();
        let has_backslash = text.lines().nth(line_index).is_some_and(|line| line.contains('\\'));
        let hint = if has_backslash { "; a path with backslashes needs single quotes" } else { "" };
        anyhow!("line {}: {}{hint}", line_index + 1, error.message())
    })
}

/// Merges the variables over `file`. They are passed as strings, since figment's `Env` provider would parse
/// an API key such as `007` as a number.
fn merge(file: &Table, get_variable: VariableLookup<'_>) -> Result<Settings> {
    let mut overrides = collect_top_level_variables(get_variable);
    let mut rate_limit_error = None;
    if let Some(text) = get_variable("rate_limit").as_deref().and_then(trim_non_blank) {
        match text.parse::<u32>() {
            Ok(rate_limit) => drop(overrides.insert("rate_limit".into(), rate_limit.into())),
            Err(error) => rate_limit_error = Some(error),
        }
    }
    let overridden_names = overrides.keys().cloned().collect();
    overrides.insert("publishers".into(), collect_publisher_overrides(file, get_variable).into());

    // The server also reads a `public_url` that is given only under `[publishers]`.
    let mut fallbacks = Table::new();
    if let Some(url @ Value::String(_)) =
        file.get("publishers").and_then(|table| table.get("public_url"))
    {
        fallbacks.insert("public_url".into(), url.clone());
    }

    let settings: Settings = Figment::from(Serialized::defaults(fallbacks))
        .merge(Serialized::defaults(file))
        .merge(Serialized::defaults(overrides))
        .extract()
        // The full message can quote a secret value.
        .map_err(|error| anyhow!("the setting {} is invalid", error.path.join(".")))?;
    Ok(Settings { overridden_names, rate_limit_error, ..settings })
}

/// Collects the variables of the top-level text and list settings. A blank one counts as unset.
fn collect_top_level_variables(get_variable: VariableLookup<'_>) -> Table {
    let mut variables = Table::new();
    for name in TEXT_SETTINGS.into_iter().chain(LIST_SETTINGS) {
        let Some(raw_text) = get_variable(name) else { continue };
        let Some(text) = trim_non_blank(&raw_text) else { continue };
        let value = if LIST_SETTINGS.contains(&name) {
            Value::Array(
                text.split([',', ' ']).filter(|item| !item.is_empty()).map(Value::from).collect(),
            )
        } else {
            Value::from(text)
        };
        variables.insert(name.into(), value);
    }
    variables
}

/// Collects what overrides the `[publishers]` table. Here a blank variable restores the default.
fn collect_publisher_overrides(file: &Table, get_variable: VariableLookup<'_>) -> Table {
    let mut overrides = Table::new();
    for name in SHARED_SETTINGS {
        if let Some(value) = file.get(name) {
            overrides.insert(name.into(), value.clone());
        }
    }
    for &name in FetchSettings::NAMES {
        if let Some(text) = get_variable(name) {
            overrides.insert(name.into(), text.into());
        }
    }
    overrides
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str, variables: &[(&str, &str)]) -> Settings {
        let get_variable = |name: &str| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).to_owned())
        };
        merge(&parse_file(text).unwrap(), &get_variable).unwrap()
    }

    #[test]
    fn a_variable_overrides_the_file_unless_it_is_blank() {
        let settings = load(
            "basemap = 'gsi'\nlayers = 'tiles'\nthreads = 2\ncors_origins = ['x']",
            &[("basemap", "off"), ("layers", " "), ("cors_origins", "a, b"), ("rate_limit", "5")],
        );
        assert_eq!(settings.basemap.as_deref(), Some("off"));
        assert_eq!(settings.layers.as_deref(), Some("tiles"));
        assert_eq!(settings.threads.map(usize::from), Some(2));
        assert_eq!(settings.cors_origins.unwrap(), ["a", "b"]);
        assert_eq!(settings.rate_limit, Some(5));
    }

    #[test]
    fn shared_settings_are_read_from_either_level() {
        let text =
            "webhook_url = 'https://a.example'\n[publishers]\npublic_url = 'https://b.example'";
        let settings = load(text, &[]);
        assert_eq!(settings.public_url.as_deref(), Some("https://b.example"));
        assert!(settings.get_fetch_settings().unwrap().webhook_url.is_set());
        let settings = load(text, &[("webhook_url", "")]);
        assert!(!settings.get_fetch_settings().unwrap().webhook_url.is_set());
    }

    #[test]
    fn an_unknown_publisher_setting_fails_only_when_it_is_needed() {
        assert!(load("[publishers]\nunknown = 1", &[]).get_fetch_settings().is_err());
    }

    #[test]
    fn an_unknown_setting_is_reported_with_its_line() {
        let message = parse_file("threads = 1\nthreds = 2").unwrap_err().to_string();
        assert!(message.starts_with("line 2: ") && message.contains("threds"), "{message}");
    }
}
