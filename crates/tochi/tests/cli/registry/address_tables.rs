//! The files of the Address Base Registry (ABR): wrong positions, new columns, and which are downloaded.

use serde_json::{Value, json};
use tochi_sample::abr::{self, Town};
use tochi_sample::pack;

use super::addresses::{build_town, ingest_towns, look_up_addresses};
use crate::support::harness::{Sandbox, build_house, build_rectangle};
use crate::support::mirror::Mirror;

const TOWN_POINT: [f64; 2] = [139.5, 36.0];
/// The origin of plane coordinate system VII, which is 210 km west of the town.
const DISTANT_POINT: [f64; 2] = [137.166, 36.0];

fn build_town_with_lots(point: Option<[f64; 2]>, positions: &[[f64; 2]]) -> Town {
    let lots = positions.iter().zip(1..).map(|(&position, number)| ([number, 1], position));
    Town { point, lots: lots.collect(), ..build_town("11999", "/架空市", 1, "本町") }
}

/// Returns the longitude of the lot `number`, and the level that this position is of.
fn locate_lot(sandbox: &Sandbox, number: u32) -> Value {
    let result = &look_up_addresses(sandbox, format!("架空市本町{number}番地1"))[0];
    assert_eq!(result["number"], format!("{number}-1"));
    json!([result["lon"], result["position_level"]])
}

#[test]
fn one_swapped_or_foreign_position_does_not_hold_the_other_lots() {
    let sandbox = Sandbox::new();
    let valid = [139.501, 36.0];
    let town =
        build_town_with_lots(Some(TOWN_POINT), &[valid, [36.0, 139.502], [0.0, 0.0], valid, valid]);
    sandbox.write_all(abr::build_tables(&[town]));
    let stdout = sandbox.run_ok(&["ingest", "."]);
    for note in ["swapped, and are corrected: 1 (line 3)", "outside Japan: 1 (line 4)"] {
        assert!(stdout.contains(note), "{stdout}");
    }
    assert_eq!(
        [1, 2, 3].map(|number| locate_lot(&sandbox, number)),
        [json!([139.501, "lot"]), json!([139.502, "lot"]), json!([139.5, "town"])]
    );
}

#[test]
fn a_lot_far_from_its_town_has_no_position_whichever_table_comes_first() {
    let positions = [[139.501, 36.0], DISTANT_POINT];
    for is_town_position_late in [false, true] {
        let sandbox = Sandbox::new();
        if is_town_position_late {
            ingest_towns(&sandbox, &[build_town_with_lots(None, &positions)]);
        }
        ingest_towns(&sandbox, &[build_town_with_lots(Some(TOWN_POINT), &positions)]);
        assert_eq!(
            [1, 2].map(|number| locate_lot(&sandbox, number)),
            [json!([139.501, "lot"]), json!([139.5, "town"])]
        );
    }
}

#[test]
fn a_lot_far_from_all_others_of_its_town_is_no_address_of_the_building_there() {
    let sandbox = Sandbox::new();
    let get_position = |x| build_rectangle(x, 5.0, 0.0, 0.0)[0];
    let houses = [build_house(1, 0.0, 0.0), build_house(2, 90_000.0, 0.0)];
    sandbox.ingest_plateau("2020", &houses);
    ingest_towns(&sandbox, &[build_town_with_lots(None, &[5.0, 50.0, 90_005.0].map(get_position))]);
    let buildings = sandbox.export_buildings();
    let addresses: Vec<_> =
        buildings.iter().map(|building| &building["properties"]["address"]).collect();
    assert_eq!(json!(addresses), json!(["埼玉県架空市本町1-1", null]));
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_misplaced_town_removes_no_position_of_its_lots() {
    let lots = [[139.501, 36.0], [139.502, 36.0], [139.503, 36.0]];
    let neighbour =
        Town { point: Some(TOWN_POINT), ..build_town("11999", "/架空市", 2, "東町") };
    // Another town confirms a single lot, and three lots confirm each other.
    for towns in [
        vec![build_town_with_lots(Some(DISTANT_POINT), &lots[..1]), neighbour],
        vec![build_town_with_lots(Some(DISTANT_POINT), &lots)],
    ] {
        let sandbox = Sandbox::new();
        ingest_towns(&sandbox, &towns);
        assert_eq!(locate_lot(&sandbox, 1), json!([139.501, "lot"]));
    }
}

#[test]
fn lots_that_agree_with_each_other_but_with_no_town_have_no_position() {
    let sandbox = Sandbox::new();
    let neighbour =
        Town { point: Some(TOWN_POINT), ..build_town("11999", "/架空市", 2, "東町") };
    ingest_towns(
        &sandbox,
        &[build_town_with_lots(Some(TOWN_POINT), &[DISTANT_POINT; 3]), neighbour],
    );
    assert_eq!(locate_lot(&sandbox, 1), json!([139.5, "town"]));
}

#[test]
fn the_column_rsdt_addr_code_changes_no_result() {
    let town = Town {
        point: Some(TOWN_POINT),
        postcode: "3300001".into(),
        houses: vec![([2, 3], [139.501, 36.0])],
        ..build_town("11999", "/架空市", 1, "本町/１丁目")
    };
    // The column is inserted after `machiaza_id`, so that all later columns move.
    let insert_column = |table: &[u8]| {
        let lines = std::str::from_utf8(table).unwrap().lines().enumerate().map(|(index, line)| {
            let mut cells: Vec<_> = line.split(',').collect();
            cells.insert(2, if index == 0 { "rsdt_addr_code" } else { "2" });
            cells.join(",")
        });
        lines.collect::<Vec<_>>().join("\r\n").into_bytes()
    };
    let sandbox = Sandbox::new();
    let tables = abr::build_tables(&[town]);
    sandbox.write_all(tables.into_iter().map(|(name, table)| (name, insert_column(&table))));
    sandbox.run_ok(&["ingest", "."]);
    let result = &look_up_addresses(&sandbox, "架空市本町1-2-3")[0];
    assert_eq!(
        json!([result["town"], result["town_id"], result["number"], result["lon"]]),
        json!(["本町一丁目", "0000001", "2-3", 139.501])
    );
}

#[test]
fn house_numbers_come_from_the_municipalitys_files_if_it_has_any() {
    for (level, unused_file) in [("city119997", "rsdt_pref11"), ("pref11", "rsdt_pos_city")] {
        let sandbox = Sandbox::new();
        let mirror = Mirror::start_with_town(&sandbox);
        let town = Town {
            houses: vec![([2, 3], [139.501, 36.0])],
            ..build_town("11999", "/架空市", 1, "本町")
        };
        for (name, table) in abr::build_tables(&[town]).into_iter().skip(1) {
            let name = name.replace("synthetic", level);
            mirror.put(&name, pack::build_zip([(name.clone(), table)]).unwrap());
        }
        sandbox.run_ok(&["gather", "11999", "--source", "abr"]);
        assert_eq!(look_up_addresses(&sandbox, "架空市本町2-3")[0]["lon"], 139.501, "{level}");
        // Only the check for existence, which asks for a range, may name the unused file.
        let requests = mirror.take_requests(unused_file);
        assert!(requests.iter().all(|request| request.headers.contains_key("range")), "{level}");
    }
}
