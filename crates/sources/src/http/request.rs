//! Descriptions of what to download. They are stored as JSON in jobs and watches, and that JSON is
//! hashed into keys, so the serialized names and their order must not change.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tochi_formats::io::zip::ZipMember;
use tochi_geo::{Bounds, MeshCode, Municipality};
use tochi_model::layer::FileList;
use tochi_model::{Edition, Payload, SourceName};

use super::FetchSettings;

/// A GET request to a publisher. It contains no credential, so it can be stored and logged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub source: SourceName,
    /// The name of the setting that has the base URL. With `None`, `path` is an absolute URL.
    pub endpoint: Option<String>,
    /// The path and query, relative to the endpoint.
    pub path: String,
    /// The file name to give the response. Its extension selects how the body is validated.
    pub name: String,
}

impl Request {
    /// Creates a request for `path` below the URL in the setting `endpoint`.
    pub(crate) fn new(
        source: impl Into<SourceName>,
        endpoint: &str,
        path: impl Into<String>,
        name: impl Into<String>,
    ) -> Self {
        Self {
            source: source.into(),
            endpoint: Some(endpoint.into()),
            path: path.into(),
            name: name.into(),
        }
    }

    /// Creates a request for an absolute `url`, such as a link in a publisher's listing.
    pub(crate) fn from_url(source: impl Into<SourceName>, url: &str, name: &str) -> Self {
        Self { source: source.into(), endpoint: None, path: url.into(), name: name.into() }
    }
}

/// A file to download and parse, with what its listing says about it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DownloadSpec {
    pub request: Request,
    /// If this is undated, the edition is taken from the response.
    pub edition: Edition,
    /// The ZIP member to download by a range request, instead of the whole file.
    pub member: Option<ZipMember>,
    /// With `municipality` and `bounds`, the extent that the file describes, as far as it is known.
    /// A mesh is a square of Japan's standard grid.
    pub mesh: Option<MeshCode>,
    pub municipality: Option<Municipality>,
    pub bounds: Option<Bounds>,
    /// The size in the publisher's listing, which may be rounded.
    pub bytes: Option<u64>,
    /// Distinguishes successive files at one URL when the listing gives no size.
    pub version: Option<String>,
    /// The publisher's terms, if they restrict redistribution.
    pub restriction: Option<String>,
    /// For a file of a whole region, the boxes to parse.
    pub windows: Vec<Bounds>,
    /// Whether the file has every record of its extent, so that records it lacks are withdrawn.
    pub is_complete: bool,
    /// For a layer's file, all files that the publisher lists for its region.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub required_files: Option<FileList>,
    /// Whether status 404 is a valid result.
    pub is_optional: bool,
    /// Whether a cached download can be used without revalidation.
    #[serde(rename = "is_lasting")]
    pub is_immutable: bool,
    /// Another request for the same data. At another endpoint it is sent if this one's publisher fails, and at
    /// the same endpoint only after status 400.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Box<Self>>,
    /// A request for this item and several others. Its response stands in for that to `request` if it
    /// contains the item, and is then cached for the item alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_request: Option<Request>,
    /// Further members of the same ZIP that the parser reads with `member`, such as code lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub companions: Vec<ZipMember>,
}

impl DownloadSpec {
    /// Returns the fallback if it is the same request in another form, for the same endpoint.
    pub fn find_alternative_form(&self) -> Option<&Self> {
        let fallback = self.fallback.as_deref();
        fallback.filter(|fallback| fallback.request.endpoint == self.request.endpoint)
    }

    /// Returns the download of each of `companions`.
    pub fn list_companion_specs(&self) -> impl Iterator<Item = Self> {
        self.companions.iter().map(|member| Self {
            member: Some(member.clone()),
            is_immutable: self.is_immutable,
            ..self.request.clone().into()
        })
    }

    /// Returns the number of bytes to transfer, if the listing gives it.
    pub fn download_size(&self) -> Option<u64> {
        self.member.as_ref().map(|member| member.span.end - member.span.start).or(self.bytes)
    }

