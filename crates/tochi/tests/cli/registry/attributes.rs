//! PLATEAU's hazards, zoning and real estate IDs on pages, in exports and in lookups.

use serde_json::{Value, json};
use tochi_sample::citygml::{self, Attributes, Building, Flood, FloodKind, RIVER_NAMES};

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle};

on_both_engines! {
    a_real_estate_id_finds_its_building_and_never_one_of_several,
}

const RECORD: &str = "plateau:11999-bldg-1";
const UNIQUE_ID: &str = "0123456789012-0000";
const SHARED_ID: &str = "0123456789013-000B";

fn build_with_attributes(number: u32, attributes: Attributes) -> Building {
    Building { attributes, ..build_house(number, 20.0 * f64::from(number), 20.0) }
}

fn build_with_floods(number: u32, floods: Vec<Flood>) -> Building {
    build_with_attributes(number, Attributes { floods, ..Attributes::default() })
}

fn build_with_id(number: u32, id: &str) -> Building {
    let real_estate_id = Some(id.into());
    build_with_attributes(number, Attributes { real_estate_id, ..Attributes::default() })
}

/// Ingests a zipped dataset, which has code lists, and returns its file name.
fn ingest_zip(sandbox: &Sandbox, year: u16, buildings: &[Building]) -> String {
    let name = format!("11999_town_{year}.zip");
    sandbox.write(&name, citygml::build_dataset(buildings).unwrap());
    sandbox.run_ok(&["ingest", &name]);
    name
}

