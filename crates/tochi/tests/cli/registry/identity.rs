//! Consolidating records into buildings, and the stability of asset IDs across editions.

use serde_json::{Value, json};
use tochi_sample::citygml::Building;
use tochi_sample::estat::{self, Area};

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

const FIRST_RECORD: &str = "plateau:11999-bldg-1";

fn two_sources_consolidate_into_one_building_with_a_source_for_each_value(sandbox: &Sandbox) {
    // The two outlines have their centroids in different meshes.
    let surveyed = Building {
        name: Some("旧名".into()),
        height_m: Some(10.0),
        floors: Some(3),
        ..build_house(1, -5.5, -5.5)
    };
    sandbox.ingest_plateau("2020", &[surveyed]);
    sandbox.ingest_osm(&[build_way(
        7,
        build_rectangle(-4.5, -4.5, 10.0, 10.0),
        &[("name", "新名"), ("height", "10.4"), ("building:levels", "4")],
    )]);

    assert_eq!(sandbox.export_buildings().len(), 1);
    let page = sandbox.show_building("osm:way/7");
    let describe_field = |name: &str| {
        let field = &page["fields"][name];
        let conflicts: Vec<_> = field["conflicts"]
            .as_array()
            .unwrap()
            .iter()
            .map(|conflict| [&conflict["source"], &conflict["value"]])
            .collect();
        json!([field["source"], field["value"], field["estimated"], conflicts])
    };
    assert_eq!(describe_field("name"), json!(["osm", "新名", false, [["plateau", "旧名"]]]));
    assert_eq!(describe_field("height_m"), json!(["plateau", 10.0, false, []]));
    assert_eq!(describe_field("floors_above"), json!(["plateau", 3, false, [["osm", 4]]]));
    assert_eq!(page["fields"]["floor_area_m2"]["inputs"], json!(["footprint", "floors_above"]));
    let estimated = ["floor_area_m2", "centroid"].map(|name| &page["fields"][name]["estimated"]);
    assert_eq!(estimated, [true; 2]);
    assert_eq!(page["fields"]["name"]["url"], "file:map.osm");
}

fn a_building_keeps_its_id_when_a_better_source_arrives_and_when_it_moves(sandbox: &Sandbox) {
    sandbox.ingest_osm(&[build_way(7, build_rectangle(0.0, 0.0, 10.0, 10.0), &[])]);
    let id = sandbox.get_asset_id("osm:way/7");
    sandbox.ingest_plateau("2020", &[build_house(1, 1.0, 0.0)]);
    assert_eq!(sandbox.get_asset_id(FIRST_RECORD), id);

    // The ID follows the anchor record, and the remaining OSM outline becomes a new building.
    sandbox.ingest_plateau("2022", &[build_house(1, 5000.0, 0.0)]);
    assert_eq!(sandbox.get_asset_id(FIRST_RECORD), id);
    assert_ne!(sandbox.get_asset_id("osm:way/7"), id);
    assert_eq!(sandbox.export_buildings().len(), 2);
}

fn in_a_merge_the_older_id_survives_and_the_other_redirects(sandbox: &Sandbox) {
    sandbox.ingest_osm(&[build_way(7, build_rectangle(50.0, 0.0, 10.0, 10.0), &[])]);
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    let older = sandbox.get_asset_id("osm:way/7");
    let newer = sandbox.get_asset_id(FIRST_RECORD);
    let report = sandbox.ingest_osm(&[build_way(7, build_rectangle(0.0, 0.0, 10.0, 10.0), &[])]);
    assert_eq!(
        report["buildings"],
        json!({ "created": 0, "changed": 1, "merged": 1, "split": 0, "gone": 0, "total": 1 })
    );
    assert_eq!(
        [sandbox.get_asset_id(&newer), sandbox.get_asset_id(FIRST_RECORD)],
        [older.clone(), older.clone()]
    );

    let response = sandbox.start_server("serve").get(&format!("/assets/{newer}.json"), &[]);
    assert_eq!(
        (response.status().as_u16(), response.headers()["location"].to_str().unwrap()),
        (301, &*format!("/assets/{older}.json"))
    );
}

