//! Selects the proxy for a URL from the environment variables that curl reads.
//!
//! `ureq` would use one proxy for both schemes, and connect directly if a variable is invalid.

use hyper_util::client::proxy::matcher::Matcher;
use ureq::Proxy;
use ureq::http::Uri;

use crate::http::{FailureKind, RequestError};

/// For each scheme, its variables in order of precedence.
const HTTP_VARIABLES: [&str; 4] = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
const HTTPS_VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const EXCLUSION_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];
/// Gives [`Matcher`] a proxy to return for each host that is not excluded. It is never requested.
const PLACEHOLDER_PROXY: &str = "http://proxy.invalid";

/// An environment variable that is set and not blank.
pub(super) struct ProxyVariable {
    pub name: &'static str,
    value: String,
}

impl ProxyVariable {
    /// Parses the value. The error omits it, since it can contain a password.
    pub fn parse(&self) -> Result<Proxy, RequestError> {
        Proxy::new(&self.value).map_err(|_| {
            let cause = format!(
                "{} is not a proxy's URL, such as http://proxy.example:8080 or socks5h://proxy.example:1080",
                self.name
            );
            RequestError { advice: None, ..RequestError::new(FailureKind::Proxy, cause) }
        })
    }
}

/// The proxy of each scheme, and the hosts that are reached without one.
pub(super) struct ProxySettings {
    http: Option<ProxyVariable>,
    https: Option<ProxyVariable>,
    exclusions: Matcher,
}

impl ProxySettings {
    pub fn from_environment() -> Self {
        Self::from_lookup(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn from_lookup(get_value: impl Fn(&str) -> Option<String>) -> Self {
        let find_first = |names: &[&'static str]| {
            names.iter().find_map(|&name| {
                let value = get_value(name)?.trim().to_owned();
                (!value.is_empty()).then_some(ProxyVariable { name, value })
            })
        };
        let excluded_hosts = find_first(&EXCLUSION_VARIABLES).map_or_default(|found| found.value);
        Self {
            http: find_first(&HTTP_VARIABLES),
            https: find_first(&HTTPS_VARIABLES),
            exclusions: Matcher::builder().all(PLACEHOLDER_PROXY).no(excluded_hosts).build_lossy(),
        }
    }

    /// Iterates over the variables that apply to either scheme.
    pub fn iter_variables(&self) -> impl Iterator<Item = &ProxyVariable> {
        self.http.iter().chain(&self.https)
    }

    /// Returns the variable that names the proxy for `uri`, or `None` for a direct connection.
    pub fn select_variable(&self, uri: &Uri) -> Option<&ProxyVariable> {
        self.exclusions.intercept(uri)?;
        if uri.scheme_str() == Some("https") { self.https.as_ref() } else { self.http.as_ref() }
    }
}

/// Fails if a proxy variable is invalid. It guards the S3 client, which would then connect directly.
pub fn validate_proxy_variables() -> Result<(), RequestError> {
    ProxySettings::from_environment().iter_variables().try_for_each(|variable| {
        variable.parse()?;
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select_name(variables: &[(&str, &str)], url: &str) -> Option<&'static str> {
        let settings = ProxySettings::from_lookup(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|&(_, value)| value.to_owned())
        });
        settings.select_variable(&url.parse().unwrap()).map(|variable| variable.name)
    }

    #[test]
    fn variable_of_the_scheme_precedes_all_proxy_unless_it_is_blank() {
        let variables =
            [("ALL_PROXY", "socks5://a:1"), ("HTTPS_PROXY", "http://b:2"), ("http_proxy", " ")];
        assert_eq!(select_name(&variables, "https://m.example/"), Some("HTTPS_PROXY"));
        assert_eq!(select_name(&variables, "http://m.example/"), Some("ALL_PROXY"));
        assert_eq!(select_name(&[("HTTP_PROXY", "http://b:2")], "https://m.example/"), None);
    }

    #[test]
    fn no_proxy_matches_subdomains_and_networks() {
        let variables = [("ALL_PROXY", "http://b:2"), ("no_proxy", "corp.example, 10.0.0.0/8")];
        for (url, is_proxied) in [
            ("https://corp.example/", false),
            ("https://mirror.corp.example:8443/", false),
            ("http://10.1.2.3/", false),
            ("https://othercorp.example/", true),
            ("http://11.1.2.3/", true),
        ] {
            assert_eq!(select_name(&variables, url).is_some(), is_proxied, "{url}");
        }
    }
}
