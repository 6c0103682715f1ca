//! Builds the probes of `tochi gather --check`: a source supplies its request, and one of these
//! functions adds what the response must contain.

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;
use tochi_formats::FileEntry;
use tochi_formats::table::text_table;
use tochi_formats::vector::shapefile::Shapefile;
use tochi_geo::{Bounds, Municipality};

use crate::http::{DownloadSpec, Probe, ProbeExtent, Request};
use crate::parse::{AddedCodes, Document, read_json};
use crate::source::RegistrySource;

/// 千代田区, which each publisher covers.
const SAMPLE_MUNICIPALITY: &str = "13101";
/// About 200 m square around the National Diet Building, in degrees.
const SAMPLE_BOUNDS: [f64; 4] = [139.744, 35.675, 139.746, 35.677];
/// A file's signature lies within this many leading bytes.
const SIGNATURE_BYTES: u64 = 32;

/// Returns `gathered`, if any, and then a municipality that each publisher covers.
pub fn list_sample_municipalities(gathered: Option<Municipality>) -> Result<Vec<Municipality>> {
    let mut municipalities: Vec<_> = gathered.into_iter().collect();
    municipalities.push(SAMPLE_MUNICIPALITY.parse()?);
    municipalities.dedup();
    Ok(municipalities)
}

/// Returns a small box that has at least one well-known building.
pub fn get_sample_bounds() -> Bounds {
    Bounds::from_degrees(SAMPLE_BOUNDS)
}

/// Expects a response that the parser of `source` reads without skipping all rows. Each of `specs` is
/// an alternative for a file that does not exist.
pub fn expect_records(
    publisher: &'static str,
    source: &'static dyn RegistrySource,
    specs: impl IntoIterator<Item = DownloadSpec>,
) -> Probe {
    let validate = move |file: &FileEntry| {
        let result = source.read(&find_document(source, file)?, None, &AddedCodes::default())?;
        ensure!(
            result.rows_read == 0 || !result.records.is_empty(),
            "none of the {} rows of the response is usable",
            result.rows_read
        );
        Ok(None)
    };
    let specs: Vec<_> = specs.into_iter().collect();
    let alternative = specs.iter().find_map(DownloadSpec::find_alternative_form);
    Probe {
        publisher,
        alternative_form: alternative.map(|spec| spec.request.clone()),
        requests: specs.into_iter().map(|spec| spec.request).collect(),
        extent: ProbeExtent::Whole,
        validate: Box::new(validate),
    }
}

/// Returns `file`, or the first document of `source` in it if it is a ZIP.
fn find_document(source: &dyn RegistrySource, file: &FileEntry) -> Result<Document> {
    if !file.has_extension("zip") {
        return Ok(Document::File(file.clone()));
    }
    let members = file.clone().expand_zips()?;
    let main_file = members.iter().find(|member| source.is_document_member(member));
    let main_file = main_file.with_context(|| {
        format!("{}: the ZIP holds no file of {}", file.name(), source.source().name())
    })?;
    if !main_file.has_extension("shp") {
        return Ok(Document::File(main_file.clone()));
    }
    let stem = main_file.path_stem();
    let parts = members.iter().filter(|member| member.path_stem() == stem).cloned();
    let shapefile = Shapefile::group_parts(parts).pop().context("the ZIP holds no Shapefile")??;
    Ok(Document::Shapefile(shapefile.into()))
}

/// Expects JSON with a member at each of the JSON `pointers`.
pub fn expect_json_members(
    publisher: &'static str,
    request: Request,
    pointers: &'static [&'static str],
) -> Probe {
    build_probe(publisher, request, ProbeExtent::Whole, move |file| {
        let json: Json = read_json(file)?;
        for pointer in pointers {
            require_member(&json, pointer)?;
        }
        Ok(None)
    })
}

/// Expects a page that contains `expected_text`.
pub fn expect_text(publisher: &'static str, request: Request, expected_text: String) -> Probe {
    build_probe(publisher, request, ProbeExtent::Whole, move |file| {
        let text = text_table::read_text(file)?;
        ensure!(text.contains(&expected_text), "the page does not contain {expected_text}");
        Ok(None)
    })
}

/// Expects a file with `signature` among its first bytes, and downloads only its start.
pub fn expect_signature(
    publisher: &'static str,
    request: Request,
    signature: &'static str,
) -> Probe {
    build_probe(publisher, request, ProbeExtent::Head, move |file| {
        let head = file.read_head(SIGNATURE_BYTES)?;
        ensure!(
            memchr::memmem::find(&head, signature.as_bytes()).is_some(),
            "the response should be {}, but lacks the signature {signature}",
            file.name()
        );
        Ok(None)
    })
}

/// Expects a dataset in PLATEAU's catalog, and then that the host of its ZIP serves ranges. Each of
/// `requests` is an alternative for a municipality that is not surveyed.
pub fn expect_plateau_catalog(requests: impl IntoIterator<Item = Request>) -> Probe {
    let validate = |file: &FileEntry| {
        let json: Json = read_json(file)?;
        require_member(&json, "/cities/0/cityCode")?;
        require_member(&json, "/cities/0/year")?;
        let url = require_member(&json, "/cities/0/url")?.as_str().unwrap_or_default();
        let request = Request::from_url(tochi_model::Source::Plateau, url, "citygml.zip");
        let probe = expect_signature("PLATEAU's files", request, "PK");
        Ok(Some(Probe { extent: ProbeExtent::HeadByRange, ..probe }))
    };
    Probe {
        publisher: "PLATEAU's catalogue",
        requests: requests.into_iter().collect(),
        alternative_form: None,
        extent: ProbeExtent::Whole,
        validate: Box::new(validate),
    }
}

/// Expects Commons' response about a photo, and then an image at the URL in it.
pub fn expect_image_info(request: Request) -> Probe {
    build_probe("Wikimedia Commons", request, ProbeExtent::Whole, |file| {
        let json: Json = read_json(file)?;
        let pages = require_member(&json, "/query/pages")?;
        let page = pages.get(0).or_else(|| pages.as_object()?.values().next());
        let page = page.context("the response describes no page")?;
        if page.get("missing").is_some() {
            return Ok(None);
        }
        let info = require_member(page, "/imageinfo/0")?;
        let url = info["thumburl"].as_str().or(info["url"].as_str());
        let url = url.context("the response has no URL of the photo")?;
        let request = Request::from_url(tochi_model::Source::Commons, url, "photo.image");
        Ok(Some(build_probe("Wikimedia's images", request, ProbeExtent::Head, |file| {
            let head = file.read_head(SIGNATURE_BYTES)?;
            tochi_model::Photo::detect_media_type(&head).context("the response is not an image")?;
            Ok(None)
        })))
    })
}

/// Expects a response that passes `validate`, which can return a probe for a link in it.
pub fn build_probe(
    publisher: &'static str,
    request: Request,
    extent: ProbeExtent,
    validate: impl Fn(&FileEntry) -> Result<Option<Probe>> + Send + 'static,
) -> Probe {
    Probe {
        publisher,
        requests: vec![request],
        alternative_form: None,
        extent,
        validate: Box::new(validate),
    }
}

fn require_member<'a>(json: &'a Json, pointer: &str) -> Result<&'a Json> {
    json.pointer(pointer).with_context(|| format!("the response has no JSON member {pointer}"))
}
