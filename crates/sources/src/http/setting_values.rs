//! The types of the fetch settings, each with its validation. No error message contains a value,
//! since a value can be a key or a URL with a password.

use anyhow::{Context, Result, bail};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

/// The type of a field of [`super::FetchSettings`].
pub(super) trait SettingValue {
    /// Replaces the default with `text`, which is trimmed and not empty. `name` is for error messages.
    fn set(&mut self, name: &str, text: &str) -> Result<()>;

    fn as_endpoint(&self) -> Option<&Endpoint> {
        None
    }

    fn as_secret(&self) -> Option<&SecretString> {
        None
    }
}

impl SettingValue for Option<String> {
    fn set(&mut self, _name: &str, text: &str) -> Result<()> {
        *self = Some(text.into());
        Ok(())
    }
}

impl SettingValue for Option<SecretString> {
    fn set(&mut self, _name: &str, text: &str) -> Result<()> {
        *self = Some(text.into());
        Ok(())
    }

    fn as_secret(&self) -> Option<&SecretString> {
        self.as_ref()
    }
}

/// An HTTP or HTTPS URL. A configured one is a secret, since its credentials, path or query can be a key.
#[derive(Clone)]
pub struct Endpoint {
    pub(super) default_url: Option<&'static str>,
    configured_url: Option<SecretString>,
}

impl Endpoint {
    pub(super) const UNSET: Self = Self { default_url: None, configured_url: None };

    pub(super) fn with_default(url: &'static str) -> Self {
        Self { default_url: Some(url), configured_url: None }
    }

    /// Returns whether there is a configured or a default URL.
    pub fn is_set(&self) -> bool {
        self.as_str().is_some()
    }

    /// Returns the URL with its secrets.
    pub fn as_str(&self) -> Option<&str> {
        self.configured_url.as_ref().map(ExposeSecret::expose_secret).or(self.default_url)
    }

    pub(super) fn to_url(&self) -> Option<Url> {
        parse_http_url(self.as_str()?)
    }

    /// Returns the URL, or an error that names the setting `name`.
    pub(super) fn require_url(&self, name: &str) -> Result<Url> {
        self.to_url().with_context(|| format!("the setting {name} must be an http or https URL"))
    }
}

impl SettingValue for Endpoint {
    fn set(&mut self, name: &str, text: &str) -> Result<()> {
        self.configured_url = Some(text.into());
        self.require_url(name).map(drop)
    }

    fn as_endpoint(&self) -> Option<&Endpoint> {
        Some(self)
    }
}

/// A whole number from `MIN` to 3700.
#[derive(Clone, Copy)]
pub struct BoundedNumber<const MIN: u32>(pub u32);

impl<const MIN: u32> SettingValue for BoundedNumber<MIN> {
    fn set(&mut self, name: &str, text: &str) -> Result<()> {
        const MAX: u32 = 3700;
        match text.parse() {
            Ok(number) if (MIN..=MAX).contains(&number) => self.0 = number,
            _ => bail!("the setting {name} must be a whole number from {MIN} to {MAX}"),
        }
        Ok(())
    }
}

/// Returns `None` unless `text` is an HTTP or HTTPS URL.
pub(super) fn parse_http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
