//! The `[publishers]` table of `tochi.toml`: endpoints, keys and limits for downloading.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use regex::Regex;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::Value as Json;

use super::setting_values::{BoundedNumber, Endpoint, SettingValue};

/// Defines [`FetchSettings`] from one row for each setting: its name, its type and its default.
macro_rules! define_settings {
    ($($(#[$attribute:meta])* $name:ident: $type:ty = $default:expr,)*) => {
        /// The validated settings for downloading. Each field has the name of its setting.
        ///
        /// The type is deliberately not `Debug` or `Serialize`, since it holds keys and passwords.
        #[derive(Clone, Deserialize)]
        #[serde(try_from = "BTreeMap<String, Json>")]
        pub struct FetchSettings {
            $($(#[$attribute])* pub $name: $type,)*
        }

        impl Default for FetchSettings {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl FetchSettings {
            /// The names of all settings.
            pub const NAMES: &[&str] = &[$(stringify!($name),)*];

            pub(super) fn list_values(&self) -> Vec<(&'static str, &dyn SettingValue)> {
                vec![$((stringify!($name), &self.$name),)*]
            }

            fn find_value_mut(&mut self, name: &str) -> Option<&mut dyn SettingValue> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)*
                    _ => None,
                }
            }
        }
    };
}

define_settings! {
    abr_url: Endpoint = Endpoint::with_default("https://data.address-br.digital.go.jp"),
    estat_url: Endpoint = Endpoint::with_default("https://www.e-stat.go.jp/gis/statmap-search/data"),
    mesh_list_url: Endpoint = Endpoint::with_default("https://www.stat.go.jp/data/mesh/csv"),
    plateau_url: Endpoint = Endpoint::with_default("https://api.plateauview.mlit.go.jp/datacatalog/citygml"),
    plateau_codelists_url: Endpoint = Endpoint::with_default("https://www.geospatial.jp/iur/codelists/3.2"),
    ckan_url: Endpoint = Endpoint::with_default("https://www.geospatial.jp/ckan/api/3/action"),
    ksj_url: Endpoint = Endpoint::with_default("https://nlftp.mlit.go.jp/ksj"),
    reinfolib_url: Endpoint = Endpoint::with_default("https://www.reinfolib.mlit.go.jp/ex-api/external"),
    reinfolib_key: Option<SecretString> = None,
    kunijiban_url: Endpoint = Endpoint::with_default("https://www.kunijiban.pwri.go.jp/viewer"),
    jshis_url: Endpoint = Endpoint::with_default("https://www.j-shis.bosai.go.jp/map/JSHIS2/data"),
    shelters_url: Endpoint = Endpoint::with_default("https://hinanmap.gsi.go.jp/hinanjocp/defaultFtpData"),
    overpass_url: Endpoint = Endpoint::with_default("https://overpass-api.de/api/interpreter"),
    /// The largest total area to query Overpass for. Above it, regional extracts are downloaded.
    overpass_most_km2: BoundedNumber<0> = BoundedNumber(150),
    osm_extracts_url: Endpoint = Endpoint::with_default("https://download.geofabrik.de/asia/japan"),
    wikidata_url: Endpoint = Endpoint::with_default("https://query.wikidata.org/sparql"),
    commons_url: Endpoint = Endpoint::with_default("https://commons.wikimedia.org/w/api.php"),
    edinet_url: Endpoint = Endpoint::with_default("https://api.edinet-fsa.go.jp/api/v2"),
    edinet_key: Option<SecretString> = None,
    /// The number of past days to search for filings.
    edinet_days: BoundedNumber<1> = BoundedNumber(400),
    green_url: Endpoint = Endpoint::UNSET,
    mankan_url: Endpoint = Endpoint::UNSET,
    foursquare_url: Endpoint = Endpoint::UNSET,
    /// The names of the files below `foursquare_url`, separated by commas. Each can have a range of numbers.
    foursquare_files: Option<String> = None,
    foursquare_token: Option<SecretString> = None,
    nominatim_url: Endpoint = Endpoint::UNSET,
    /// With `nominatim_version`, the product token that identifies the operator to the provider.
    nominatim_identity: Option<String> = None,
    nominatim_version: Option<String> = None,
    /// The operator's acknowledgement of the request rate, which must be 60.
    nominatim_per_minute: Option<String> = None,
    /// How publishers can reach the operator. It is sent in the `User-Agent` header.
    contact: Option<String> = None,
    /// Where update notices are posted.
    webhook_url: Endpoint = Endpoint::UNSET,
    /// The address of this deployment's public server.
    public_url: Endpoint = Endpoint::UNSET,
    /// The timeout for connecting, and for each read of a response body. The name is that of the setting.
    patience_seconds: BoundedNumber<1> = BoundedNumber(60),
}

/// The domains of the OpenStreetMap Foundation, whose Nominatim server forbids bulk use.
const FORBIDDEN_NOMINATIM_DOMAINS: [&str; 5] =
    ["openstreetmap.org", "openstreetmap.com", "openstreetmap.net", "osm.org", "openstreetmap.io"];

impl FetchSettings {
    /// Builds validated settings from names and values. A blank value keeps the default.
    pub fn from_pairs(
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        let mut settings = Self::default();
        for (name, text) in pairs {
            let name = name.as_ref();
            let Some(value) = settings.find_value_mut(name) else {
                bail!(
                    "[publishers] has no setting {name}; expected one of {}",
                    Self::NAMES.join(", ")
                );
            };
            let text = text.as_ref().trim();
            if !text.is_empty() {
                value.set(name, text)?;
            }
        }
        settings.validate_nominatim()?;
        Ok(settings)
    }

    /// Requires either none or all of the settings for reverse geocoding, and a permitted server.
    fn validate_nominatim(&self) -> Result<()> {
        let required = [
            ("nominatim_url", self.nominatim_url.is_set()),
            ("nominatim_identity", self.nominatim_identity.is_some()),
            ("nominatim_version", self.nominatim_version.is_some()),
            ("nominatim_per_minute", self.nominatim_per_minute.is_some()),
        ];
        let missing: Vec<_> =
            required.iter().filter(|(_, is_set)| !is_set).map(|&(name, _)| name).collect();
        if missing.len() == required.len() {
            return Ok(());
        }
        ensure!(missing.is_empty(), "reverse geocoding also needs {}", missing.join(", "));
        ensure!(
            self.nominatim_per_minute.as_deref() == Some("60"),
            "nominatim_per_minute can only be 60"
        );
        // The URL parser has normalized letter case, percent escapes and full-width letters.
        let url = self.nominatim_url.require_url("nominatim_url")?;
        let host = format!(".{}", url.host_str().unwrap_or_default().trim_end_matches('.'));
        ensure!(
            !FORBIDDEN_NOMINATIM_DOMAINS.iter().any(|domain| host.ends_with(&format!(".{domain}"))),
            "nominatim_url must not be OpenStreetMap's own server, whose policy forbids bulk use"
        );
        Ok(())
    }

    /// Returns the value of the `User-Agent` header, with the product token `prefix` first.
    pub(super) fn format_user_agent(&self, prefix: Option<&str>) -> String {
        let prefix = prefix.map_or_default(|prefix| format!("{prefix} "));
        let version = env!("CARGO_PKG_VERSION");
        let contact = self.contact.as_ref().map_or_default(|contact| format!("; {contact}"));
        format!("{prefix}tochi/{version} (a building registry of Japan's open data{contact})")
    }

    /// Returns whether `contact` has what Wikimedia accepts: an e-mail address, a URL or a wiki user.
    pub(super) fn has_valid_contact(&self) -> bool {
        static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
            let email = "[[:word:].+-]+@[[:word:]-]*[[:alpha:]][[:word:]-]*[.][[:alpha:]]{2}";
            Regex::new(&format!(r"{email}|https?://[[:alnum:]]|\[\[[Uu]ser:[[:word:] .()-]+\]\]"))
                .ok()
        });
        PATTERN
            .as_ref()
            .zip(self.contact.as_ref())
            .is_some_and(|(pattern, text)| pattern.is_match(text))
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.patience_seconds.0.into())
    }
}

