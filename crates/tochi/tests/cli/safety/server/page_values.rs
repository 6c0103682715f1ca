//! Pages and reports distinguish past from current values, and link to the correct building.

use regex::Regex;
use serde_json::{Value, json};
use tochi_sample::citygml::Building;
use tochi_sample::{Ring, ksj};

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, Server, build_house, build_rectangle};

on_both_engines! {
    a_removed_building_is_flagged_in_every_report_format,
    a_past_version_is_flagged_in_markdown,
    report_links_refer_to_the_same_building,
    a_price_chart_gives_the_latest_price_and_labels_the_peak,
}

fn call_tool(server: &Server, name: &str, arguments: &Value) -> Value {
    let params = json!({ "name": name, "arguments": arguments });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let request = agent
        .post(format!("{}/mcp", server.url))
        .content_type("application/json")
        .header("accept", "application/json, text/event-stream");
    let response = request.send(call.to_string()).unwrap().body_mut().read_to_string().unwrap();
    serde_json::from_str::<Value>(&response).unwrap()["result"].take()
}

fn a_removed_building_is_flagged_in_every_report_format(sandbox: &Sandbox) {
    let buildings =
        [build_house(1, 20.0, 20.0), build_house(2, 50.0, 20.0), build_house(3, 80.0, 20.0)];
    sandbox.ingest_dataset(2020, &buildings);
    sandbox.ingest_dataset(2023, &buildings[1..]);
    let server = sandbox.start_server("serve");
    for (record, is_gone) in [("plateau:11999-bldg-1", true), ("plateau:11999-bldg-2", false)] {
        let id = sandbox.get_asset_id(record);
        let result = call_tool(&server, "site_report", &json!({ "place": id }));
        for text in [
            &sandbox.run_ok(&["at", &id]),
            &server.get_text(&format!("/at?q={id}")),
            result["content"][0]["text"].as_str().unwrap(),
        ] {
            let notice = "Gone: no source has had this building since the edition of 2023";
            assert_eq!(text.contains(notice), is_gone, "{text}");
        }
        for report in [
            &sandbox.run_json(&["at", &id]),
            &server.get_json(&format!("/api/at/{id}")),
            &result["structuredContent"],
        ] {
            assert_eq!(report["building"]["gone"], is_gone);
            assert_eq!(report["building"]["gone_since"], json!(is_gone.then_some("2023")));
        }
    }
}

fn a_past_version_is_flagged_in_markdown(sandbox: &Sandbox) {
    const NOTICE: &str = "This is a past version.";
    let ingest = |year, height| {
        sandbox.ingest_dataset(
            year,
            &[Building { height_m: Some(height), ..build_house(1, 20.0, 20.0) }],
        )
    };
    ingest(2020, 5.0);
    let page = sandbox.show_building("plateau:11999-bldg-1");
    let [id, time] = ["id", "recorded_at"].map(|key| page[key].as_str().unwrap());
    ingest(2023, 9.0);
    let server = sandbox.start_server("serve");
    let result = call_tool(&server, "building", &json!({ "id": id, "known_at": time }));
    for text in [
        &sandbox.run_ok(&["show", id, "--known-at", time]),
        &sandbox.run_ok(&["show", id, "--as-of", "2021"]),
        &sandbox.run_ok(&["show", id, "--history", "--known-at", time]),
        &server.get_text(&format!("/assets/{id}.md?known_at={time}")),
        &server.get_text(&format!("/assets/{id}/history.md?known_at={time}")),
        &server.get_text(&format!("/assets/{id}/history?known_at={time}")),
        result["content"][0]["text"].as_str().unwrap(),
    ] {
        assert!(text.contains(NOTICE), "{text}");
    }
    assert!(!sandbox.run_ok(&["show", id]).contains(NOTICE));
    assert!(!sandbox.run_ok(&["show", id, "--history"]).contains(NOTICE));
}

/// Ingests the U-shaped building 公民館, and the building 倉庫, which contains its centroid.
pub fn ingest_courtyard(sandbox: &Sandbox) {
    let vertices = [[0, 0], [60, 0], [60, 60], [50, 60], [50, 10], [10, 10], [10, 60], [0, 60]];
    let footprint: Ring = vertices
        .map(|[x, y]| build_rectangle(f64::from(x + 100), f64::from(y + 100), 0.0, 0.0)[0])
        .into();
    sandbox.ingest_plateau(
        "2020",
        &[
            Building { name: Some("公民館".into()), footprint, ..build_house(1, 0.0, 0.0) },
            Building { name: Some("倉庫".into()), ..build_house(2, 125.0, 120.0) },
        ],
    );
}

fn report_links_refer_to_the_same_building(sandbox: &Sandbox) {
    ingest_courtyard(sandbox);
    let id = sandbox.get_asset_id("plateau:11999-bldg-1");
    let report = sandbox.run_json(&["at", &id]);
    let centroid = format!("{},{}", report["lat"], report["lon"]);
    assert_eq!(sandbox.run_json(&["at", &centroid])["building"]["name"], "倉庫");

    let server = sandbox.start_server("serve");
    let html = server.get_text("/at?q=plateau:11999-bldg-1");
    let pattern = Regex::new(r#"href="(/(?:api/at|at|#map)[^"]*)""#).unwrap();
    let links: Vec<_> = pattern.captures_iter(&html).map(|groups| groups[1].to_owned()).collect();
    assert_eq!(links.len(), 4, "{links:?}");
    for link in links {
        if link.starts_with("/#map") {
            assert!(link.ends_with(&format!("place={id}")), "{link}");
        } else {
            let text = server.get_text(&link);
            assert!(text.contains("公民館") && !text.contains("倉庫"), "{link}");
        }
    }
}

fn a_price_chart_gives_the_latest_price_and_labels_the_peak(sandbox: &Sandbox) {
    let (name, zip) = ksj::build_land_prices(2024, &[("11201", [139.5, 35.8], 84_800)]).unwrap();
    sandbox.write(&name, zip);
    let entry = tochi_formats::FileEntry::from_path(&sandbox.path(&name)).unwrap();
    let text =
        tochi_formats::table::text_table::read_text(&entry.expand_zips().unwrap()[0]).unwrap();
    let mut collection: Value = serde_json::from_str(&text).unwrap();
    // Column L01_070 is the price in 1991.
    collection["features"][0]["properties"]["L01_070"] = 1_200_000.into();
    sandbox.write("L01-24_11.geojson", collection.to_string());
    sandbox.run_ok(&["ingest", "L01-24_11.geojson"]);

    let server = sandbox.start_server("serve");
    let pattern = Regex::new(r"<text[^>]*>([^<]*\d,\d[^<]*)</text>").unwrap();
    let html = server.get_text("/at?lat=35.8&lon=139.5&lang=ja");
    let prices: Vec<_> = pattern.captures_iter(&html).map(|groups| groups[1].to_owned()).collect();
    assert_eq!(prices, ["2024年 84,800円", "最高 1991年 1,200,000円"]);
}