fn an_outline_over_a_row_of_houses_is_related_to_each_and_contributes_no_values(sandbox: &Sandbox) {
    sandbox.ingest_osm(&[build_way(
        7,
        build_rectangle(-15.0, 0.0, 30.0, 10.0),
        &[("name", "長屋")],
    )]);
    sandbox.ingest_plateau(
        "2020",
        &[build_house(1, -15.0, 0.0), build_house(2, -5.0, 0.0), build_house(3, 5.0, 0.0)],
    );
    let features = sandbox.export_buildings();
    assert_eq!(features.len(), 3);
    for feature in features {
        assert_eq!(
            (&feature["properties"]["related"], &feature["properties"]["name"]),
            (&json!(["osm:way/7"]), &Value::Null)
        );
    }
    assert_eq!(sandbox.show_building("osm:way/7")["related"][0]["name"], "長屋");
}

fn a_temporarily_related_outline_regains_its_original_id(sandbox: &Sandbox) {
    let ingest_cafe_at =
        |x| sandbox.ingest_osm(&[build_way(7, build_rectangle(x, 0.0, 10.0, 10.0), &[])]);
    ingest_cafe_at(50.0);
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    let get_ids = || [sandbox.get_asset_id("osm:way/7"), sandbox.get_asset_id(FIRST_RECORD)];
    let [cafe_id, house_id] = get_ids();

    ingest_cafe_at(6.0);
    assert_eq!(
        [sandbox.get_asset_id(&cafe_id), sandbox.get_asset_id(FIRST_RECORD)],
        [&*house_id; 2]
    );
    assert_eq!(sandbox.start_server("serve").get(&format!("/assets/{cafe_id}"), &[]).status(), 302);
    ingest_cafe_at(50.0);
    assert_eq!(get_ids(), [cafe_id, house_id]);
}

fn a_renamed_building_keeps_its_id(sandbox: &Sandbox) {
    let build_named_house =
        |name: &str| [Building { name: Some(name.into()), ..build_house(1, 20.0, 20.0) }];
    sandbox.ingest_dataset(2020, &build_named_house("旧館"));
    let id = sandbox.get_asset_id(FIRST_RECORD);
    sandbox.ingest_dataset(2022, &build_named_house("新館"));
    assert_eq!(sandbox.show_building(&id)["fields"]["name"]["value"], "新館");
    assert_eq!(sandbox.get_asset_id(FIRST_RECORD), id);
}

fn a_building_keeps_its_id_when_its_source_renumbers_it_in_either_order(sandbox: &Sandbox) {
    // Each edition has its centroid in another mesh.
    let editions = [
        (2020, build_house(1, -5.2, -5.2)),
        (2022, build_house(2, -4.8, -5.2)),
        (2024, build_house(3, -4.8, -4.8)),
    ];
    for order in [[0, 1, 2], [2, 1, 0], [0, 2, 1]] {
        let sandbox = sandbox.create_sibling();
        let mut ids = Vec::new();
        for (year, building) in order.map(|index| &editions[index]) {
            sandbox.ingest_dataset(*year, std::slice::from_ref(building));
            ids.push(sandbox.get_asset_id(&format!("plateau:{}", building.id)));
        }
        assert_eq!(ids, [&*ids[0]; 3], "{order:?}");
        let [feature] = &sandbox.export_buildings()[..] else { panic!("{order:?}") };
        assert_eq!(feature["properties"]["records"], json!(["plateau:11999-bldg-3"]));
        let past_page = sandbox.run_json(&["show", &ids[0], "--as-of", "2021"]);
        assert_eq!(past_page["fields"]["footprint"]["record"], FIRST_RECORD);
    }
}

