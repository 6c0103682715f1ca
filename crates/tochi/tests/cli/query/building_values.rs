//! A building's own hazards and zoning, beside the layers' answers in the site report and in `match`.

use serde_json::{Value, json};
use tochi_sample::citygml::{self, Attributes, Building, Flood, FloodKind, RIVER_NAMES};
use tochi_sample::ksj::{build_zip_archive, build_zone_shapefile};

use crate::layers::hazards::build_zone;
use crate::query::portfolio::match_portfolio;
use crate::query::report::{find_finding, select_fields};
use crate::support::harness::{Sandbox, build_house};

/// Ingests the buildings 1, 2, … with `attributes`. Building `n` stands 100·`n` m east of the origin.
fn ingest_buildings(sandbox: &Sandbox, attributes: impl IntoIterator<Item = Attributes>) {
    let buildings = attributes.into_iter().zip(1_u32..).map(|(attributes, number)| Building {
        attributes,
        ..build_house(number, 100.0 * f64::from(number), 150.0)
    });
    let dataset = citygml::build_dataset(&buildings.collect::<Vec<_>>()).unwrap();
    sandbox.write("11999_town_2020.zip", dataset);
    sandbox.run_ok(&["ingest", "11999_town_2020.zip"]);
}

fn with_floods(floods: impl Into<Vec<Flood>>) -> Attributes {
    Attributes { floods: floods.into(), ..Attributes::default() }
}

fn get_report(sandbox: &Sandbox, number: u32) -> Value {
    sandbox.run_json(&["at", &format!("plateau:11999-bldg-{number}")])
}

/// Returns the space-separated `columns` of `tochi match` for the buildings 1 to `count`.
fn match_buildings(sandbox: &Sandbox, count: u32, columns: &str) -> Value {
    let rows: Vec<_> = (1..=count).map(|number| format!("plateau:11999-bldg-{number}\n")).collect();
    match_portfolio(sandbox, format!("資産ID\n{}", rows.concat()), columns)
}

#[test]
fn own_values_are_reported_without_any_layer_and_no_value_is_unknown() {
    let sandbox = Sandbox::new();
    let flooded = Attributes {
        landslides: vec![[1, 1], [2, 2]],
        area_division: Some(23),
        ..with_floods([
            Flood { duration_h: Some(30.0), ..Flood::from_depth(1.5) },
            Flood { name_code: 2, ..Flood::from_depth(5.062) },
            Flood { is_planned: true, ..Flood::from_depth(0.25) },
            Flood { kind: FloodKind::Reservoir, ..Flood::from_depth(0.8) },
            Flood { kind: FloodKind::Tsunami, ..Flood::default() },
        ])
    };
    ingest_buildings(&sandbox, [flooded, Attributes::default()]);

    let report = get_report(&sandbox, 1);
    let flood = find_finding(&report["hazards"], "flood", "largest");
    assert_eq!(
        select_fields(&flood["features"], &["/class", "/values/depth_max_m", "/values/river"]),
        json!([["depth_4", 5.062, RIVER_NAMES[1]], ["depth_2", 1.5, RIVER_NAMES[0]]])
    );
    let page = sandbox.show_building("plateau:11999-bldg-1");
    assert_eq!(
        select_fields(&flood["features"], &["/source", "/edition", "/payloads/0"])[0],
        json!(["plateau", "2020", page["fields"]["flood"]["payload"]])
    );
    assert_eq!(flood["sources"][0]["payload"], page["fields"]["flood"]["payload"]);
    assert_eq!(page["site"]["hazards"], report["hazards"]);
    assert_eq!(
        select_fields(&report["hazards"], &["/kind", "/status", "/layer_status"])
            .as_array()
            .unwrap()[..4],
        [
            json!(["largest", "found", "not_loaded"]),
            json!(["planned", "found", "not_loaded"]),
            json!(["duration", "found", "not_loaded"]),
            json!(["collapse", "not_loaded", "not_loaded"]),
        ]
    );
    assert!(!report["not_assessed"].to_string().contains("reservoirs"));
    let text = sandbox.run_ok(&["at", "plateau:11999-bldg-1"]);
    let expected = format!("(PLATEAU 2020): 5.062 m · {}", RIVER_NAMES[1]);
    assert!(text.contains(&expected) && !text.contains("Layer not loaded"), "{text}");
    assert!(text.contains("not loaded: Inland"), "{text}");
    let server = sandbox.start_server("serve");
    assert!(
        server.get_text("/at?q=plateau:11999-bldg-1&lang=ja").contains("<strong>5.062m</strong>")
    );

    let report = get_report(&sandbox, 2);
    let statuses = select_fields(&report["hazards"], &["/status"]);
    assert!(statuses.as_array().unwrap().iter().all(|status| status[0] == "not_loaded"));
    assert!(report["not_assessed"].to_string().contains("reservoirs"));
    let command = report["not_loaded"]["command"].as_str().unwrap();
    assert!(command.starts_with("tochi gather 11999 --source hazards,"), "{command}");
    let text = sandbox.run_ok(&["at", "plateau:11999-bldg-2"]);
    let line = text.lines().find(|line| line.contains(command)).unwrap();
    assert!(line.contains("unknown, since their layers are not loaded: River flooding"), "{line}");

    let columns = "flood_largest flood_status flood_depth_min_m flood_planned_depth_max_m \
        flood_duration_min_h flood_river tsunami tsunami_depth_min_m landslide area_division \
        reservoir_flood";
    let unloaded = "Layer not loaded";
    assert_eq!(
        match_buildings(&sandbox, 2, columns),
        json!([
            [
                "5.062 m",
                "found",
                "5.062",
                "0.25",
                "30",
                RIVER_NAMES[1],
                "Inside, severity not stated",
                "",
                "Special warning zone",
                "Urbanization control area",
                "0.8 m"
            ],
            [unloaded, "not_loaded", "", "", "", "", unloaded, "", unloaded, unloaded, "Not known"],
        ])
    );
    // The columns of a layer that is not loaded are added only if a row has a value for them.
    match_portfolio(&sandbox, "資産ID\nplateau:11999-bldg-2\n", "tsunami");
    let output = String::from_utf8(sandbox.read("out.csv")).unwrap();
    for heading in ["area_division", "reservoir_flood", "earthquake", "station"] {
        assert!(!output.contains(heading), "{heading}: {output}");
    }
}

