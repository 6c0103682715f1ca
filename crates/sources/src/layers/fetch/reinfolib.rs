//! The protocol of the real-estate information library (不動産情報ライブラリ): its authentication, its
//! requests for sales and map tiles, and the check for revised sales.

use std::collections::BTreeSet;
use std::io::Read;

use anyhow::{Context, Result};
use tochi_model::sha256;
use tochi_tiles::Tile;

use super::Selection;
use crate::http::{
    Client, Credential, DownloadBatch, DownloadSpec, FetchResponse, FetchSettings, Probe, Request,
    RequestPolicy, encode_query,
};
use crate::probes;
use crate::recipe::{Recipe, TileApi};
use crate::source::{SourceUpdate, UpdateState, format_names, list_prefectures};

/// The setting that holds the API's base URL.
pub(crate) const URL_SETTING: &str = "reinfolib_url";
/// The first quarter with data: the third of 2005. A quarter's number is `year * 4` plus 0 to 3.
const FIRST_QUARTER: u16 = 2005 * 4 + 2;
/// The number of recent quarters that are open: the publisher still adds sales to them.
const OPEN_QUARTERS: u16 = 8;
const JST_OFFSET_HOURS: i8 = 9;

/// Returns the name of the API key's setting, if `settings` lacks it.
pub(crate) fn find_missing_setting(settings: &FetchSettings) -> Option<&'static str> {
    settings.reinfolib_key.is_none().then_some("reinfolib_key")
}

/// Returns the policy for requests to [`URL_SETTING`].
pub(crate) fn get_request_policy(settings: &FetchSettings) -> RequestPolicy<'_> {
    let key = settings.reinfolib_key.as_ref();
    RequestPolicy {
        credential: key.map(|key| Credential::Header("ocp-apim-subscription-key", key)),
        // A redirect would send the key to another server.
        follows_redirects: false,
        ..RequestPolicy::default()
    }
}

/// Returns the number of the current quarter in Japan Standard Time.
fn get_current_quarter() -> u16 {
    let today = jiff::tz::Offset::constant(JST_OFFSET_HOURS).to_datetime(jiff::Timestamp::now());
    today.year() as u16 * 4 + (today.month() as u16 - 1) / 3
}

/// Makes one request, so that an invalid key fails once instead of in thousands of downloads.
fn verify_api_key(client: &Client<'_>, recipe: &Recipe) -> Result<()> {
    client.get(&build_municipalities_request(recipe), None).map(drop)
}

/// Returns the probe of the API, which also tests the key.
pub fn plan_probe(recipe: &Recipe) -> Probe {
    probes::expect_json_members(
        "不動産情報ライブラリ",
        build_municipalities_request(recipe),
        &["/data"],
    )
}

/// Returns a small request that always has a result.
fn build_municipalities_request(recipe: &Recipe) -> Request {
    Request::new(recipe, URL_SETTING, "XIT002?area=13", "municipalities.json")
}

/// Returns one download for each selected prefecture and completed quarter. Only a quarter that the
/// publisher no longer adds to is immutable.
pub fn list_transaction_downloads(
    client: &Client<'_>,
    recipe: &Recipe,
    selection: &Selection,
) -> Result<Vec<DownloadSpec>> {
    let current_quarter = get_current_quarter();
    let mut specs = Vec::new();
    verify_api_key(client, recipe)?;
    for quarter_number in (FIRST_QUARTER..current_quarter)
        .filter(|quarter_number| selection.has_year(quarter_number / 4))
    {
        let year = (quarter_number / 4).to_string();
        let quarter = (quarter_number % 4 + 1).to_string();
        let is_closed = quarter_number + OPEN_QUARTERS < current_quarter;
        specs.extend(selection.list_prefectures().map(|prefecture| {
            let area = prefecture.prefecture_code();
            let path = encode_query(&[("year", &year), ("quarter", &quarter), ("area", &area)]);
            DownloadSpec {
                municipality: Some(prefecture),
                is_optional: true,
                is_immutable: is_closed,
                // The new version makes a quarter download once more after it has closed.
                version: is_closed.then(|| "closed".into()),
                ..Request::new(
                    recipe,
                    URL_SETTING,
                    format!("XIT001{path}"),
                    format!("XIT001_{area}_{year}{quarter}.json"),
                )
                .into()
            }
        }));
    }
    Ok(specs)
}

/// Returns an update with the open quarters among `offered` whose sales have changed. The API sends no
/// HTTP validators, so each response is downloaded, hashed and discarded.
pub(crate) fn check_open_quarters(
    client: &Client<'_>,
    state: &dyn UpdateState,
    recipe: &Recipe,
    offered: Vec<DownloadSpec>,
) -> Result<Option<SourceUpdate>> {
    let mut parts = Vec::new();
    let mut batches = Vec::<DownloadBatch>::new();
    let mut total_bytes = 0;
    for spec in offered.into_iter().filter(|spec| !spec.is_immutable) {
        let FetchResponse::Body { mut file, .. } = client.get(&spec.request, None)? else {
            continue;
        };
        let mut body = Vec::new();
        file.read_to_end(&mut body)?;
        let hash = sha256(&body);
        let cache_key = spec.cache_key(client.settings)?;
        let part = format!("{cache_key} {hash}");
        let is_changed =
            state.find_download(&cache_key)?.is_none_or(|cached| cached.payload.sha256 != hash);
        if is_changed && !state.is_rejected(&part)? {
            parts.push(part);
            batches.push(spec.into());
            total_bytes += body.len() as u64;
        }
    }
    if parts.is_empty() {
        return Ok(None);
    }
    let names: Vec<_> = batches.iter().map(|batch| &batch.name).collect();
    let summary = format!("{}: new or changed quarters: {}", recipe.name, format_names(&names));
    Ok(Some(SourceUpdate {
        bytes: Some(total_bytes),
        scope: list_prefectures(&batches),
        batches,
        ..SourceUpdate::new(parts, summary)
    }))
}

/// Returns one download for each map tile of `api` that intersects a selected box.
pub(crate) fn list_tile_downloads(
    client: &Client<'_>,
    recipe: &Recipe,
    selection: &Selection,
    api: &TileApi,
) -> Result<Vec<DownloadSpec>> {
    let mut tiles = BTreeSet::new();
    verify_api_key(client, recipe)?;
    for bounds in selection.boxes.as_ref().with_context(|| {
        format!("{} is downloaded by bounding box, and the area has none", recipe.name)
    })? {
        let [west, south, east, north] = bounds.to_degrees();
        let [first, last] =
            [[west, north], [east, south]].map(|corner| Tile::containing(api.zoom, corner));
        tiles.extend((first.x..=last.x).flat_map(|x| (first.y..=last.y).map(move |y| (x, y))));
    }
    let build_spec = |(x, y)| {
        let request = Request::new(
            recipe,
            URL_SETTING,
            api.format_path(x, y),
            format!("{}_{}_{x}_{y}.json", api.name, api.zoom),
        );
        // The API sends no validators, so the year in the version makes a tile download again annually.
        DownloadSpec {
            is_immutable: true,
            version: Some((get_current_quarter() / 4).to_string()),
            ..request.into()
        }
    };
    Ok(tiles.into_iter().map(build_spec).collect())
}
