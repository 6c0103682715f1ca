//! Where a value came from: the retrieval that delivered it, and the retrieved bytes.

mod published_url;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tochi_geo::{Bounds, Point};
use utoipa::ToSchema;

pub use self::published_url::{OMITTED_PATH, PublishedUrl, deserialize_published_url};
use crate::time::{Edition, Instant};

/// The URL prefix of a file that a user supplied.
const LOCAL_URL_PREFIX: &str = "file:";
/// Starts the URL fragment of a file that is read only within a bounding box, called a window.
const WINDOW_FRAGMENT_PREFIX: &str = "#bbox=";

/// Returns the SHA-256 of `bytes` in hexadecimal, which identifies a payload or any other object.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A stored file, with exactly the bytes that its publisher delivered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Payload {
    /// The file's name, or its path in a ZIP. It never includes a directory of the user's disk.
    pub name: String,
    pub sha256: String,
    pub bytes: u64,
    /// The key in the payload store, which ends in `.gz` if the object is compressed.
    pub object: String,
    /// The text encoding that was requested with `tochi ingest --encoding`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
}

impl Payload {
    /// Returns the last segment of the name.
    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }
}

/// One retrieval of one file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Citation {
    /// The URL, whose fragment names the member of a ZIP or the window that was read. Public output
    /// must use [`Citation::get_published_url`] instead.
    pub url: String,
    pub edition: Edition,
    pub retrieved_at: Instant,
    /// The retrieved files. An unzipped Shapefile has several, with its attribute table first.
    pub payloads: Vec<Payload>,
}

impl Citation {
    /// Returns the URL that cites a user-supplied file at `location`.
    pub fn format_local_url(location: &str) -> String {
        format!("{LOCAL_URL_PREFIX}{location}")
    }

    /// Returns the location in the `url` of a user-supplied file, or `None` for a download.
    pub fn parse_local_url(url: &str) -> Option<&str> {
        url.strip_prefix(LOCAL_URL_PREFIX)
    }

    /// Returns the URL without any part that could contain an operator's secret.
    pub fn get_published_url(&self) -> PublishedUrl<'_> {
        PublishedUrl::new(&self.url, self.main_payload_name())
    }

    /// Returns whether the file was downloaded from its publisher, and not supplied by a user.
    pub fn is_fetched(&self) -> bool {
        Self::parse_local_url(&self.url).is_none()
    }

    /// Returns the name of the file that was read, which may be a member of a ZIP payload.
    pub fn location(&self) -> &str {
        if let Some(path) = Self::parse_local_url(&self.url) {
            return path;
        }
        match self.url.split_once('#') {
            Some((_, member_name)) if self.parse_window().is_none() => member_name,
            _ => self.main_payload_name(),
        }
    }

    /// Returns the URL fragment for a file of which only `window` is read.
    pub fn format_window_fragment(window: Bounds) -> String {
        let edges = window.to_degrees().map(|degrees| degrees.to_string());
        format!("{WINDOW_FRAGMENT_PREFIX}{}", edges.join(","))
    }

    /// Returns `url` without its window fragment, or `None` if it has no such fragment.
    ///
    /// ```
    /// use tochi_model::Citation;
    ///
    /// let url = "https://a.example/b.pbf";
    /// assert_eq!(Citation::strip_window_fragment(&format!("{url}#bbox=1,2,3,4")), Some(url));
    /// assert_eq!(Citation::strip_window_fragment(url), None);
    /// ```
    pub fn strip_window_fragment(url: &str) -> Option<&str> {
        url.split_once(WINDOW_FRAGMENT_PREFIX).map(|(file_url, _)| file_url)
    }

    /// Returns the window that [`Citation::format_window_fragment`] added to the URL, if any.
    pub fn parse_window(&self) -> Option<Bounds> {
        if !self.is_fetched() {
            return None;
        }
        let (_, bbox) = self.url.split_once(WINDOW_FRAGMENT_PREFIX)?;
        let edges: Vec<_> = bbox.split(',').map(|edge| edge.parse().ok()).collect::<Option<_>>()?;
        let [west, south, east, north] = edges[..] else { return None };
        Some(Bounds::from_points([
            Point::from_degrees(west, south)?,
            Point::from_degrees(east, north)?,
        ]))
    }

    /// Returns the SHA-256 of each payload.
    pub fn list_hashes(&self) -> Vec<&str> {
        self.payloads.iter().map(|payload| payload.sha256.as_str()).collect()
    }

    /// Returns the text encoding that the user has requested for the document, if any.
    pub fn encoding(&self) -> Option<&str> {
        self.payloads.first()?.encoding.as_deref()
    }

    fn main_payload_name(&self) -> &str {
        self.payloads.first().map_or("", |payload| &payload.name)
    }
}
