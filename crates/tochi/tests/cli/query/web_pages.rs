//! The web pages, the map and the demo.

use tochi_sample::citygml::Building;

use crate::support::harness::{Sandbox, build_house, run_tool};

const NAME_WITH_MARKUP: &str = "<img src=x onerror=alert(1)> | [a](javascript:b)\n# c";

#[test]
fn a_page_has_the_same_values_in_each_format_and_escapes_source_text() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau(
        "2020",
        &[Building {
            name: Some(NAME_WITH_MARKUP.into()),
            height_m: Some(16.8),
            ..build_house(1, 0.0, 0.0)
        }],
    );
    let id = sandbox.get_asset_id("plateau:11999-bldg-1");
    let server = sandbox.start_server("serve");
    let [html, markdown] =
        ["", ".md"].map(|extension| server.get_text(&format!("/assets/{id}{extension}")));
    let page = server.get_json(&format!("/assets/{id}.json"));
    assert_eq!(page, sandbox.show_building(&id.to_lowercase().replace('-', "")));
    assert_eq!(markdown, sandbox.run_ok(&["show", &id]));
    assert_eq!(page["fields"]["name"]["value"], NAME_WITH_MARKUP);
    for text in [&html, &markdown] {
        for expected in [
            "16.8 m",
            "PLATEAU 2020",
            "国土交通省",
            page["fields"]["height_m"]["payload"].as_str().unwrap(),
        ] {
            assert!(text.contains(expected), "{expected}");
        }
    }
    for path in [
        &*format!("/assets/{id}?lang=ja"),
        "/at?lat=36.00004&lon=139.50005",
        "/search?q=%3Cimg%20src",
        "/areas/11999",
        "/changes",
        "/changes.atom",
    ] {
        let text = server.get_text(path);
        assert!(text.contains("onerror=alert(1)") && !text.contains("<img src=x"), "{path}");
    }
    assert!(!html.contains("<img src=x"));
    assert!(
        markdown.contains(
            r"| Name | \<img src=x onerror=alert(1)\> \| \[a\](javascript:b) \# c | PLATEAU"
        ),
        "{markdown}"
    );
}

#[test]
fn invalid_requests_get_a_status_and_an_explanation() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0), build_house(2, 900.0, 0.0)]);
    let server = sandbox.start_server("serve");
    for (path, status, expected_text) in [
        ("/assets/DNK-0000-0000-0000", 404, "no building"),
        ("/assets/DNK-0000-0000-0001", 404, "mistyped"),
        ("/assets/osm:way/1", 404, "no building"),
        ("/static/../tochi.sqlite", 404, "no such"),
        ("/api/buildings?bbox=1,2,3", 400, "west,south,east,north"),
        ("/api/buildings?limit=10001", 400, "limit"),
        ("/api/at?lat=139.5&lon=36", 400, "not a position in Japan"),
        ("/areas/47201", 404, "Nothing is loaded"),
    ] {
        let response = server.get(path, &[]);
        assert!(
            response.status() == status
                && String::from_utf8_lossy(response.body()).contains(expected_text),
            "{path}: {response:?}"
        );
    }
    let collection = server.get_json("/api/buildings?bbox=139.49,35.99,139.505,36.01");
    let [feature] = &collection["features"].as_array().unwrap()[..] else { panic!("{collection}") };
    assert_eq!(feature["properties"], sandbox.export_buildings()[0]["properties"]);
}

#[test]
fn the_demo_is_labelled_synthetic_and_never_mixes_with_real_data() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    sandbox.assert_failure(&["demo", "--no-serve", "--data", "tochi-data"], &["holds real data"]);

    let server = sandbox.start_server("demo");
    let collection = server.get_json("/api/buildings?bbox=139.5,35.8,139.6,35.9&limit=10000");
    let mut features = collection["features"].as_array().unwrap().iter();
    let tower_id = features.find(|feature| feature["properties"]["name"] == "架空タワー").unwrap()
        ["properties"]["id"]
        .as_str()
        .unwrap();
    assert_eq!(
        server.get_json(&format!("/assets/{tower_id}.json"))["fields"]["height_m"]["conflicts"][0]
            ["source"],
        "osm"
    );
    for path in [
        "/",
        "/tiles/landuse@1976",
        &format!("/assets/{tower_id}"),
        &format!("/assets/{tower_id}.md"),
    ] {
        let text = server.get_text(path);
        assert!(text.contains("Synthetic data") && !text.contains("国土交通省"), "{path}");
    }
    let releases = sandbox.run_json(&["layer", "list", "--data", "tochi-demo"])["releases"].take();
    let is_live = |layer: &str| {
        let mut names = releases.as_array().unwrap().iter().map(|release| &release["name"]);
        names.any(|name| name.as_str().unwrap().split('@').next() == Some(layer))
    };
    let layers = tochi_model::layer::BUILT_IN_LAYERS.iter().map(|layer| layer.name);
    assert_eq!(Vec::from_iter(layers.filter(|layer| !is_live(layer))), ["landuse-1km"]);
    sandbox.assert_failure(&["ingest", "city.gml", "--data", "tochi-demo"], &["holds the demo"]);
    assert_eq!(sandbox.export_buildings().len(), 1);
}

