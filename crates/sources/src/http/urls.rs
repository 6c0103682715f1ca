//! Builds the URL of a request from the settings, and removes secrets from URLs and messages.

use anyhow::{Context, Result};
use secrecy::ExposeSecret;
use tochi_model::{OMITTED_PATH, PublishedUrl};
use url::Url;

use super::setting_values::parse_http_url;
use super::{Endpoint, FetchSettings, Request};

/// Shorter secrets are not redacted, since they would match ordinary words.
const MIN_REDACTED_LENGTH: usize = 4;

/// Whether a URL keeps the query of its endpoint or link, which can be a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SecretQuery {
    Include,
    Omit,
}

impl FetchSettings {
    /// Returns the URL in the setting `name`.
    pub(crate) fn get_endpoint_url(&self, name: &str) -> Result<Url> {
        let endpoint = self.iter_endpoints().find(|&(setting, _)| setting == name);
        endpoint.with_context(|| format!("there is no URL setting {name}"))?.1.require_url(name)
    }

    /// Returns the URL to display and to cite. It lacks the username, password and query of its endpoint,
    /// and also the endpoint's path unless that is the default one.
    pub fn get_public_url(&self, request: &Request) -> Result<String> {
        let url = self.get_unredacted_url(request)?;
        let origin = url.origin();
        let Some(setting) = &request.endpoint else {
            // A mirror's catalog can link to files below the mirror's secret path.
            if self.iter_custom_endpoints().any(|(.., custom)| custom.origin() == origin) {
                return Ok(PublishedUrl::new(url.as_str(), &request.name).to_string());
            }
            return Ok(url.into());
        };
        if self.iter_custom_endpoints().all(|(name, ..)| name != setting) {
            return Ok(url.into());
        }
        // The file name keeps the URLs of two endpoints on one host distinct.
        let path = match request.path.split('?').next() {
            None | Some("") => &request.name,
            Some(path) => path,
        };
        let query = url.query().map_or_default(|query| format!("?{query}"));
        Ok(format!("{}{OMITTED_PATH}{path}{query}", origin.ascii_serialization()))
    }

    /// Returns the public URL without its query, which is long and does not explain an error.
    pub fn get_display_url(&self, request: &Request) -> Result<String> {
        let url = self.get_public_url(request)?;
        Ok(url.split('?').next().unwrap_or_default().to_owned())
    }

    /// Returns the URL that identifies a download. It lacks the username, password and query of its
    /// endpoint, but has the endpoint's path, so it must never be displayed.
    pub fn get_unredacted_url(&self, request: &Request) -> Result<Url> {
        let mut url = self.build_url(request, SecretQuery::Omit)?;
        // These fail only for a URL without a host.
        url.set_username("").and(url.set_password(None)).unwrap_or_default();
        Ok(url)
    }

    /// Joins the path and query of `request` to its endpoint.
    pub(super) fn build_url(&self, request: &Request, secret_query: SecretQuery) -> Result<Url> {
        let Some(setting) = &request.endpoint else {
            let mut url = parse_http_url(&request.path)
                .context("the publisher gave a link that is not an http or https URL")?;
            if secret_query == SecretQuery::Omit {
                url.set_query(None);
            }
            url.set_fragment(None);
            return Ok(url);
        };
        let mut url = self.get_endpoint_url(setting)?;
        let (path, request_query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        if !path.is_empty() {
            url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        }
        let mut queries = vec![request_query];
        if secret_query == SecretQuery::Include {
            queries.extend(url.query());
        }
        queries.retain(|query| !query.is_empty());
        let query = queries.join("&");
        url.set_fragment(None);
        url.set_query((!query.is_empty()).then_some(&query));
        Ok(url)
    }

    /// Replaces every key, username, password and custom path segment in `text`, since a server may quote
    /// the request in its error.
    pub(crate) fn redact_secrets(&self, mut text: String) -> String {
        let keys = self.list_values().into_iter().filter_map(|(_, value)| value.as_secret());
        let mut secrets: Vec<String> = keys.map(|key| key.expose_secret().into()).collect();
        for url in self.iter_endpoints().filter_map(|(_, endpoint)| endpoint.to_url()) {
            secrets.push(url.username().into());
            secrets.extend(url.password().into_iter().chain(url.query()).map(String::from));
            secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        }
        for (name, default_url, url) in self.iter_custom_endpoints() {
            // A word of the setting's name or default, as in `/overpass/api`, is not a secret.
            let is_custom =
                |segment: &&str| !name.contains(segment) && !default_url.contains(segment);
            secrets.extend(url.path().split('/').filter(is_custom).map(String::from));
        }
        // A secret that contains another must be replaced first.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets.iter().filter(|secret| secret.len() >= MIN_REDACTED_LENGTH) {
            text = text.replace(secret, "…");
        }
        text
    }

