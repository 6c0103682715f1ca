//! Reverse geocoding by a Nominatim-compatible provider. A document is the response for one point.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value as Json;
use tochi_formats::FileEntry;
use tochi_geo::{Bounds, Municipality, Point};
use tochi_model::{Confidence, Field, Method, Record, SkipReason, Source, Value};

use crate::http::{DownloadSpec, FetchSettings, Probe, Request, RequestPolicy, encode_query};
use crate::parse::{AddedCodes, Document, ParseResult, read_json};
use crate::probes;
use crate::source::{FileProbe, RegistrySource};

/// Slightly over a second, since a request is sent a moment after the rate limiter allows it.
const REQUEST_INTERVAL: Duration = Duration::from_millis(1050);

pub struct Nominatim;

impl RegistrySource for Nominatim {
    fn source(&self) -> Source {
        Source::Nominatim
    }

    fn read(&self, document: &Document, _: Option<Bounds>, _: &AddedCodes) -> Result<ParseResult> {
        read_response(document.main_file())
    }

    /// Nearby points get identical responses, and only the file name has the requested point.
    fn has_file_name_in_cache_key(&self) -> bool {
        true
    }

    fn detect_for_ingest(&self, probe: &FileProbe<'_>) -> Result<Option<Document>> {
        Ok(probe.accept_if(probe.has_json_keys(&["place_id", "address"])?))
    }

    fn find_missing_setting(&self, settings: &FetchSettings) -> Option<&'static str> {
        (!settings.nominatim_url.is_set()).then_some("nominatim_url")
    }

    fn follows_buildings(&self) -> bool {
        true
    }

    fn plan_probes(&self, _: &FetchSettings, _: Option<Municipality>) -> Result<Vec<Probe>> {
        let spec = plan_reverse_lookup(probes::get_sample_bounds().center());
        Ok(vec![probes::expect_records("Nominatim", &Self, [spec])])
    }

    fn request_policy<'a>(&self, settings: &'a FetchSettings) -> RequestPolicy<'a> {
        let identity = settings.nominatim_identity.as_deref().unwrap_or_default();
        let version = settings.nominatim_version.as_deref().unwrap_or_default();
        RequestPolicy {
            interval: REQUEST_INTERVAL,
            // A local address may be a proxy for a provider that has the same limit.
            limits_loopback: true,
            // A redirect could lead to OpenStreetMap's own server, which forbids bulk use.
            follows_redirects: false,
            user_agent_prefix: Some(format!("{identity}/{version}")),
            is_empty_result: is_no_match,
            ..RequestPolicy::default()
        }
    }

    /// More jobs would only wait for the request interval, in the slots of other sources.
    fn downloads_serially(&self) -> bool {
        true
    }

    fn record_noun(&self) -> &'static str {
        "point"
    }

    fn has_many_small_units(&self) -> bool {
        true
    }
}

/// Returns the download of the address at `point`.
pub fn plan_reverse_lookup(point: Point) -> DownloadSpec {
    let lat = point.lat().to_string();
    let lon = point.lon().to_string();
    let query = encode_query(&[
        ("lat", &lat),
        ("lon", &lon),
        ("format", "jsonv2"),
        ("addressdetails", "1"),
        ("accept-language", "ja"),
    ]);
    // The response has the position of the matched object, so the name records the requested one.
    let name = format!("reverse_{lat}_{lon}.json");
    let request = Request::new(Source::Nominatim, "nominatim_url", format!("reverse{query}"), name);
    DownloadSpec { is_immutable: true, ..request.into() }
}

/// Returns whether `error` only says that there is no address at the point.
fn is_no_match(error: &Json) -> bool {
    error.as_str().is_some_and(|error| error.eq_ignore_ascii_case("Unable to geocode"))
}

/// Returns the requested point from the file name, and otherwise the position in the response.
fn parse_position(file_name: &str, response: &Json) -> Option<Point> {
    let (lat, lon) = file_name
        .strip_prefix("reverse_")
        .and_then(|name| name.strip_suffix(".json")?.split_once('_'))
        .or(response["lat"].as_str().zip(response["lon"].as_str()))?;
    Point::from_degrees(lon.parse().ok()?, lat.parse().ok()?).filter(|point| point.is_near_japan())
}

fn read_response(file: &FileEntry) -> Result<ParseResult> {
    let response: Json = read_json(file)?;
    ensure!(
        response.get("error").is_none_or(is_no_match),
        file.error(format!("the provider reports {}", response["error"]))
    );
    let mut result = ParseResult { rows_read: 1, ..ParseResult::default() };
    let get_component = |name: &str| {
        response["address"][name].as_str().map(str::trim).filter(|text| !text.is_empty())
    };
    let city = ["city", "town", "village"].into_iter().find_map(get_component);
    let town = get_component("neighbourhood").or(get_component("quarter"));
    let Some((city, town)) = city.zip(town) else {
        let reason = SkipReason::new("points", "the provider names no town there");
        result.diagnostics.add_skipped(reason, file.name());
        return Ok(result);
    };
    let point = parse_position(file.name(), &response)
        .ok_or_else(|| file.error("the response has no position in Japan"))?;

    // Responses in Tokyo often lack the province, but have its ISO code.
    let prefecture = get_component("province").or_else(|| {
        let code = get_component("ISO3166-2-lvl4")?.strip_prefix("JP-")?;
        Municipality::prefectures()
            .find(|prefecture| prefecture.prefecture_code() == code)
            .map(Municipality::prefecture_name)
    });
    let ward = get_component("suburb").filter(|ward| ward.ends_with('区') && *ward != city);
    // The house number is that of the nearest mapped object. Without a hyphen it lacks its block.
    let number = get_component("house_number").filter(|number| number.contains('-'));
    let components = [prefecture, get_component("county"), Some(city), ward, Some(town), number];
    let mut record =
        Record::new(Source::Nominatim, format_args!("{},{}", point.lat(), point.lon()));
    for (field, value) in [
        (Field::Address, Value::Text(components.into_iter().flatten().collect())),
        (Field::MachiAza, town.into()),
        (Field::Position, point.into()),
    ] {
        record.add_fact(field, Some(value), Method::ReverseGeocoded, Confidence::Low);
    }
    result.records.push(record);
    result.row_count = 1;
    Ok(result)
}