    /// Returns the key of this file in the download cache, which differs for another file at the same
    /// URL as far as the listing shows. The key can contain an endpoint's secret path, so no message
    /// may include it.
    pub fn cache_key(&self, settings: &FetchSettings) -> Result<String> {
        let url = settings.get_unredacted_url(&self.request)?;
        Ok(match (&self.member, self.bytes, &self.version) {
            (Some(member), ..) => format!("{url}#{} {} {}", member.name, member.size, member.crc),
            (None, Some(bytes), _) => format!("{url}#{bytes}"),
            (None, None, Some(version)) => format!("{url}#{version}"),
            (None, None, None) => url.into(),
        })
    }
}

impl From<Request> for DownloadSpec {
    fn from(request: Request) -> Self {
        Self {
            request,
            edition: Edition::default(),
            member: None,
            mesh: None,
            municipality: None,
            bounds: None,
            bytes: None,
            version: None,
            restriction: None,
            windows: Vec::new(),
            is_complete: false,
            required_files: None,
            is_optional: false,
            is_immutable: false,
            fallback: None,
            batch_request: None,
            companions: Vec::new(),
        }
    }
}

/// The downloads of one unit, which are admitted or rejected together.
#[derive(Clone, Serialize, Deserialize)]
pub struct DownloadBatch {
    /// The name of the unit.
    pub name: String,
    /// All have the same source and edition.
    #[serde(rename = "wanted")]
    pub specs: Vec<DownloadSpec>,
}

impl From<DownloadSpec> for DownloadBatch {
    fn from(spec: DownloadSpec) -> Self {
        Self { name: spec.request.name.clone(), specs: vec![spec] }
    }
}

/// The HTTP validators that identify one version of a file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Validators {
    pub(super) etag: Option<String>,
    pub(super) last_modified: Option<String>,
}

impl Validators {
    /// Returns whether the server sent no validator, so that no conditional request is possible.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns a validator that `If-Range` accepts, which a weak ETag is not.
    pub(super) fn get_strong_validator(&self) -> Option<&String> {
        self.etag.as_ref().filter(|etag| !etag.starts_with("W/")).or(self.last_modified.as_ref())
    }

    /// Returns whether a validator that both have differs. A response with status 206 can omit one.
    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        [(&self.etag, &other.etag), (&self.last_modified, &other.last_modified)]
            .into_iter()
            .any(|pair| matches!(pair, (Some(first), Some(second)) if first != second))
    }

    /// Returns the text that stands for this version in the stored keys of update notices.
    pub(crate) fn format_stored_key(&self) -> String {
        let format_header = |header: &Option<String>| match header {
            Some(value) => format!("Some({value:?})"),
            None => "None".to_owned(),
        };
        format!(
            "Validators {{ etag: {}, last_modified: {} }}",
            format_header(&self.etag),
            format_header(&self.last_modified)
        )
    }
}

/// An entry of the download cache.
#[derive(Serialize, Deserialize)]
pub struct CachedDownload {
    pub validators: Validators,
    pub payload: Payload,
}

/// Returns `pairs` as a URL-encoded query with its leading `?`.
pub(crate) fn encode_query(pairs: &[(&str, &str)]) -> String {
    url::form_urlencoded::Serializer::for_suffix("?".to_owned(), 1).extend_pairs(pairs).finish()
}

#[cfg(test)]
mod tests {
    use tochi_model::Source;

    use super::*;

    #[test]
    fn stored_key_of_validators_is_stable() {
        let validators = Validators { etag: Some("\"a\"".into()), last_modified: None };
        assert_eq!(
            validators.format_stored_key(),
            r#"Validators { etag: Some("\"a\""), last_modified: None }"#
        );
    }

    #[test]
    fn cache_key_prefers_listed_size_to_version() {
        let settings = FetchSettings::default();
        let mut spec =
            DownloadSpec::from(Request::from_url(Source::Abr, "https://m.example/a.zip", "a.zip"));
        assert_eq!(spec.cache_key(&settings).unwrap(), "https://m.example/a.zip");
        spec.version = Some("v2".into());
        assert_eq!(spec.cache_key(&settings).unwrap(), "https://m.example/a.zip#v2");
        spec.bytes = Some(7);
        assert_eq!(spec.cache_key(&settings).unwrap(), "https://m.example/a.zip#7");
    }
}
