//! Plans OpenStreetMap downloads: Overpass queries for a small area, and regional extracts otherwise.

use std::collections::BTreeMap;
use std::time::Duration;

use tochi_geo::{Bounds, Municipality};
use tochi_model::Source;

use super::tags::VENUE_KEYS;
use crate::area::group_by_second_mesh;
use crate::http::{BodySample, DownloadSpec, Request, RequestPolicy, encode_query};
use crate::source::{DownloadPlan, PlanContext};

const REQUEST_INTERVAL: Duration = Duration::from_secs(2);
/// The rules of the public Overpass servers require this pause of a client that finds them busy.
const BUSY_PAUSE: Duration = Duration::from_secs(30);
/// Geofabrik's regions, each with the number of its last prefecture.
const REGIONS: [(usize, &str); 8] = [
    (1, "hokkaido"),
    (7, "tohoku"),
    (14, "kanto"),
    (23, "chubu"),
    (30, "kansai"),
    (35, "chugoku"),
    (39, "shikoku"),
    (47, "kyushu"),
];

/// Adds one query for each area, or, above the setting `overpass_most_km2`, one extract for each region.
/// The fallback of a query is the extract of its area's region.
pub fn plan_downloads(context: &PlanContext<'_>, plan: &mut DownloadPlan) {
    let boxes = context.list_bounding_boxes();
    let total_km2: f64 =
        boxes.iter().map(|(_, bounds)| bounds.size_m().iter().product::<f64>() / 1e6).sum();
    if total_km2 <= f64::from(context.client.settings.overpass_most_km2.0) {
        for (area, bounds) in boxes {
            let extract = plan_extract(get_region(area.municipality), vec![bounds]);
            let query =
                DownloadSpec { fallback: Some(extract.into()), ..plan_overpass_query(bounds) };
            plan.add_area_query(area, query);
        }
        return;
    }
    let mut by_region = BTreeMap::<_, Vec<Bounds>>::new();
    for (area, extent) in context.extents.iter().filter(|(_, extent)| !extent.is_empty()) {
        by_region.entry(get_region(area.municipality)).or_default().extend(extent);
    }
    for (region, boxes) in by_region {
        plan.add_watched(plan_extract(region, boxes));
    }
}

/// Returns the download of the extract of `region`, of which the meshes around `boxes` are parsed.
fn plan_extract(region: &str, boxes: Vec<Bounds>) -> DownloadSpec {
    // The extract is parsed in windows (boxes of about 10 km), with one in memory at a time. A window
    // can reach into a region that the extract lacks, so the download is not marked as complete.
    DownloadSpec {
        windows: group_by_second_mesh(boxes.into_iter()),
        ..build_extract_request(region).into()
    }
}

pub fn build_extract_request(region: &str) -> Request {
    let name = format!("{region}-latest.osm.pbf");
    Request::new(Source::Osm, "osm_extracts_url", &name, &name)
}

/// Returns the policy for Overpass and Geofabrik.
pub fn get_request_policy() -> RequestPolicy<'static> {
    RequestPolicy {
        busy_pause: Some(BUSY_PAUSE),
        gzip_extensions: &["osm"],
        find_body_error: find_overpass_error,
        ..RequestPolicy::with_interval(REQUEST_INTERVAL)
    }
}

/// Returns the query for all buildings and named venues in `bounds`.
pub fn plan_overpass_query(bounds: Bounds) -> DownloadSpec {
    let [west, south, east, north] = bounds.to_degrees();
    let bbox = format!("({south},{west},{north},{east})");
    let venues =
        format!("nwr[~\"^({})$\"~\".\"][~\"^name(:ja)?$\"~\".\"]{bbox};", VENUE_KEYS.join("|"));
    let script = format!(
        "[out:xml][timeout:180];(way[building]{bbox};rel[building]{bbox};{venues});(._;>;);out;"
    );
    let query = encode_query(&[("data", &script)]);
    let request = Request::new(Source::Osm, "overpass_url", query, "overpass.osm");
    DownloadSpec { bounds: Some(bounds), is_complete: true, ..request.into() }
}

/// Returns the cause if Overpass has aborted the query, which it reports in a `remark` after the partial
/// result.
fn find_overpass_error(body: &BodySample<'_>) -> Option<String> {
    if let Some(remark) = body.json.and_then(|json| json.get("remark")) {
        return Some(format!("the publisher reports {remark}"));
    }
    let has_xml_remark = body.head_contains(b"<osm") && body.tail_contains(b"<remark");
    has_xml_remark.then(|| "Overpass did not finish this reply".into())
}

/// Returns the name of the Geofabrik region that contains `municipality`.
pub fn get_region(municipality: Municipality) -> &'static str {
    REGIONS
        .iter()
        .find(|&&(last_prefecture, _)| municipality.prefecture_number() <= last_prefecture)
        .map_or("", |&(_, region)| region)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_overpass_server_gets_a_pause_of_30_seconds_whatever_the_timeout() {
        let url = "https://overpass.example/api/interpreter".parse().unwrap();
        let find_pause = |status| {
            let pause = get_request_policy().find_busy_pause(status, &url, Duration::from_secs(1));
            pause.map(|pause| pause.as_secs())
        };
        assert_eq!([429, 502, 504, 500].map(find_pause), [Some(30), Some(30), Some(30), None]);
    }
}