fn a_new_building_on_a_demolished_ones_lot_gets_a_new_id(sandbox: &Sandbox) {
    let build_with_year =
        |number, x, year| Building { built: Some(year), ..build_house(number, x, 20.0) };
    sandbox.ingest_dataset(
        2020,
        &[
            build_with_year(1, 20.0, 1970),
            build_house(2, 60.0, 20.0),
            build_with_year(3, 100.0, 1970),
        ],
    );
    // This outline remains after its building is demolished, and also matches the replacement.
    sandbox.ingest_osm(&[build_way(7, build_rectangle(100.0, 20.0, 10.0, 10.0), &[])]);
    let old_ids =
        [1, 2, 3].map(|number| sandbox.get_asset_id(&format!("plateau:11999-bldg-{number}")));

    // Three cases: a new construction year, a new footprint, and a lot that is empty for an edition.
    let larger = Building {
        footprint: build_rectangle(60.0, 20.0, 18.0, 10.0),
        ..build_house(12, 0.0, 0.0)
    };
    let mut new_buildings = vec![build_with_year(11, 20.0, 2022), larger];
    sandbox.ingest_dataset(2023, &new_buildings);
    assert_eq!(sandbox.show_building(&old_ids[2])["fields"]["footprint"]["source"], "osm");
    new_buildings.push(build_with_year(13, 100.0, 2024));
    sandbox.ingest_dataset(2025, &new_buildings);

    for (old_id, number) in old_ids.iter().zip(11..) {
        assert!(!sandbox.get_asset_id(&format!("plateau:11999-bldg-{number}")).eq(old_id));
        assert_eq!(
            [&sandbox.show_building(old_id)["id"], &sandbox.show_building(old_id)["gone"]],
            [&json!(old_id), &json!(true)]
        );
    }
    assert_eq!(sandbox.get_asset_id("osm:way/7"), sandbox.get_asset_id("plateau:11999-bldg-13"));
    assert_eq!(sandbox.export_buildings().len(), 3);
}

fn ids_stay_with_their_footprints_when_numbers_are_shifted_swapped_or_reused(sandbox: &Sandbox) {
    // The lots are in three meshes.
    let lots = [[20.0, 20.0], [-400.0, 20.0], [20.0, -400.0]];
    let editions = [(2020, [1, 2, 3]), (2021, [2, 3, 4]), (2022, [3, 2, 4]), (2023, [1, 2, 3])];
    for order in [[0, 1, 2, 3], [3, 2, 1, 0]] {
        let sandbox = sandbox.create_sibling();
        let mut ids_by_step = Vec::new();
        let mut newest = editions[order[0]];
        for (year, numbers) in order.map(|index| editions[index]) {
            sandbox.ingest_dataset(
                year,
                &[0, 1, 2].map(|lot| build_house(numbers[lot], lots[lot][0], lots[lot][1])),
            );
            newest = newest.max((year, numbers));
            ids_by_step.push(
                newest
                    .1
                    .map(|number| sandbox.get_asset_id(&format!("plateau:11999-bldg-{number}"))),
            );
            assert_eq!(sandbox.export_buildings().len(), 3);
        }
        assert!(ids_by_step.iter().all(|ids| *ids == ids_by_step[0]), "{order:?}: {ids_by_step:?}");
        let past_page = sandbox.run_json(&["show", &ids_by_step[0][0], "--as-of", "2021"]);
        assert_eq!(past_page["fields"]["footprint"]["record"], "plateau:11999-bldg-2");
        sandbox.run_ok(&["audit"]);
    }
}

fn a_house_that_is_rebuilt_under_its_old_number_gets_a_new_id_but_a_corrected_year_does_not(
    sandbox: &Sandbox,
) {
    let ids = [(2020, 1970), (2021, 1975), (2024, 2023)].map(|(edition, year)| {
        sandbox.ingest_dataset(
            edition,
            &[Building { built: Some(year), ..build_house(1, 20.0, 20.0) }],
        );
        sandbox.get_asset_id(FIRST_RECORD)
    });
    assert!(ids[0] == ids[1] && ids[1] != ids[2]);
    assert_eq!(
        [&sandbox.show_building(&ids[0])["gone"], &sandbox.show_building(FIRST_RECORD)["gone"]],
        [true, false]
    );
}