#[test]
fn the_language_follows_the_query_then_the_cookie_then_accept_language() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["db", "migrate"]);
    let server = sandbox.start_server("serve");
    for (path, headers, lang) in [
        ("/", &[][..], "en"),
        ("/", &[("accept-language", "fr, ja-JP;q=0.8, en;q=0.5")], "ja"),
        ("/areas", &[("accept-language", "ja"), ("cookie", "lang=en")], "en"),
        ("/changes?lang=ja", &[("cookie", "lang=en")], "ja"),
    ] {
        let html = String::from_utf8(server.get(path, headers).into_body()).unwrap();
        assert!(
            html.contains(&format!("<html lang=\"{lang}\">")) && html.contains("tochi gather"),
            "{path}"
        );
    }
}

#[test]
fn the_basemap_is_a_setting_and_only_its_origin_is_allowed() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["db", "migrate"]);
    // Only a browser would request the basemap tiles, so the test contacts neither origin.
    for (setting, origin) in [
        ("", "https://cyberjapandata.gsi.go.jp"),
        ("http://127.0.0.1:9/{z}/{x}/{y}.png", "http://127.0.0.1:9"),
    ] {
        let server = sandbox.start_server_with_env("serve", &[("TOCHI_BASEMAP", setting)]);
        assert!(
            server.get_json("/style.json")["sources"]["_basemap"]["tiles"][0]
                .as_str()
                .unwrap()
                .starts_with(origin)
        );
        assert!(
            server.get("/", &[]).headers()["content-security-policy"]
                .to_str()
                .unwrap()
                .contains(&format!("blob: {origin};"))
        );
    }
    assert_eq!(
        sandbox.start_server("serve").get_json("/style.json")["sources"],
        serde_json::json!({})
    );
}

/// Runs `crates/web/tests/{script}` with Node.js, and asserts success.
pub fn run_node_script(script: &str, args: &[&str], sandbox: &Sandbox) {
    run_tool(
        "node",
        &[&[&*format!("{}/../web/tests/{script}", env!("CARGO_MANIFEST_DIR"))], args].concat(),
        sandbox,
    );
}

#[test]
#[ignore = "needs a browser: Chromium, and `npm ci` in crates/web"]
fn in_a_browser_the_map_draws_searches_and_leads_to_a_buildings_page() {
    let sandbox = Sandbox::new();
    run_node_script("map.js", &[&sandbox.start_server("demo").url], &sandbox);
}

#[test]
#[ignore = "needs GDAL, schemathesis, and `npm ci` in crates/web"]
fn third_party_clients_work_against_the_server() {
    let sandbox = Sandbox::new();
    let server = sandbox.start_server_with_env("demo", &[("TOCHI_RATE_LIMIT", "0")]);
    run_node_script("clients.js", &[&server.url, env!("CARGO_BIN_EXE_tochi")], &sandbox);

    let window = ["139.5541", "35.8281", "139.5581", "35.8311"];
    for (layer, filter) in [
        ("buildings", &[][..]),
        ("cadastre", &[]),
        ("transactions", &[]),
        ("cadastre", &window),
        ("landuse@1976", &window),
    ] {
        let filter = [&["-spat"][..filter.len().min(1)], filter].concat();
        let count_features = |source: &[&str]| {
            run_tool(
                "ogr2ogr",
                &[&["-f", "GeoJSONSeq", "/vsistdout/"], source, &filter].concat(),
                &sandbox,
            )
            .lines()
            .count()
        };
        sandbox.run_ok(&["export", layer, "-fo", "own.fgb", "--data", "tochi-demo"]);
        let served = count_features(&[&format!("OAPIF:{}/ogc", server.url), layer]);
        let exported = count_features(&["own.fgb"]);
        assert!(served == exported && served > 0, "{layer}: {served} of {exported}");
    }
    run_tool(
        "schemathesis",
        &[
            "run",
            &format!("{}/openapi.json", server.url),
            "--max-examples",
            "30",
            "--seed",
            "1",
            "--generation-database",
            "none",
        ],
        &sandbox,
    );
}
