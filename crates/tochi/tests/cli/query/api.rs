//! The HTTP API: pagination, area statistics, tile URLs, caching headers and rate limits.

use std::assert_matches;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, Server, build_house, build_rectangle, build_way};

on_both_engines! {
    cursors_visit_each_building_once_by_area_and_by_bbox,
    area_counts_track_added_and_withdrawn_buildings,
    an_export_contains_only_the_requested_area,
    the_rate_limit_is_shared_by_servers_and_exempts_map_requests,
}

/// Follows the cursors of `/api/buildings?{query}`, and returns each building's first record,
/// sorted by building number.
fn list_all_records(server: &Server, query: &str) -> Vec<String> {
    let mut records = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = server.get_json(&format!("/api/buildings?limit=7&{query}{cursor}"));
        records.extend(
            page["features"]
                .as_array()
                .unwrap()
                .iter()
                .map(|feature| feature["properties"]["records"][0].as_str().unwrap().to_owned()),
        );
        let Some(next) = page["next"].as_str() else { break };
        cursor = format!("&cursor={next}");
    }
    records.sort_by_key(|record| record.rsplit('-').next().unwrap().parse::<u32>().unwrap());
    records
}

fn cursors_visit_each_building_once_by_area_and_by_bbox(sandbox: &Sandbox) {
    let mut buildings: Vec<_> = (0..40)
        .map(|number| {
            build_house(
                number,
                f64::from(number) * 100.0 - 2000.0,
                f64::from(number % 3) * 600.0 - 600.0,
            )
        })
        .collect();
    buildings.push(tochi_sample::citygml::Building {
        footprint: build_rectangle(-400.0, 700.0, 900.0, 50.0),
        ..build_house(40, 0.0, 0.0)
    });
    sandbox.ingest_plateau("2020", &buildings);
    let server = sandbox.start_server("serve");
    let to_record_keys = |numbers: &[u32]| {
        numbers.iter().map(|number| format!("plateau:11999-bldg-{number}")).collect::<Vec<_>>()
    };
    for query in [
        "",
        "area=11",
        "area=11999",
        "bbox=-180,-90,180,90",
        "bbox=139.3,35.9,139.7,36.1",
        "area=11&bbox=130,30,-170,40",
    ] {
        assert_eq!(
            list_all_records(&server, query),
            to_record_keys(&(0..=40).collect::<Vec<_>>()),
            "{query}"
        );
    }
    let [[west, south], _, [east, north], _] = build_rectangle(305.0, 5.0, 600.0, 700.0)[..] else {
        unreachable!()
    };
    assert_eq!(
        list_all_records(&server, &format!("bbox={west},{south},{east},{north}")),
        to_record_keys(&[23, 25, 26, 28, 29, 40])
    );
    // This bbox touches building 40 far from its centroid, in another mesh.
    let [[west, south], _, [east, north], _] = build_rectangle(-399.0, 725.0, 1.0, 1.0)[..] else {
        unreachable!()
    };
    assert_eq!(
        list_all_records(&server, &format!("bbox={west},{south},{east},{north}")),
        to_record_keys(&[40])
    );
    assert_matches!(list_all_records(&server, "area=13")[..], []);
    let [lon, lat] = build_rectangle(490.0, 740.0, 1.0, 1.0)[0];
    assert_eq!(
        server.get_json(&format!("/api/buildings/at?lat={lat}&lon={lon}"))["features"][0]["properties"]
            ["records"],
        json!(to_record_keys(&[40]))
    );
    assert_eq!(server.get_text("/sitemaps/0.xml").matches("<loc>").count(), 41);
}

