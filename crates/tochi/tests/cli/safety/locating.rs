//! A location query does not match a different location with a similar address or name.

use serde_json::json;
use tochi_sample::abr;
use tochi_sample::citygml::Building;

use crate::query::portfolio::match_portfolio;
use crate::query::report::to_lon_lat;
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

on_both_engines! {
    a_lot_number_never_matches_a_house_number_with_the_same_digits,
    a_missing_municipality_or_a_conflicting_column_lowers_match_confidence,
    a_name_with_an_extra_word_does_not_match,
    an_id_with_a_contradicting_name_is_not_exact,
}

/// Ingests 本町一丁目 of 架空市 with the houses 1-1 (とみおか) and 1-2 and the vacant lot 1-2, and one
/// town of 隣区. Returns the asset ID of とみおか.
fn ingest_town(sandbox: &Sandbox) -> String {
    let named_building =
        Building { name: Some("とみおか".into()), ..build_house(1, 100.0, 150.0) };
    sandbox.ingest_plateau("2020", &[named_building, build_house(2, 200.0, 150.0)]);
    let build_town = |code: &str, city: &str, town: &str| abr::Town {
        code: code.into(),
        city: ["", city, ""].map(Into::into),
        id: 1001,
        parts: [town, "1丁目", ""].map(Into::into),
        ..abr::Town::default()
    };
    let main_town = abr::Town {
        postcode: "3740024".into(),
        houses: vec![([1, 1], to_lon_lat(105.0, 155.0)), ([1, 2], to_lon_lat(205.0, 155.0))],
        lots: vec![([1, 2], to_lon_lat(600.0, 155.0))],
        ..build_town("11999", "架空市", "本町")
    };
    let tables = abr::build_tables(&[main_town, build_town("11998", "隣区", "東町")]);
    sandbox.write_all(tables.into_iter().map(|(name, bytes)| (format!("abr/{name}"), bytes)));
    sandbox.run_ok(&["ingest", "abr"]);
    sandbox.get_asset_id("plateau:11999-bldg-1")
}

fn a_lot_number_never_matches_a_house_number_with_the_same_digits(sandbox: &Sandbox) {
    let id = ingest_town(sandbox);
    for (csv, expected) in [
        ("住所\n架空市本町1丁目1番1号\n", [&*id, "high"]),
        ("所在,地番\n架空市本町1丁目,1-1\n", ["", "area"]),
        ("所在地（地番）\n架空市本町1-1-1\n", ["", "area"]),
        ("住所\n架空市本町1丁目1番地1\n", ["", "area"]),
        ("住所\n架空市本町1丁目1番1\n", ["", "area"]),
        ("所在,地番\n架空市本町1丁目,1-2\n", ["", "position"]),
    ] {
        assert_eq!(match_portfolio(sandbox, csv, "asset_id match"), json!([expected]), "{csv}");
    }
    sandbox.assert_failure(&["at", "架空市本町1丁目1番地1"], &["only to the town"]);
    let lon = sandbox.run_json(&["at", "架空市本町1丁目1番地2"])["lon"].as_f64().unwrap();
    assert!((lon - to_lon_lat(600.0, 155.0)[0]).abs() < 1e-6, "{lon}");
    assert!(sandbox.run(&["search", "架空市本町1丁目1番1号"]).stdout.contains(&id));
    assert!(!sandbox.run(&["search", "架空市本町1丁目1番地1"]).stdout.contains(&id));
}

fn a_missing_municipality_or_a_conflicting_column_lowers_match_confidence(sandbox: &Sandbox) {
    let id = ingest_town(sandbox);
    for (csv, expected) in [
        ("住所\n本町1-1-1\n", [&*id, "low"]),
        ("住所\n〒374-0024 本町1-1-1\n", [&id, "high"]),
        ("郵便番号,住所\n3740024,本町1-1-1\n", [&id, "high"]),
        ("郵便番号,住所\n135-0015,本町1-1-1\n", ["", "none"]),
        ("住所\n〒370-0001 本町1-1-1\n", ["", "ambiguous"]),
        ("郵便番号,住所\n135-0015,架空市本町1-1-1\n", [&id, "low"]),
        ("区,住所\n隣区,本町1-1-1\n", ["", "area"]),
        ("エリア,住所\n隣区,本町1-1-1\n", ["", "ambiguous"]),
        ("エリア,住所\n隣区,架空市本町1-1-1\n", [&id, "low"]),
        ("エリア,住所\n架空市,架空市本町1-1-1\n", [&id, "high"]),
    ] {
        let row = match_portfolio(sandbox, csv, "asset_id match match_note")[0].take();
        assert_eq!(json!([row[0], row[1]]), json!(expected), "{csv}");
        assert_eq!(row[2] == "", expected[1] == "high", "{csv}");
    }
}

