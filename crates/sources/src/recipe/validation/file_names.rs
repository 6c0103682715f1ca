//! Validates the file name patterns of a [`Recipe`], and the names that its URLs give.

use super::error::{ValidationResult, require};
use crate::recipe::{FileNamePattern, Recipe};

fn require_valid_patterns(patterns: &[FileNamePattern], path: &str) -> ValidationResult {
    patterns.iter().enumerate().try_for_each(|(index, pattern)| match pattern.get_regex() {
        Ok(_) => Ok(()),
        Err(message) => require(false, format!("{path}/{index}"), message),
    })
}

impl Recipe {
    /// Compiles every pattern.
    pub(in crate::recipe) fn validate_file_names(&self) -> ValidationResult {
        require_valid_patterns(&self.names, "names")?;
        for (index, file) in self.files.iter().enumerate() {
            require_valid_patterns(&file.names, &format!("files/{index}/names"))?;
            let path = format!("files/{index}/tokyo_datum_zips");
            require_valid_patterns(&file.tokyo_datum_zips, &path)?;
        }
        for (index, download) in self.downloads.iter().enumerate() {
            require_valid_patterns(&download.names, &format!("downloads/{index}/names"))?;
            let path = format!("downloads/{index}/other_names");
            require_valid_patterns(&download.other_names, &path)?;
        }
        Ok(())
    }

    /// Validates `[direct_download]` of a user's recipe, whose shorthands must be expanded.
    pub(super) fn validate_direct_download(&self) -> ValidationResult {
        let Some(download) = &self.direct_download else { return Ok(()) };
        require(
            download.endpoint.is_none(),
            "direct_download/endpoint",
            "only built-in layers have an `endpoint`; write the whole URL in `url`",
        )?;
        let path = "direct_download/url";
        let (url, file_name) = download.format_url("13");
        let is_public_url = url::Url::parse(&url).is_ok_and(|url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
        });
        require(is_public_url, path, "`url` must be an http or https URL with no credentials")?;
        let has_edition = self
            .match_file_name(&file_name)
            .is_some_and(|(layout, info)| layout.undated || info.year.or(layout.edition).is_some());
        require(
            has_edition,
            path,
            format!("{file_name:?} must fit a pattern that has a year, `edition` or `undated`"),
        )
    }
}
