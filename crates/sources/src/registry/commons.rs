//! Photos on Wikimedia Commons. A document is an `imageinfo` response, which gives the author and the
//! licence, together with the image. The photos to download are named by Wikidata items.
//!
//! One response describes many photos. Each document has the whole response under the name
//! `{title}.json`, which selects its photo.

use std::io::Read;

use anyhow::{Result, bail, ensure};
use percent_encoding::percent_decode_str;
use serde_json::Value as Json;
use tochi_formats::FileEntry;
use tochi_formats::table::text_table::extract_html_text;
use tochi_geo::{Bounds, Municipality};
use tochi_model::{Confidence, Field, Method, Photo, Record, SkipReason, Source, Value, sha256};

use crate::http::{DownloadSpec, FetchSettings, Probe, Request, RequestPolicy, encode_query};
use crate::parse::{AddedCodes, Document, ParseResult, read_json};
use crate::probes;
use crate::source::{Attachment, FileProbe, FollowUp, FollowUpState, RegistrySource};

const MAX_PHOTO_BYTES: u64 = 32 << 20;
/// The API's limit on `titles`.
const MAX_TITLES_PER_REQUEST: usize = 50;
/// Keeps a stored URL below PostgreSQL's limit of 2,704 bytes for an index row. A Japanese character takes 9 bytes.
const MAX_QUERY_BYTES: usize = 2400;

pub struct Commons;

impl RegistrySource for Commons {
    fn source(&self) -> Source {
        Source::Commons
    }

    fn read(&self, document: &Document, _: Option<Bounds>, _: &AddedCodes) -> Result<ParseResult> {
        let [metadata, image] = document.as_pair()?;
        read_photo(metadata, image)
    }

    fn reader_version(&self) -> u32 {
        2
    }

    fn has_file_name_in_cache_key(&self) -> bool {
        true
    }

    fn detect_for_ingest(&self, probe: &FileProbe<'_>) -> Result<Option<Document>> {
        if !probe.has_json_keys(&["query", "imageinfo"])? {
            return Ok(None);
        }
        let metadata = probe.file;
        let image = ["jpg", "jpeg", "png"]
            .into_iter()
            .find_map(|extension| metadata.find_sibling(extension))
            .ok_or_else(|| {
                metadata.error(
                    "the file describes a photo, but no .jpg or .png of its name is beside it",
                )
            })?;
        Ok(Some(Document::Group([metadata.clone(), image].into())))
    }

    fn validate_selection(&self, named: &[Source]) -> Result<()> {
        ensure!(named.contains(&Source::Wikidata), "photos come with the source wikidata");
        Ok(())
    }

    fn plan_probes(&self, _: &FetchSettings, _: Option<Municipality>) -> Result<Vec<Probe>> {
        Ok(vec![probes::expect_image_info(build_metadata_request(&["Example.jpg"]))])
    }

    fn request_policy<'a>(&self, settings: &'a FetchSettings) -> RequestPolicy<'a> {
        RequestPolicy::for_wikimedia(settings)
    }

    /// Only the first photo of a batch then downloads its response, and the others find it in the cache.
    fn downloads_serially(&self) -> bool {
        true
    }

    fn contains_item(&self, response: &FileEntry) -> bool {
        read_json(response).is_ok_and(|json| {
            let page = find_page(&json, get_requested_title(response));
            page.is_some_and(|page| find_image_url(&page["imageinfo"][0]).is_some())
        })
    }

    /// Requests the image, scaled for display. A photo that has been deleted has no URL.
    fn plan_follow_up(
        &self,
        _spec: &DownloadSpec,
        response: &FileEntry,
        _state: &mut FollowUpState,
    ) -> Result<FollowUp> {
        let (_, info) = read_image_info(response)?;
        let attachment = match find_image_url(&info) {
            Some(url) => Attachment::Required(Box::new(DownloadSpec {
                is_immutable: true,
                ..Request::from_url(Source::Commons, url, "photo.image").into()
            })),
            None => Attachment::Missing,
        };
        Ok(FollowUp { attachment, ..FollowUp::default() })
    }

    fn has_photo_payload(&self) -> bool {
        true
    }

    fn record_noun(&self) -> &'static str {
        "photo"
    }

    fn has_many_small_units(&self) -> bool {
        true
    }
}

/// Returns each of `titles` with the download of its `imageinfo` response. The downloads share as few
/// batch requests as possible.
pub(super) fn plan_metadata(titles: &[&str]) -> Vec<(String, DownloadSpec)> {
    let mut specs = Vec::new();
    let mut remaining = titles;
    while !remaining.is_empty() {
        let count = (2..=remaining.len().min(MAX_TITLES_PER_REQUEST))
            .rfind(|&count| {
                build_metadata_request(&remaining[..count]).path.len() <= MAX_QUERY_BYTES
            })
            .unwrap_or(1);
        let (chunk, rest) = remaining.split_at(count);
        let batch_request = build_metadata_request(chunk);
        for &title in chunk {
            let request =
                Request { name: format!("{title}.json"), ..build_metadata_request(&[title]) };
            let spec = DownloadSpec {
                is_immutable: true,
                batch_request: Some(batch_request.clone()),
                ..request.into()
            };
            specs.push((title.to_owned(), spec));
        }
        remaining = rest;
    }
    specs
}