fn a_name_with_an_extra_word_does_not_match(sandbox: &Sandbox) {
    let id = ingest_town(sandbox);
    sandbox.assert_failure(&["at", "とみおか 第二ビル"], &["no loaded address or building"]);
    let csv = "住所\n架空市本町一丁目 とみおか 第二ビル\n架空市本町一丁目 とみおか 3階\n";
    assert_eq!(
        match_portfolio(sandbox, csv, "asset_id match"),
        json!([["", "area"], [id, "medium"]])
    );
}

fn an_id_with_a_contradicting_name_is_not_exact(sandbox: &Sandbox) {
    let names = [(1, "East"), (2, "West"), (3, "North")];
    sandbox.ingest_osm(&names.map(|(id, name)| {
        build_way(id, build_rectangle(id as f64 * 25.0, 20.0, 18.0, 18.0), &[("name", name)])
    }));
    let [east, west, north] = [1, 2, 3].map(|id| sandbox.get_asset_id(&format!("osm:way/{id}")));
    for decision in ["same", "different"] {
        sandbox.run_ok(&[
            "review",
            decision,
            "osm:way/1",
            "osm:way/2",
            "--why",
            "a test",
            "--by",
            "a test",
        ]);
    }
    assert_eq!(sandbox.get_asset_id(&east), sandbox.get_asset_id(&west));
    let rows =
        format!("{west},West\n{east},East\n{north},North\n{north},West\n{north},Head office\n");
    let matches = match_portfolio(sandbox, format!("asset_id,name\n{rows}"), "building_name match");
    assert_eq!(json!([matches[0][0], matches[1][0]]), json!(["West", "East"]));
    assert_eq!(
        json!([matches[2], matches[3], matches[4]]),
        json!([["North", "exact"], ["", "ambiguous"], ["North", "low"]])
    );

    let merged = if sandbox.get_asset_id(&east) == east { west } else { east };
    assert_eq!(
        match_portfolio(sandbox, format!("asset_id\n{merged}\n"), "match"),
        json!([["ambiguous"]])
    );
}

#[test]
fn an_uncertain_match_is_flagged_in_every_report_format() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    assert!(sandbox.run_json(&["at", "架空市本町1-1-1"])["match_note"].is_null());
    let server = sandbox.start_server("serve");
    for (text, note) in [("とみおか", "name alone"), ("架空市本町1-1-1・2", "more than one place")]
    {
        assert!(sandbox.run_ok(&["at", text]).contains(note), "{text}");
        let encoded: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
        for path in [format!("/api/at/{encoded}"), format!("/at?q={encoded}&lang=en")] {
            assert!(server.get_text(&path).contains(note), "{path}");
        }
    }
}

#[test]
fn a_row_that_only_mentions_the_tokyo_datum_is_not_matched() {
    let sandbox = Sandbox::new();
    ingest_town(&sandbox);
    let [lon, lat] = to_lon_lat(105.0, 155.0);
    sandbox.write(
        "in.csv",
        format!("緯度,経度,備考\n{lat},{lon},世界測地系\n{lat},{lon},日本測地系\n"),
    );
    let output = sandbox.run(&["match", "in.csv", "-o", "out.csv"]);
    let text = String::from_utf8(sandbox.read("out.csv")).expect(&output.stderr);
    let rows: Vec<_> = text.lines().collect();
    assert!(rows[1].contains("DNK-"), "{text}");
    assert!(!rows[2].contains("DNK-") && rows[2].contains("Tokyo datum"), "{text}");
}