#[test]
fn hazards_and_zoning_reach_pages_exports_and_the_feed() {
    let sandbox = Sandbox::new();
    let attributes = Attributes {
        floods: vec![
            Flood { duration_h: Some(12.0), ..Flood::from_depth(1.5) },
            Flood { name_code: 2, ..Flood::from_depth(5.062) },
            Flood { is_planned: true, ..Flood::from_depth(0.25) },
        ],
        landslides: vec![[1, 1], [2, 2]],
        zones: vec![10, 24],
        coverage_percent: Some(80.0),
        ..Attributes::default()
    };
    let no_depth =
        Flood { kind: FloodKind::Tsunami, depth_m: None, rank: None, ..Flood::from_depth(1.0) };
    let buildings = [
        build_with_attributes(1, attributes),
        build_with_floods(2, vec![no_depth]),
        build_with_floods(3, Vec::new()),
    ];
    ingest_zip(&sandbox, 2020, &[build_with_floods(1, vec![Flood::from_depth(1.0)])]);
    let file_name = ingest_zip(&sandbox, 2023, &buildings);

    let page = sandbox.show_building(RECORD);
    let flood = &page["fields"]["flood"];
    let to_row = |entry: &Value| json!([entry["name"], entry["rainfall"], entry["depth_max_m"]]);
    assert_eq!(
        flood["value"].as_array().unwrap().iter().map(to_row).collect::<Value>(),
        json!([
            [RIVER_NAMES[1], "largest", 5.062],
            [RIVER_NAMES[0], "largest", 1.5],
            [RIVER_NAMES[0], "planned", 0.25]
        ])
    );
    assert_eq!([&flood["source"], &flood["since"]], ["plateau", "2023"]);
    assert_eq!(
        page["fields"]["landslide"]["value"][0],
        json!({ "class": "special_warning", "phenomenon": "debris_flow" })
    );
    let english = format!("5.062 m ({}, largest rainfall)", RIVER_NAMES[1]);
    let japanese = format!("5.062 m（{}、想定最大規模）", RIVER_NAMES[1]);
    assert!(sandbox.run_ok(&["show", RECORD]).contains(&format!("| River flood | {english}; ")));
    assert!(sandbox.run_ok(&["show", RECORD, "--lang", "ja"]).contains(&format!("| {japanese}; ")));

    let history = sandbox.run_json(&["show", RECORD, "--history"]);
    assert_eq!(history["fields"]["flood"][0]["value"][0]["depth_min_m"], 1.0);
    assert_eq!(history["fields"]["flood"][0]["until"], "2023");
    assert_eq!(
        history["versions"][1]["fields"],
        json!(["use_zone", "coverage_percent", "fire_zone", "flood", "landslide"])
    );

    let columns = "flood_depth_min_m flood_depth_max_m flood_planned_depth_min_m \
        flood_duration_min_h flood_river tsunami_depth_min_m landslide use_zone coverage_percent";
    let to_row = |feature: &Value| -> Value {
        columns.split(' ').map(|column| feature["properties"][column].clone()).collect()
    };
    let empty_row = json!(vec![Value::Null; 9]);
    let expected = json!([
        [5.062, 5.062, 0.25, 12.0, RIVER_NAMES[1], null, "special_warning", "commercial", 80.0],
        empty_row,
        empty_row
    ]);
    let exported = sandbox.export_buildings();
    assert_eq!(exported.iter().map(to_row).collect::<Value>(), expected);
    assert_eq!(
        exported.iter().map(|feature| feature["properties"]["hazards"].clone()).collect::<Value>(),
        json!([["flood", "landslide"], ["tsunami"], null])
    );
    let converted = sandbox.run_ok(&["convert", &file_name, "-o", "-"]);
    let converted = converted.lines().map(|line| to_row(&serde_json::from_str(line).unwrap()));
    assert_eq!(converted.collect::<Value>(), expected);

    let server = sandbox.start_server("serve");
    let id = page["id"].as_str().unwrap();
    assert!(server.get_text(&format!("/assets/{id}")).contains(&format!("{english}<br>1.5 m")));
    assert_eq!(server.get_json(&format!("/assets/{id}.json"))["fields"], page["fields"]);
    assert_eq!(
        to_row(&server.get_json(&format!("/ogc/collections/buildings/items/{id}"))),
        expected[0]
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_long_list_is_abridged_only_if_the_site_report_has_it() {
    let sandbox = Sandbox::new();
    let floods = [1.0, 2.0, 3.0, 4.0].map(Flood::from_depth);
    ingest_zip(&sandbox, 2020, &[build_with_floods(1, floods.into())]);
    let find_row = |time_args: &[&str]| {
        let page = sandbox.run_ok(&[&["show", RECORD], time_args].concat());
        page.lines().find(|line| line.starts_with("| River flood |")).unwrap().to_owned()
    };
    assert!(find_row(&[]).contains("largest rainfall); 3 more under Hazards |"));
    assert!(find_row(&["--as-of", "2021"]).contains("; 1 m ("));
}

#[test]
fn the_columns_of_the_first_release_stay_first() {
    let sandbox = Sandbox::new();
    ingest_zip(&sandbox, 2020, &[build_with_floods(1, Vec::new())]);
    sandbox.run_ok(&["export", "buildings", "-o", "buildings.csv"]);
    let expected = "id,name,address,use,structure,height_m,floors_above,floors_below,built,\
        floor_area_m2,prefecture,municipality,municipality_code,machi_aza,machi_aza_code,\
        estimated,records,related,ground_elevation_m,";
    let csv = String::from_utf8(sandbox.read("buildings.csv")).unwrap();
    assert!(csv.contains(expected), "{csv}");
}

#[test]
fn of_two_surveys_of_one_building_the_worse_hazard_is_first_and_none_is_lost() {
    let planned = Flood { is_planned: true, ..Flood::from_depth(0.75) };
    let shallow = build_with_floods(1, vec![Flood::from_depth(1.0), planned]);
    let deep = build_with_floods(1, vec![Flood::from_depth(4.0)]);
    for neighbour_code in ["11998", "12000"] {
        let sandbox = Sandbox::new();
        let neighbour = Building { id: format!("{neighbour_code}-bldg-1"), ..deep.clone() };
        sandbox.ingest_plateau("2020", &[shallow.clone(), neighbour]);
        let flood = sandbox.show_building(RECORD)["fields"]["flood"].take();
        assert_eq!(flood["value"][0]["depth_min_m"], 4.0);
        assert_eq!(flood["conflicts"][0]["record"], RECORD);
        assert_eq!(
            sandbox.export_table("buildings", "flood_depth_min_m flood_planned_depth_min_m"),
            json!([[4.0, 0.75]])
        );
        sandbox.run_ok(&["audit"]);
    }
}

fn a_real_estate_id_finds_its_building_and_never_one_of_several(sandbox: &Sandbox) {
    let mut buildings =
        [build_with_id(1, UNIQUE_ID), build_with_id(2, SHARED_ID), build_with_id(3, SHARED_ID)];
    ingest_zip(sandbox, 2020, &buildings);
    let ids = [1, 2, 3].map(|number| sandbox.get_asset_id(&format!("plateau:11999-bldg-{number}")));
    let [first, second, third] = ids.each_ref().map(String::as_str);
    let count_hits = |id| sandbox.run_json(&["search", id])["results"].as_array().unwrap().len();

    assert_eq!(sandbox.get_asset_id("０１２３４５６７８９０１２００００"), first);
    assert_eq!(sandbox.run_json(&["at", UNIQUE_ID])["building"]["id"], first);
    assert_eq!([UNIQUE_ID, SHARED_ID, "9999999999999-0000"].map(count_hits), [1, 2, 0]);
    for command in ["show", "at"] {
        sandbox.assert_failure(&[command, SHARED_ID], &["several buildings", second, third]);
        sandbox.assert_failure(&[command, "9999999999999-0000"], &["has no building"]);
    }

    let server = sandbox.start_server("serve");
    let response = server.get(&format!("/assets/{UNIQUE_ID}"), &[]);
    assert_eq!(response.status(), 302);
    assert_eq!(response.headers()["location"], format!("/assets/{first}"));
    let response = server.get(&format!("/assets/{SHARED_ID}.json"), &[]);
    assert_eq!(response.status(), 404);
    let problem: Value = serde_json::from_slice(response.body()).unwrap();
    assert_eq!(problem["candidates"].as_array().unwrap().len(), 2);

    // The position is in the third building.
    let [lon, lat] = build_rectangle(65.0, 25.0, 1.0, 1.0)[0];
    let rows = [UNIQUE_ID, SHARED_ID, "9999999999999-0000"]
        .map(|id| format!("{id},,\n{id},{lat},{lon}\n"));
    // These are in no building: one beside the first, and one far from it.
    let open_ground_rows = [40.0, 400.0].map(|y| {
        let [lon, lat] = build_rectangle(25.0, y, 1.0, 1.0)[0];
        format!("{UNIQUE_ID},{lat},{lon}\n")
    });
    let csv = format!("不動産ID,lat,lon\n{}{}", rows.concat(), open_ground_rows.concat());
    sandbox.write("sheet.csv", csv);
    sandbox.run(&["match", "sheet.csv", "-o", "matched.csv"]);
    let mut reader = csv::Reader::from_path(sandbox.path("matched.csv")).unwrap();
    let column = reader.headers().unwrap().iter().position(|name| name == "asset_id").unwrap();
    let matched: Vec<_> = reader.records().map(|row| row.unwrap()[column].to_owned()).collect();
    assert_eq!(matched, [first, "", "", third, "", third, first, ""]);

    // A later edition moves one ID, and leaves the other on one building.
    let recorded_at = sandbox.show_building(first)["recorded_at"].take();
    buildings[0] = build_with_floods(1, Vec::new());
    buildings[1] = build_with_id(2, UNIQUE_ID);
    ingest_zip(sandbox, 2023, &buildings);
    assert_eq!([UNIQUE_ID, SHARED_ID].map(|id| sandbox.get_asset_id(id)), [second, third]);
    let known_at = recorded_at.as_str().unwrap();
    assert_eq!(sandbox.run_json(&["show", UNIQUE_ID, "--known-at", known_at])["id"], first);
}
