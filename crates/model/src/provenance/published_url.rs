//! The form in which a citation's URL may be shown.
//!
//! The path of a download endpoint that an operator has configured can contain a secret, and version
//! 0.1.0 stored such paths. A server cannot compare a URL with the download settings, since it does not
//! have them, so the rule depends on the URL alone.

use std::fmt::{self, Display};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Replaces the part of a path that is withheld.
pub const OMITTED_PATH: &str = "/.../";

/// The hosts of the default endpoints, and of the files that their catalogues link to.
const PUBLISHER_HOSTS: [&str; 18] = [
    "api.edinet-fsa.go.jp",
    "api.plateauview.mlit.go.jp",
    "assets.cms.plateau.reearth.io",
    "commons.wikimedia.org",
    "data.address-br.digital.go.jp",
    "download.geofabrik.de",
    "gic-plateau.s3.ap-northeast-1.amazonaws.com",
    "hinanmap.gsi.go.jp",
    "nlftp.mlit.go.jp",
    "overpass-api.de",
    "query.wikidata.org",
    "upload.wikimedia.org",
    "www.e-stat.go.jp",
    "www.geospatial.jp",
    "www.j-shis.bosai.go.jp",
    "www.kunijiban.pwri.go.jp",
    "www.reinfolib.mlit.go.jp",
    "www.stat.go.jp",
];

/// Displays a URL on a publisher's host unchanged. On any other host it withholds the path, apart from
/// the file's name. The query and the fragment are kept, because the query of a configured endpoint is
/// never stored.
#[derive(Clone, Copy)]
pub struct PublishedUrl<'a> {
    url: &'a str,
    payload_name: &'a str,
}

impl<'a> PublishedUrl<'a> {
    /// Wraps `url`. The last segment of its path is kept only if it is also a segment of `payload_name`.
    pub fn new(url: &'a str, payload_name: &'a str) -> Self {
        Self { url, payload_name }
    }
}

impl Display for PublishedUrl<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((scheme @ ("http" | "https"), rest)) = self.url.split_once("://") else {
            return f.write_str(self.url);
        };
        let suffix_start = rest.find(['?', '#']).unwrap_or(rest.len());
        let (host_and_path, suffix) = rest.split_at(suffix_start);
        let path_start = host_and_path.find('/').unwrap_or(host_and_path.len());
        let (host, path) = host_and_path.split_at(path_start);
        if PUBLISHER_HOSTS.contains(&host) || path.starts_with(OMITTED_PATH) {
            return f.write_str(self.url);
        }
        let last_segment = path.rsplit('/').next().unwrap_or_default();
        let is_file_name = self.payload_name.split('/').any(|segment| segment == last_segment);
        let file_name = if is_file_name { last_segment } else { "" };
        if path.trim_start_matches('/') == file_name {
            return f.write_str(self.url);
        }
        write!(f, "{scheme}://{host}{OMITTED_PATH}{file_name}{suffix}")
    }
}

impl Serialize for PublishedUrl<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Deserializes a stored URL into its published form, for `#[serde(deserialize_with)]`.
pub fn deserialize_published_url<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<String, D::Error> {
    Ok(PublishedUrl::new(&String::deserialize(deserializer)?, "").to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_on_an_operators_host_is_withheld() {
        for (url, expected) in [
            ("https://m.example/KEY/abr/a.zip#a.csv", "https://m.example/.../a.zip#a.csv"),
            ("https://m.example/KEY", "https://m.example/.../"),
            ("http://m.example:81/KEY/api?data=a/b", "http://m.example:81/.../?data=a/b"),
            ("https://overpass-api.de.example/KEY/", "https://overpass-api.de.example/.../"),
        ] {
            assert_eq!(PublishedUrl::new(url, "a.zip").to_string(), expected);
        }
        for url in [
            "https://nlftp.mlit.go.jp/ksj/gml/b.zip",
            "https://m.example/.../gml/b.zip",
            "https://m.example/a.zip",
            "https://m.example/?q=1",
            "file:in/b.zip",
        ] {
            assert_eq!(PublishedUrl::new(url, "a.zip").to_string(), url);
        }
    }
}