fn area_counts_track_added_and_withdrawn_buildings(sandbox: &Sandbox) {
    sandbox.ingest_dataset(
        2020,
        &[build_house(1, 0.0, 0.0), build_house(2, 50.0, 0.0), build_house(3, 100.0, 0.0)],
    );
    sandbox.ingest_osm(&[
        build_way(1, build_rectangle(0.0, 0.0, 10.0, 10.0), &[]),
        build_way(2, build_rectangle(300.0, 0.0, 10.0, 10.0), &[]),
    ]);
    sandbox.ingest_dataset(2023, &[build_house(1, 0.0, 0.0), build_house(2, 50.0, 0.0)]);
    let server = sandbox.start_server("serve");
    let city = server.get_json("/api/areas/11999");
    let sources: Value = city["sources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|source| json!([source["source"], source["buildings"], source["newest_edition"]]))
        .collect();
    assert_eq!(
        json!([city["buildings"], sources, city["parents"][0]["name"]]),
        json!([2, [["osm", 1, "2024-04-01T00:00:00Z"], ["plateau", 2, "2023"]], "埼玉県"])
    );
    assert_eq!(server.get_json("/api/areas")["buildings"], 3);
    assert!(server.get_text("/areas/11").contains("50%"));
}

#[test]
fn responses_have_etags_and_cors_headers_and_errors_are_problem_json() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    let server = sandbox.start_server("serve");
    let foreign_origin = [("origin", "https://other.example")];
    let first_response = server.get("/api/changes", &foreign_origin);
    let etag = [("if-none-match", first_response.headers()["etag"].to_str().unwrap())];
    assert!(!first_response.headers().contains_key("access-control-allow-origin"));
    assert_eq!(server.get("/api/changes", &etag).status(), 304);
    sandbox.ingest_plateau("2021", &[build_house(2, 50.0, 0.0)]);
    assert_eq!(server.get("/api/changes", &etag).status(), 200);

    for (path, status) in [
        ("/api/at?lat=x", 400),
        ("/api/nothing", 404),
        ("/api/changes?after=99", 409),
        ("/tiles/none/1/0/0", 404),
        ("/payloads/00", 404),
    ] {
        let response = server.get(path, &[]);
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        assert_eq!(
            (
                response.status().as_u16(),
                &serde_json::from_slice::<Value>(response.body()).unwrap()["status"]
            ),
            (status, &json!(status)),
            "{path}"
        );
    }
    let cors_server =
        sandbox.start_server_with_env("serve", &[("TOCHI_CORS_ORIGINS", "https://app.example")]);
    for path in ["/api/changes", "/tiles/buildings/1/0/0"] {
        assert!(
            !cors_server
                .get(path, &foreign_origin)
                .headers()
                .contains_key("access-control-allow-origin")
        );
        assert_eq!(
            cors_server.get(path, &[("origin", "https://app.example")]).headers()["access-control-allow-origin"],
            "https://app.example"
        );
    }
}

#[test]
fn a_versioned_tile_url_is_immutable_and_the_unversioned_url_follows_the_live_release() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau("2020", &[build_house(1, 20.0, 20.0)]);
    let server = sandbox.start_server("serve");
    let unversioned_path = "/tiles/buildings/13/7270/3216";
    let get_versioned_path = || {
        server.get_json("/tiles/buildings")["tiles"][0]
            .as_str()
            .unwrap()
            .replace(&server.url, "")
            .replace("{z}/{x}/{y}", "13/7270/3216")
    };
    let old_path = get_versioned_path();
    let before = server.get(unversioned_path, &[]);
    assert_eq!(
        (before.status().as_u16(), before.headers()["cache-control"].to_str().unwrap()),
        (200, "no-cache")
    );
    sandbox.ingest_plateau("2021", &[build_house(2, 50.0, 20.0)]);
    let after = server.get(unversioned_path, &[]);
    let old_response = server.get(&old_path, &[]);
    assert!(after.body() != before.body() && after.headers()["etag"] != before.headers()["etag"]);
    assert!(
        old_response.body() == before.body()
            && old_response.headers()["cache-control"].to_str().unwrap().contains("immutable")
    );
    assert_eq!(server.get(&get_versioned_path(), &[]).body(), after.body());
    assert_eq!(server.get(&old_path.replace('-', "-0"), &[]).status(), 404);
}

