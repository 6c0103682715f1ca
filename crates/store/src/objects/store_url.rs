//! Parses and compares the locations of object stores.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

/// The location of an object store: a local directory, or `s3://bucket/prefix`.
#[derive(Clone)]
pub enum StoreUrl {
    Directory(PathBuf),
    Bucket { name: String, prefix: String },
}

impl StoreUrl {
    /// Fails if `path` looks like a URL, even a mistyped one such as `s3:/bucket`, which would
    /// otherwise be created as a directory.
    pub fn check_is_not_url(path: &Path) -> Result<()> {
        // A single letter is a Windows drive.
        let is_scheme = |prefix: &str| {
            prefix.len() > 1 && prefix.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        ensure!(
            !path.to_string_lossy().split_once(":/").is_some_and(|(prefix, _)| is_scheme(prefix)),
            "expected a directory, but the value looks like a URL"
        );
        Ok(())
    }

    /// Returns whether `other` is this location or lies below it.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        let resolve = |path: &PathBuf| {
            path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_default()
        };
        match (self, other) {
            (Self::Directory(outer), Self::Directory(inner)) => {
                resolve(inner).starts_with(resolve(outer))
            }
            _ => format!("{other}/").starts_with(&format!("{self}/")),
        }
    }
}

/// No error quotes the text, since it may hold a secret key.
impl FromStr for StoreUrl {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some((scheme, rest)) = text.split_once("://") else {
            Self::check_is_not_url(text.as_ref())
                .context("expected a directory, or s3://bucket/prefix")?;
            return Ok(Self::Directory(text.into()));
        };
        ensure!(
            !rest.contains(['@', '?']),
            "the URL must not contain credentials or options; set those in the AWS_ variables"
        );
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        ensure!(
            scheme.eq_ignore_ascii_case("s3") && !name.is_empty() && !name.contains(':'),
            "expected a directory, or s3://bucket/prefix with the server in AWS_ENDPOINT_URL"
        );
        Ok(Self::Bucket { name: name.into(), prefix: prefix.trim_matches('/').into() })
    }
}

impl Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(path) => path.display().fmt(f),
            Self::Bucket { name, prefix } if prefix.is_empty() => write!(f, "s3://{name}"),
            Self::Bucket { name, prefix } => write!(f, "s3://{name}/{prefix}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_url(text: &str) -> StoreUrl {
        text.parse().unwrap()
    }

    #[test]
    fn other_schemes_credentials_and_mistyped_urls_are_rejected() {
        for text in ["https://host/bucket", "s3://key:secret@bucket", "s3:/bucket", "s3://"] {
            assert!(text.parse::<StoreUrl>().is_err(), "{text}");
        }
        assert_eq!(parse_url("S3://bucket/a/b/").to_string(), "s3://bucket/a/b");
    }

    #[test]
    fn a_prefix_contains_only_whole_path_segments() {
        let outer = parse_url("s3://bucket/layers");
        assert!(outer.contains(&outer));
        assert!(outer.contains(&parse_url("s3://bucket/layers/photos")));
        assert!(!outer.contains(&parse_url("s3://bucket/layers-old")));
    }
}