    fn iter_endpoints(&self) -> impl Iterator<Item = (&'static str, &Endpoint)> {
        let values = self.list_values().into_iter();
        values.filter_map(|(name, value)| Some((name, value.as_endpoint()?)))
    }

    /// Iterates over the name, default URL and URL of each endpoint whose path the operator chose.
    fn iter_custom_endpoints(&self) -> impl Iterator<Item = (&'static str, &'static str, Url)> {
        self.iter_overridden_endpoints()
            .filter(|(.., url)| !url.path().trim_end_matches('/').is_empty())
    }

    /// Returns whether the URL in the setting `name` differs from its default.
    pub(crate) fn is_endpoint_overridden(&self, name: &str) -> bool {
        self.iter_overridden_endpoints().any(|(setting, ..)| setting == name)
    }

    /// Iterates over the name, default URL and URL of each endpoint that differs from its default.
    fn iter_overridden_endpoints(&self) -> impl Iterator<Item = (&'static str, &'static str, Url)> {
        self.iter_endpoints().filter_map(|(name, endpoint)| {
            let url = endpoint.to_url()?;
            let default_url = endpoint.default_url.unwrap_or_default();
            let path = url.path().trim_end_matches('/');
            let is_default = format!("{}{path}", url.origin().ascii_serialization()) == default_url;
            (!is_default).then_some((name, default_url, url))
        })
    }
}

#[cfg(test)]
mod tests {
    use tochi_model::Source;

    use super::*;

    #[test]
    fn default_endpoints_are_cited_and_published_in_full() {
        let settings = FetchSettings::default();
        for (name, endpoint) in settings.iter_endpoints() {
            let Some(default_url) = endpoint.default_url else { continue };
            let request = Request::new(Source::Abr, name, "a/b.zip", "b.zip");
            let url = settings.get_public_url(&request).unwrap();
            assert_eq!(url, format!("{default_url}/a/b.zip"));
            assert_eq!(PublishedUrl::new(&url, "b.zip").to_string(), url);
        }
    }

    #[test]
    fn credentials_path_and_query_of_custom_endpoint_are_redacted() {
        let custom_url = "https://KEY1:KEY2@m.example/KEY3/abr?key=KEY4";
        let settings = FetchSettings::from_pairs([("abr_url", custom_url)]).unwrap();
        let request = Request::new(Source::Abr, "abr_url", "a/b.zip?page=2", "b.zip");
        assert_eq!(
            settings.get_public_url(&request).unwrap(),
            "https://m.example/.../a/b.zip?page=2"
        );
        let link = Request::from_url(Source::Abr, "https://m.example/KEY3/c/b.zip", "b.zip");
        assert_eq!(settings.get_public_url(&link).unwrap(), "https://m.example/.../b.zip");
        assert_eq!(settings.redact_secrets("KEY1 KEY2 /KEY3/abr KEY4".into()), "… … /…/abr …");
    }
}