fn the_rate_limit_is_shared_by_servers_and_exempts_map_requests(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    let limit = ("TOCHI_RATE_LIMIT", "5");
    let [direct, proxied] =
        [&[limit][..], &[limit, ("TOCHI_TRUSTED_PROXIES", "127.0.0.1,10.0.0.0/8")]]
            .map(|variables| sandbox.start_server_with_env("serve", variables));
    // The requests must fall in one rate-limit window, which is a minute of the system clock.
    let second = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() % 60;
    std::thread::sleep(Duration::from_secs(if second > 40 { 60 - second } else { 0 }));
    let get_status = |server: &Server, forwarded_for: &str| {
        server.get("/api/changes", &[("x-forwarded-for", forwarded_for)]).status().as_u16()
    };

    assert_eq!(
        [1, 2, 3, 4, 5, 6].map(|host| get_status(&direct, &format!("192.0.2.{host}"))),
        [200, 200, 200, 200, 200, 429]
    );
    let retry_after: u64 =
        direct.get("/", &[]).headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((1..=60).contains(&retry_after));
    for path in [
        "/tiles/buildings",
        "/tiles/buildings/13/7270/3216",
        "/tiles/buildings.pmtiles",
        "/style.json",
        "/health",
    ] {
        assert!(direct.get(path, &[]).status().is_success(), "{path}");
    }
    // Without shared counters, the second server would allow all five requests.
    let allowed = (0..5).filter(|_| {
        std::thread::sleep(Duration::from_millis(1500));
        proxied.get("/api/changes", &[]).status() == 200
    });
    assert!(allowed.count() < 5);
    assert_eq!(
        [1, 2, 3, 4, 5, 6]
            .map(|host| get_status(&proxied, &format!("198.51.100.{host}, 192.0.2.1, 10.1.1.1"))),
        [200, 200, 200, 200, 200, 429]
    );
    assert_eq!(get_status(&proxied, "192.0.2.2"), 200);
}

fn an_export_contains_only_the_requested_area(sandbox: &Sandbox) {
    let build_in_city = |city: &str, x| tochi_sample::citygml::Building {
        id: format!("{city}-bldg-1"),
        ..build_house(0, x, 0.0)
    };
    sandbox.ingest_plateau(
        "2020",
        &[build_house(1, 0.0, 0.0), build_in_city("11998", 500.0), build_in_city("12999", 900.0)],
    );
    let export_args = |layer, area| ["export", layer, "-o", "-", "--area", area];
    let count_features = |layer, area| sandbox.run_ok(&export_args(layer, area)).lines().count();
    assert_eq!(
        ["11998", "11", "11999,12"].map(|area| count_features("buildings", area)),
        [1, 2, 2]
    );
    sandbox.assert_failure(&export_args("buildings", "13"), &["no building"]);

    let cells = tochi_sample::landuse::list_cells("5439".parse().unwrap(), 400..410, 0..10)
        .into_iter()
        .map(|cell| (cell, "0100"));
    let file = crate::layers::landuse::build_landuse_zip(2021, &cells.collect::<Vec<_>>());
    let areas = [
        ("11999", build_rectangle(0.0, 0.0, 340.0, 2000.0)),
        ("11998", build_rectangle(340.0, 0.0, 2000.0, 2000.0)),
    ];
    let boundaries = tochi_sample::ksj::build_boundaries(2024, &areas).unwrap();
    sandbox.write_all([file.clone(), boundaries.clone()]);
    sandbox.run_ok(&["ingest", &file.0]);
    sandbox.assert_failure(&export_args("landuse", "11999"), &["gather 11 --source boundaries"]);
    sandbox.run_ok(&["ingest", &boundaries.0]);
    assert_eq!(["11999", "11998", "11"].map(|area| count_features("landuse", area)), [30, 70, 100]);
}
