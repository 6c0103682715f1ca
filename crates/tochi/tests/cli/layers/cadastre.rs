//! The `cadastre` layer: parcels from cadastral map sheets.

use serde_json::{Value, json};
use tochi_sample::cadastre::{ARBITRARY, PUBLIC, build_package, build_sheet};
use tochi_sample::pack;

use crate::support::harness::{
    Sandbox, build_rectangle, get_shared_path, is_within_10_cm, run_tool,
};
use crate::support::mirror::Mirror;

fn build_parcels(names: &[&str]) -> Vec<(String, tochi_sample::Ring)> {
    names
        .iter()
        .zip(0..)
        .map(|(&name, index)| {
            (name.into(), build_rectangle(f64::from(index) * 20.0, 0.0, 20.0, 10.0))
        })
        .collect()
}

#[test]
fn unlocatable_parcels_are_counted_and_a_package_replaces_its_sheets() {
    let sandbox = Sandbox::new();
    let mut parcels = build_parcels(&["1-1", "道-1", "地区外-1", "別図-2", "9"]);
    parcels[4].1.truncate(2);
    let public_sheet = build_sheet("11999", PUBLIC, &parcels).unwrap();
    sandbox.write("11999-0300-7.xml", &public_sheet);
    sandbox.run_ok(&["ingest", "11999-0300-7.xml"]);

    let mirror = Mirror::start_empty(&sandbox);
    let (name, bytes) = build_package(
        "11999",
        2025,
        vec![
            build_sheet("11999", ARBITRARY, &build_parcels(&["2"; 3000])).unwrap(),
            public_sheet.clone(),
        ],
    )
    .unwrap();
    let resources = ["11999-0300-2024.zip", &name, "11201-0300-2025.zip"].map(|name| json!({ "url": format!("{}/download/{name}", mirror.url), "last_modified": "2025-04-01" }));
    mirror.put(
        "/organization_list",
        json!({ "result": ["moj-11saitama-2024-2025", "moj-11saitama"] }).to_string(),
    );
    let listing = json!({ "result": { "count": 1, "results": [{ "name": "a", "metadata_modified": "", "resources": resources }] } }).to_string();
    mirror.put("organization%3Amoj-11saitama&", listing.clone());
    mirror.put(&name, bytes);
    let unit = sandbox.run_json(&["gather", "11999", "--source", "cadastre"])["units"][0].take();
    assert_eq!(
        unit["rows"],
        json!({ "read": 3005, "stored": 2, "left_out": {
        "parcels left out: an outline that encloses no ground": 1,
        "parcels left out: fillers (地区外, 別図)": 2,
        "parcels left out: in arbitrary coordinates": 3000,
    } })
    );
    assert!(unit["notes"].to_string().contains("9 in 11999-0300-2.xml"), "{unit}");
    assert_eq!(sandbox.export_table("cadastre", "lot m2"), json!([["1-1", 200], ["道-1", 200]]));
    let expected_geometry = json!({ "coordinates": parcels[0].1 });
    assert!(
        sandbox
            .export_features("cadastre")
            .iter()
            .any(|parcel| is_within_10_cm(&parcel["geometry"], &expected_geometry))
    );
    assert_eq!(sandbox.get_coverage("cadastre"), json!([[null, "2025", []]]));
    let coverage = sandbox.run_json(&["layer", "coverage", "cadastre"]);
    assert_eq!(coverage["coverage"][0]["partial_areas"], json!(["11999"]));
    sandbox.run_ok(&["audit"]);

    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"], json!([]));
    mirror.put("organization%3Amoj-11saitama&", listing.replace("2025-04-01", "2025-09-01"));
    assert!(sandbox.run_ok(&["watch", "check"]).contains(&name));
    sandbox.assert_partial_failure(
        &["ingest", "11999-0300-7.xml", "--edition", "2026"],
        &["could repeat"],
    );
}

#[test]
fn a_truncated_sheet_or_a_zip_without_sheets_is_an_error() {
    let sandbox = Sandbox::new();
    for system in [PUBLIC, ARBITRARY] {
        let xml = build_sheet("11999", system, &build_parcels(&["1", "2"])).unwrap();
        sandbox.write("11999-0300-1.xml", xml.split_inclusive("</筆>").next().unwrap());
        sandbox.assert_failure(&["ingest", "11999-0300-1.xml"], &["11999-0300-1.xml", "truncated"]);
    }
    sandbox
        .write("11999-0300.zip", pack::build_zip([("readme.txt".into(), b"x".to_vec())]).unwrap());
    sandbox.assert_failure(&["ingest", "11999-0300.zip"], &["no cadastral sheet, only readme.txt"]);
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_sheets_have_the_expected_counts_and_match_proj() {
    let sandbox = Sandbox::new();
    let report = sandbox.run_json(&["ingest", &get_shared_path("data/cadastre")]);
    let rows = report["units"]
        .as_array()
        .unwrap()
        .iter()
        .map(|unit| json!([unit["rows"]["read"], unit["rows"]["stored"]]));
    assert_eq!(
        rows.collect::<Value>(),
        json!([[410, 0], [1, 1], [328, 327], [26794 + 453, 446], [8, 2]])
    );
    assert_eq!(
        sandbox.run_json(&[
            "convert",
            &get_shared_path("data/cadastre/14103-0200.zip"),
            "-o",
            "out.fgb"
        ])["features"],
        446
    );
    sandbox.run_ok(&["audit"]);

    // Each vertex must equal one of the sheet's positions as converted by PROJ.
    let parcels = sandbox.export_features("cadastre");
    for (name, epsg, city) in
        [("13113-0110-44.xml", 6677, "13113"), ("46505-3411-1.zip", 6670, "46505")]
    {
        let file =
            tochi_formats::list_files(get_shared_path(&format!("data/cadastre/{name}")).as_ref())
                .unwrap()
                .entries
                .remove(0);
        let text = tochi_formats::table::text_table::read_text(&file).unwrap();
        let [northings, eastings] = ["<zmn:X>", "<zmn:Y>"].map(|tag| {
            text.split(tag).skip(1).map(|rest| rest.split('<').next().unwrap()).collect::<Vec<_>>()
        });
        let rows = eastings
            .iter()
            .zip(northings)
            .map(|(east, north)| format!("{east} {north}"))
            .collect::<Vec<_>>()
            .join(",");
        sandbox.write("points.csv", format!("id,WKT\n1,\"MULTIPOINT({rows})\"\n"));
        let proj_positions = run_tool(
            "ogr2ogr",
            &[
                "-f",
                "GeoJSON",
                "-s_srs",
                &format!("EPSG:{epsg}"),
                "-t_srs",
                "EPSG:6668",
                "/vsistdout/",
                "points.csv",
            ],
            &sandbox,
        );
        let proj_positions: Vec<[f64; 2]> =
            serde_json::from_value(
                serde_json::from_str::<Value>(&proj_positions).unwrap()["features"][0]["geometry"]
                    ["coordinates"]
                    .take(),
            )
            .unwrap();
        let city_parcels =
            parcels.iter().filter(|parcel| parcel["properties"]["area_code"] == city);
        let vertices: Vec<_> = city_parcels
            .flat_map(|parcel| {
                crate::support::harness::parse_polygons(&parcel["geometry"])
                    .0
                    .remove(0)
                    .exterior()
                    .0
                    .clone()
            })
            .collect();
        assert!(
            vertices.len() > 8
                && vertices.iter().all(|vertex| proj_positions
                    .iter()
                    .any(|[lon, lat]| (lon - vertex.x).hypot(lat - vertex.y) < 1e-8)),
            "{name}"
        );
    }
}
