//! Lists the files that a publisher keeps at the fixed URLs of a recipe's `[direct_download]` table.

use anyhow::ensure;
use tochi_model::Edition;

use super::Selection;
use crate::http::{DownloadSpec, Probe, ProbeExtent, Request};
use crate::probes;
use crate::recipe::{DirectDownload, Recipe};

/// Tokyo, whose file a probe requests.
const SAMPLE_PREFECTURE: &str = "13";
/// The number of leading bytes in which a probe looks for HTML.
const PROBED_BYTES: u64 = 64;

fn build_request(recipe: &Recipe, download: &DirectDownload, prefecture_code: &str) -> Request {
    let (url, file_name) = download.format_url(prefecture_code);
    match &download.endpoint {
        Some(endpoint) => Request::new(recipe, endpoint, url, file_name),
        None => Request::from_url(recipe, &url, &file_name),
    }
}

/// Returns the probe by which `tochi gather --check` tests the recipe's URL, if it has one.
pub fn plan_probe(recipe: &Recipe) -> Option<Probe> {
    let request = build_request(recipe, recipe.direct_download.as_ref()?, SAMPLE_PREFECTURE);
    Some(probes::build_probe("Direct download", request, ProbeExtent::Head, |file| {
        let head = file.read_head(PROBED_BYTES)?;
        let first_byte = head.trim_ascii_start().first();
        ensure!(
            first_byte.is_some_and(|&byte| byte != b'<'),
            "the response is empty or a web page, expected {}",
            file.name()
        );
        Ok(None)
    }))
}

/// Returns one download for each selected prefecture, or the only one if the URL has no prefecture.
/// An undated file is selected for any year.
pub fn list_downloads(recipe: &Recipe, selection: &Selection) -> Vec<DownloadSpec> {
    let Some(download) = &recipe.direct_download else { return Vec::new() };
    let mut specs = Vec::new();
    for prefecture in selection.list_prefectures() {
        let request = build_request(recipe, download, &prefecture.prefecture_code());
        let matched = recipe.match_file_name(&request.name);
        let year = matched.and_then(|(layout, info)| info.year.or(layout.edition));
        if year.is_none_or(|year| selection.has_year(year)) {
            let series = recipe.get_download_series(&request.name, year.unwrap_or_default());
            specs.push(DownloadSpec {
                edition: year.map_or_default(Edition::from_year),
                municipality: download.is_by_prefecture().then_some(prefecture),
                required_files: series.map(|series| [series].into()),
                ..request.into()
            });
        }
        if !download.is_by_prefecture() {
            break;
        }
    }
    specs
}