/// A number or a boolean counts as its text, since an environment variable is always text and a key
/// may be all digits.
impl TryFrom<BTreeMap<String, Json>> for FetchSettings {
    type Error = anyhow::Error;

    fn try_from(table: BTreeMap<String, Json>) -> Result<Self> {
        Self::from_pairs(table.into_iter().map(|(name, value)| match value {
            Json::String(text) => (name, text),
            Json::Null => (name, String::new()),
            other => (name, other.to_string()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_error(name: &str, value: &str) -> String {
        FetchSettings::from_pairs([(name, value)]).err().unwrap().to_string()
    }

    #[test]
    fn deserialization_accepts_numbers_and_text_and_ignores_blank_values() {
        let settings: FetchSettings =
            toml::from_str("edinet_days = 3\npatience_seconds = ' 9 '\noverpass_most_km2 = ''")
                .unwrap();
        assert_eq!(settings.edinet_days.0, 3);
        assert_eq!(settings.timeout(), Duration::from_secs(9));
        assert_eq!(settings.overpass_most_km2.0, 150);
    }

    #[test]
    fn errors_name_the_setting_and_omit_its_value() {
        assert_eq!(
            get_error("abr_url", "ftp://user:KEY@m.example"),
            "the setting abr_url must be an http or https URL"
        );
        assert_eq!(
            get_error("edinet_days", "0"),
            "the setting edinet_days must be a whole number from 1 to 3700"
        );
        assert!(get_error("edinet_kye", "KEY").contains("no setting edinet_kye"));
    }
}