fn a_building_keeps_its_earlier_records_when_it_moves_far(sandbox: &Sandbox) {
    let editions = [
        (2020, build_house(1, 400.0, 400.0)),
        (2022, build_house(2, 400.0, 400.0)),
        (2024, build_house(2, -600.0, -600.0)),
    ];
    for order in [[0, 1, 2], [0, 2, 1]] {
        let sandbox = sandbox.create_sibling();
        let mut first_id = None;
        for (year, building) in order.map(|index| &editions[index]) {
            sandbox.ingest_dataset(*year, std::slice::from_ref(building));
            first_id.get_or_insert_with(|| sandbox.get_asset_id(FIRST_RECORD));
        }
        assert_eq!(first_id, Some(sandbox.get_asset_id("plateau:11999-bldg-2")), "{order:?}");
        assert_eq!(
            sandbox.run_json(&["show", FIRST_RECORD, "--as-of", "2021"])["fields"]["footprint"]["record"],
            FIRST_RECORD
        );
    }
}

fn a_retired_id_redirects_through_any_chain_of_merges_and_is_never_reused(sandbox: &Sandbox) {
    let ingest_outlines_at = |positions: [f64; 3]| {
        let ways: Vec<_> = (1..)
            .zip(positions)
            .map(|(id, x)| build_way(id, build_rectangle(x, 0.0, 10.0, 10.0), &[]))
            .collect();
        sandbox.ingest_osm(&ways);
    };
    sandbox.ingest_osm(&[build_way(1, build_rectangle(50.0, 0.0, 10.0, 10.0), &[])]);
    sandbox.ingest_osm(&[build_way(2, build_rectangle(100.0, 0.0, 10.0, 10.0), &[])]);
    ingest_outlines_at([50.0, 100.0, 150.0]);
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    let ids = ["osm:way/1", "osm:way/2", "osm:way/3", FIRST_RECORD]
        .map(|record| sandbox.get_asset_id(record));

    // Move each older outline onto the house in turn, replacing the previous one.
    for positions in [[50.0, 100.0, 0.0], [50.0, 0.0, 150.0], [0.0, 100.0, 150.0]] {
        ingest_outlines_at(positions);
    }
    let server = sandbox.start_server("serve");
    for id in &ids[1..] {
        let response = server.get(&format!("/assets/{id}"), &[]);
        assert_eq!(response.status(), 301);
        assert_eq!(response.headers()["location"], format!("/assets/{}", ids[0]));
    }
    assert!(
        ["osm:way/2", "osm:way/3"]
            .iter()
            .all(|record| !ids.contains(&sandbox.get_asset_id(record)))
    );
}

fn in_a_split_one_part_keeps_the_id_and_nothing_redirects(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    sandbox.ingest_osm(&[build_way(7, build_rectangle(0.0, 0.0, 10.0, 10.0), &[])]);
    let id = sandbox.get_asset_id(FIRST_RECORD);
    let cursor = sandbox.read_feed(0).len();
    sandbox.ingest_osm(&[build_way(7, build_rectangle(30.0, 0.0, 10.0, 10.0), &[])]);
    let new_id = sandbox.get_asset_id("osm:way/7");
    assert!(
        new_id != id
            && sandbox.get_asset_id(&id) == id
            && sandbox.get_asset_id(FIRST_RECORD) == id
            && sandbox.get_asset_id(&new_id) == new_id
    );
    let mut entries: Vec<_> = sandbox
        .read_feed(cursor)
        .iter()
        .map(|entry| json!([entry["kind"], entry["id"], entry["other"]]))
        .collect();
    entries.sort_by_key(ToString::to_string);
    assert_eq!(entries, [json!(["changed", id, null]), json!(["split", new_id, id])]);
}