fn build_metadata_request(titles: &[&str]) -> Request {
    let page_titles: Vec<_> = titles.iter().map(|title| format!("File:{title}")).collect();
    let query = encode_query(&[
        ("action", "query"),
        ("format", "json"),
        ("prop", "imageinfo"),
        ("iiprop", "url|mime|extmetadata"),
        ("iiextmetadatafilter", "Artist|LicenseShortName"),
        ("iiurlwidth", "960"),
        ("titles", &page_titles.join("|")),
    ]);
    Request::new(Source::Commons, "commons_url", query, "photos.json")
}

/// Returns the title of a page without its namespace, such as `File:`.
fn strip_namespace(page_title: &Json) -> Option<&str> {
    Some(page_title.as_str()?.split_once(':')?.1)
}

fn find_image_url(image_info: &Json) -> Option<&str> {
    image_info["thumburl"].as_str().or(image_info["url"].as_str())
}

/// Returns the title that `metadata` is named after.
fn get_requested_title(metadata: &FileEntry) -> &str {
    let file_name = metadata.name();
    file_name.rsplit_once('.').map_or(file_name, |(stem, _)| stem)
}

fn list_pages(response: &Json) -> Vec<&Json> {
    response["query"]["pages"].as_object().map_or_default(|pages| pages.values().collect())
}

/// Returns the page in `response` that has the title `requested`.
fn find_page<'a>(response: &'a Json, requested: &str) -> Option<&'a Json> {
    // The API corrects a title's initial letter and Unicode form, and lists each change. A title
    // that is not in Unicode's form C is percent-encoded there.
    let normalized = response["query"]["normalized"].as_array().and_then(|changes| {
        let is_requested = |change: &&Json| {
            let from = change["from"].as_str().unwrap_or_default();
            percent_decode_str(from).decode_utf8_lossy().strip_prefix("File:") == Some(requested)
        };
        strip_namespace(&changes.iter().find(is_requested)?["to"])
    });
    list_pages(response)
        .into_iter()
        .find(|page| strip_namespace(&page["title"]) == Some(normalized.unwrap_or(requested)))
}

/// Returns the title and the `imageinfo` object of the photo that `metadata` is named after, or else of
/// its only photo. The object is `null` for a photo that does not exist.
fn read_image_info(metadata: &FileEntry) -> Result<(String, Json)> {
    let response: Json = read_json(metadata)?;
    let requested = get_requested_title(metadata);
    let pages = list_pages(&response);
    let only_page = pages.first().copied().filter(|_| pages.len() == 1);
    let Some(page) = find_page(&response, requested).or(only_page) else {
        bail!(metadata.error(format!(
            "the response describes {} photos, and none has the title {requested:?}",
            pages.len()
        )))
    };
    let title = strip_namespace(&page["title"])
        .ok_or_else(|| metadata.error("the response describes no photo"))?;
    let info = &page["imageinfo"][0];
    ensure!(
        !info.is_null()
            || page.get("missing").is_some()
            || response.pointer("/continue/iicontinue").is_none(),
        metadata.error(format!("the response ends before the description of {title:?}"))
    );
    Ok((title.to_owned(), info.clone()))
}

fn read_photo(metadata: &FileEntry, image: &FileEntry) -> Result<ParseResult> {
    let (title, info) = read_image_info(metadata)?;
    ensure!(!info.is_null(), metadata.error("the response describes no photo"));
    ensure!(
        image.size() <= MAX_PHOTO_BYTES,
        image.error(format!("{} bytes is over the limit of 32 MiB for a photo", image.size()))
    );
    let mut bytes = Vec::new();
    image.open()?.read_to_end(&mut bytes).map_err(|error| image.error(error))?;

    let mut result = ParseResult { rows_read: 1, ..ParseResult::default() };
    if Photo::detect_media_type(&bytes).is_none() {
        result.diagnostics.add_skipped(SkipReason::new("photos", "neither JPEG nor PNG"), title);
        return Ok(result);
    }
    let get_metadata_text = |name: &str| {
        let html = info.pointer(&format!("/extmetadata/{name}/value"))?.as_str()?;
        extract_html_text(html).ok().filter(|text| !text.is_empty())
    };
    if let Some(author) = get_metadata_text("Artist")
        && let Some(licence) = get_metadata_text("LicenseShortName")
        && let Some(url) = info["descriptionurl"].as_str()
    {
        let photo = Photo { url: url.into(), author, licence, sha256: sha256(&bytes) };
        let value = Value::Text(serde_json::to_string(&photo)?);
        let mut record = Record::new(Source::Commons, &title);
        record.add_fact(Field::Photo, Some(value), Method::Stated, Confidence::Medium);
        result.records.push(record);
        result.row_count = 1;
    } else {
        let reason = SkipReason::new("photos", "no author or no licence to show");
        result.diagnostics.add_skipped(reason, title);
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn count_requests(titles: &[String]) -> usize {
        let specs = plan_metadata(&titles.iter().map(String::as_str).collect::<Vec<_>>());
        assert!(specs.iter().map(|(title, _)| title).eq(titles));
        let paths: BTreeSet<_> =
            specs.iter().map(|(_, spec)| &spec.batch_request.as_ref().unwrap().path).collect();
        assert!(paths.iter().all(|path| path.len() <= MAX_QUERY_BYTES));
        paths.len()
    }

    #[test]
    fn requests_are_limited_by_title_count_and_url_length() {
        let build_titles = |count, prefix: &str| -> Vec<_> {
            (0..count).map(|number| format!("{prefix}{number}.jpg")).collect()
        };
        assert_eq!(count_requests(&build_titles(100, "Tower")), 2);
        assert_eq!(count_requests(&build_titles(101, "Tower")), 3);
        assert_eq!(count_requests(&build_titles(50, &"館".repeat(100))), 25);
    }
}