#[test]
fn the_worse_of_the_building_and_the_layer_comes_first() {
    let sandbox = Sandbox::new();
    let with_zone = |zone, floor_area_percent, depth_m| Attributes {
        zones: vec![zone],
        coverage_percent: Some(60.0),
        floor_area_percent: Some(floor_area_percent),
        ..with_floods([Flood::from_depth(depth_m)])
    };
    let attributes = [
        with_zone(10, 400.0, 1.0),
        with_zone(5, 200.0, 4.2),
        // This building has a flood of unknown depth, and lies in two of the layer's use zones.
        Attributes { floods: vec![Flood::default()], ..with_zone(5, 200.0, 0.0) },
        with_floods([Flood::from_depth(0.7)]),
        with_floods([Flood { is_planned: true, ..Flood::from_depth(0.7) }]),
        Attributes::default(),
    ];
    ingest_buildings(&sandbox, attributes);
    // The zones cover the first three buildings.
    let build_flood = |set: u8, x| {
        let zones = [build_zone(x, 300.0, &["3"])];
        let member = build_zone_shapefile(&format!("A31b-20-24_{set}_5439"), "A31b_201", zones);
        build_zip_archive(&format!("A31b-24_{set}_5439_SHP"), [member]).unwrap()
    };
    let zoning = build_zone_shapefile(
        "A29-19_11999",
        "A29_001 A29_004 A29_005 A29_006 A29_007",
        [
            build_zone(50.0, 257.0, &["11999", "8", "近隣商業地域", "80", "300"]),
            build_zone(307.0, 50.0, &["11999", "1", "第一種低層住居専用地域", "40", "80"]),
        ],
    );
    let files = [build_flood(10, 50.0), build_flood(20, 7000.0)].into_iter().chain(zoning.unwrap());
    sandbox.write_all(files.map(|(name, bytes)| (format!("layers/{name}"), bytes)));
    sandbox.run(&["ingest", "layers"]);
    sandbox.accept_holds();

    let columns = "flood_largest flood_status flood_depth_min_m flood_depth_max_m";
    let rows = match_buildings(&sandbox, 6, columns);
    assert_eq!(
        rows,
        json!([
            ["3 to 5 m", "found", "3", "5"],
            ["4.2 m", "found", "4.2", "5"],
            ["3 to 5 m (also inside a zone of unstated severity)", "found", "3", ""],
            ["0.7 m", "found", "0.7", "0.7"],
            [
                "Not known: the layer has no zone here, but the building floods in another scenario",
                "coverage_unknown",
                "",
                ""
            ],
            ["Outside every zone", "outside", "0", "0"],
        ])
    );
    let both_zones = "Neighbourhood commercial (70% of the footprint); \
        Low-rise residential I (30% of the footprint)";
    assert_eq!(
        match_buildings(&sandbox, 3, "use_zone use_zone_floor_area_percent"),
        json!([["Neighbourhood commercial", "300"], ["Residential I", "200"], [both_zones, "300"]])
    );
    let sources = match_buildings(&sandbox, 2, "flood_largest_source use_zone_source");
    let get_origin = |cell: &Value| cell.as_str().unwrap().split(',').next().unwrap().to_owned();
    assert_eq!(
        [&sources[0][0], &sources[0][1], &sources[1][0], &sources[1][1]].map(get_origin),
        ["River flooding 2024", "Zoning 2019", "PLATEAU 2020", "PLATEAU 2020"]
    );

    let report = get_report(&sandbox, 1);
    let flood = find_finding(&report["hazards"], "flood", "largest");
    assert_eq!(select_fields(&flood["features"], &["/class"]), json!([["depth_3"], ["depth_2"]]));
    assert_eq!(flood["sources"].as_array().unwrap().len(), 2);
    let report = get_report(&sandbox, 4);
    let flood = find_finding(&report["hazards"], "flood", "largest");
    assert_eq!(json!([flood["status"], flood["layer_status"]]), json!(["found", "outside"]));
    let text = sandbox.run_ok(&["at", "plateau:11999-bldg-4"]);
    assert!(text.contains("(2024): By the layer: Outside every zone"), "{text}");
}

#[test]
fn a_column_of_real_estate_ids_locates_rows_unless_they_have_an_asset_id() {
    let sandbox = Sandbox::new();
    let id = "0123456789012-0000";
    let with_id = Attributes { real_estate_id: Some(id.into()), ..Attributes::default() };
    ingest_buildings(&sandbox, [with_id, Attributes::default()]);
    let [first, second] =
        [1, 2].map(|number| sandbox.get_asset_id(&format!("plateau:11999-bldg-{number}")));
    let input = format!("資産ID,不動産ID\n,{id}\nA-001,{id}\n{second},{id}\n");
    assert_eq!(match_portfolio(&sandbox, input, "asset_id"), json!([[first], [first], [second]]));
}