fn a_building_gets_the_containing_or_nearest_small_area_of_its_municipality(sandbox: &Sandbox) {
    let x_positions = [10.0, 95.0, 250.0, 400.0];
    sandbox.ingest_plateau(
        "2020",
        &(1..).zip(x_positions).map(|(number, x)| build_house(number, x, 10.0)).collect::<Vec<_>>(),
    );
    sandbox.ingest_osm(&[build_way(7, build_rectangle(250.0, 50.0, 10.0, 10.0), &[])]);
    let list_ids = || {
        sandbox
            .export_buildings()
            .iter()
            .map(|feature| feature["properties"]["id"].clone())
            .collect::<Vec<_>>()
    };
    let before = list_ids();

    let areas = [
        ("119990020", "西町", 0.0, 110.0),
        ("119990010", "東町", 90.0, 110.0),
        ("119980010", "隣町", 200.0, 400.0),
    ]
    .map(|(code, name, x, width)| Area {
        code: code.into(),
        city: "架空市".into(),
        name: name.into(),
        boundary: build_rectangle(x, 0.0, width, 100.0),
    });
    sandbox.write_all(estat::build_shapefile("r2ka11", &areas).unwrap());
    sandbox.run_ok(&["ingest", "r2ka11.shp"]);

    let get_location = |record: &str| {
        let fields = &sandbox.show_building(record)["fields"];
        json!([
            fields["municipality"]["code"],
            fields["machi_aza"]["value"],
            fields["machi_aza"]["estimated"]
        ])
    };
    assert_eq!(get_location(FIRST_RECORD), json!(["11999", "西町", false]));
    assert_eq!(
        get_location("plateau:11999-bldg-2"),
        json!(["11999", "東町", false]),
        "the lowest code should win where small areas overlap"
    );
    assert_eq!(
        get_location("plateau:11999-bldg-3"),
        json!(["11999", "東町", true]),
        "a small area of the same municipality 55 m away should be used as an estimate"
    );
    assert_eq!(
        get_location("plateau:11999-bldg-4"),
        json!(["11999", null, null]),
        "a small area 205 m away should be too far to use"
    );
    let neighbour = &sandbox.show_building("plateau:11999-bldg-3")["fields"]["municipality"];
    assert_eq!([&neighbour["source"], &neighbour["agrees"][0]["source"]], ["estat", "plateau"]);
    assert_eq!(get_location("osm:way/7"), json!(["11998", "隣町", false]));
    assert_eq!(
        sandbox.show_building(FIRST_RECORD)["fields"]["address"]["value"],
        "埼玉県架空市西町"
    );
    assert_eq!(list_ids(), before);
}

on_both_engines! {
    two_sources_consolidate_into_one_building_with_a_source_for_each_value,
    a_building_keeps_its_id_when_a_better_source_arrives_and_when_it_moves,
    in_a_merge_the_older_id_survives_and_the_other_redirects,
    an_outline_over_a_row_of_houses_is_related_to_each_and_contributes_no_values,
    a_temporarily_related_outline_regains_its_original_id,
    a_renamed_building_keeps_its_id,
    a_building_keeps_its_id_when_its_source_renumbers_it_in_either_order,
    a_new_building_on_a_demolished_ones_lot_gets_a_new_id,
    ids_stay_with_their_footprints_when_numbers_are_shifted_swapped_or_reused,
    a_house_that_is_rebuilt_under_its_old_number_gets_a_new_id_but_a_corrected_year_does_not,
    a_building_keeps_its_earlier_records_when_it_moves_far,
    a_retired_id_redirects_through_any_chain_of_merges_and_is_never_reused,
    in_a_split_one_part_keeps_the_id_and_nothing_redirects,
    a_building_gets_the_containing_or_nearest_small_area_of_its_municipality,
}
