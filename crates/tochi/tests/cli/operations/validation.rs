//! Validation checks: which units they hold, and how an operator accepts or drops a hold.

use serde_json::{Value, json};
use tochi_geo::Datum;
use tochi_sample::citygml::{self, Building};
use tochi_sample::{estat, ksj, landuse, osm, pack};

use crate::layers::landuse::{build_cell_block, build_landuse_zip};
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};

on_both_engines! {
    each_check_holds_only_the_unit_that_fails_it,
    an_unknown_code_takes_its_meaning_from_the_operator_and_never_from_the_dataset,
    a_drop_in_record_count_is_held_and_acceptance_applies_only_to_that_payload,
}

/// Builds a house for each of `numbers`, in rows of 50. The positions repeat every 1,000 numbers.
pub fn build_house_row(numbers: std::ops::Range<u32>) -> Vec<Building> {
    numbers
        .map(|number| {
            build_house(
                number,
                20.0 + f64::from(number % 50) * 15.0,
                20.0 + f64::from(number % 1000 / 50) * 15.0,
            )
        })
        .collect()
}

fn count_buildings(sandbox: &Sandbox) -> Value {
    sandbox.run_json(&["status"])["buildings"].take()
}

/// Runs `hold accept` on the first hold of the check `gate`, and returns the exit code.
fn accept_hold(sandbox: &Sandbox, gate: &str, extra_args: &[&str]) -> i32 {
    let hold = sandbox.list_holds().into_iter().find(|hold| hold["gate"] == gate).unwrap();
    sandbox
        .run(
            &[
                &[
                    "hold",
                    "accept",
                    &hold["hold"].to_string(),
                    "--by",
                    "a test",
                    "--why",
                    "asked the city",
                ],
                extra_args,
            ]
            .concat(),
        )
        .code
}

fn each_check_holds_only_the_unit_that_fails_it(sandbox: &Sandbox) {
    let zero_area =
        Building { footprint: build_rectangle(50.0, 20.0, 0.0, 0.0), ..build_house(2, 0.0, 0.0) };
    sandbox.write("in/good.gml", citygml::build_document([build_house(1, 20.0, 20.0), zero_area]));
    sandbox.write(
        "in/code.gml",
        citygml::build_document([Building { structure: Some(612), ..build_house(3, 80.0, 20.0) }]),
    );
    sandbox.write(
        "in/54390400_bldg_6697_op.gml",
        citygml::build_document([build_house(4, 2100.0, 20.0), build_house(5, 2200.0, 20.0)]),
    );
    sandbox.write("in/empty.osm", "<osm></osm>");
    sandbox.write("in/register.csv", "マンション名,所在地,認定日\n甲,架空市本町1,2024-01-01\n");
    let osm_xml = osm::encode_xml(
        &[build_way(7, build_rectangle(200.0, 20.0, 10.0, 10.0), &[("name", "本館")])],
        "",
    )
    .unwrap();
    sandbox.write(
        "in/text.osm",
        osm_xml.bytes().map(|byte| if byte < 128 { byte } else { 0xff }).collect::<Vec<_>>(),
    );
    let build_rows =
        || [(build_rectangle(0.0, 0.0, 400.0, 400.0), vec!["119990010".into(), "本町".into()])];
    sandbox.write_all(
        pack::build_shapefile(
            "in/r2ka11999",
            Some(Datum::Jgd),
            &[("KEY_CODE", 11), ("NAME", 10)],
            build_rows(),
        )
        .unwrap(),
    );
    let area = estat::Area {
        code: "119980010".into(),
        city: "隣市".into(),
        name: "本町".into(),
        boundary: build_rectangle(0.0, 0.0, 9.0, 9.0),
    };
    let mut miscounted = estat::build_shapefile("in/r2ka11998", &[area]).unwrap();
    miscounted[2].1[4] = 2;
    sandbox.write_all(miscounted);

    let report: Value =
        serde_json::from_str(&sandbox.assert_partial_failure(&["ingest", "in", "--json"], &[]))
            .unwrap();
    let admitted = report["units"]
        .as_array()
        .unwrap()
        .iter()
        .find(|unit| unit["state"] == "admitted")
        .unwrap();
    assert_eq!(
        admitted["rows"],
        json!({ "read": 2, "stored": 1, "left_out": { "buildings left out: no outline that encloses any ground": 1 } })
    );
    assert!(admitted["notes"].to_string().contains("plateau:11999-bldg-2"));
    let mut held: Vec<_> = sandbox
        .list_holds()
        .iter()
        .map(|hold| json!([hold["gate"], hold["unit"], hold["count"], hold["can_be_accepted"]]))
        .collect();
    held.sort_by_key(ToString::to_string);
    let expected = json!([
        ["area", "54390400_bldg_6697_op.gml", 1, true],
        ["code", "code.gml", 1, true],
        ["column", "r2ka11999.shp", 0, false],
        ["count", "r2ka11998.shp", 0, false],
        ["empty", "empty.osm", 0, true],
        ["terms", "register.csv", 0, true],
        ["text", "text.osm", 0, false],
    ]);
    assert_eq!(json!(held), expected);
    assert_eq!(
        json!([count_buildings(sandbox), sandbox.run_json(&["status"])["jobs"]["dead"]]),
        json!([1, 0])
    );

    assert_eq!(["area", "terms", "text"].map(|gate| accept_hold(sandbox, gate, &[])), [0, 0, 1]);
    sandbox.assert_partial_failure(&["hold", "recheck"], &["612"]);
    assert_eq!((count_buildings(sandbox), sandbox.list_holds().len()), (json!(3), 5));
    // A corrected file supersedes its hold, and accepted terms also apply to later files.
    sandbox.write("in/text.osm", osm_xml);
    sandbox.write("in/register.csv", "マンション名,所在地,認定日\n乙,架空市本町1,2024-01-01\n");
    sandbox.run_ok(&["ingest", "in/text.osm", "in/register.csv"]);
    sandbox.run_ok(&["hold", "drop", &sandbox.list_holds()[0]["hold"].to_string()]);
    assert_eq!((count_buildings(sandbox), sandbox.list_holds().len()), (json!(4), 3));
}

fn an_unknown_code_takes_its_meaning_from_the_operator_and_never_from_the_dataset(
    sandbox: &Sandbox,
) {
    let build_with_structure =
        |number, code, x| Building { structure: Some(code), ..build_house(number, x, 20.0) };
    let name = sandbox.write_dataset(
        2024,
        &[
            build_house(1, -50.0, -50.0),
            build_with_structure(2, 607, 20.0),
            build_with_structure(3, 607, -20.0),
            build_with_structure(4, 613, 50.0),
        ],
    );
    sandbox.write(
        &format!("{name}/codelists/BuildingDetailAttribute_buildingStructureType.xml"),
        citygml::build_code_list(&[("607", "木造"), ("613", "木造")]),
    );
    sandbox.assert_partial_failure(&["ingest", &name], &["\"607\"", "\"613\""]);
    std::fs::remove_dir_all(sandbox.path(&name)).unwrap();
    let holds = sandbox.list_holds();
    assert_eq!(
        json!([count_buildings(sandbox), holds[0]["count"], holds[1]["examples"]]),
        json!([0, 2, ["plateau:11999-bldg-4"]])
    );

    assert_eq!(
        [&[][..], &["--meaning", "straw"], &["--meaning", "鉄骨造"]]
            .map(|extra_args| accept_hold(sandbox, "code", extra_args)),
        [1, 1, 0]
    );
    sandbox.assert_partial_failure(&["hold", "recheck"], &["\"613\""]);
    assert_eq!(accept_hold(sandbox, "code", &["--meaning", "unknown"]), 0);
    assert_eq!(
        sandbox.run_json(&["hold", "recheck", "--dry-run"])["diff"][0]["areas"]["11"]["added"],
        4
    );
    assert_eq!(count_buildings(sandbox), 0);
    sandbox.run_ok(&["hold", "recheck"]);
    let structures: Vec<_> = sandbox
        .export_buildings()
        .iter()
        .map(|feature| feature["properties"]["structure"].clone())
        .collect();
    assert_eq!(json!(structures), json!([null, "steel", "steel", null]));
    let decision = &sandbox.run_json(&["hold", "list", "--accepted"])["acceptances"][1];
    assert_eq!(
        [&decision["meaning"], &decision["by"], &decision["why"]],
        ["steel", "a test", "asked the city"]
    );
    assert_eq!(sandbox.run_json(&["status"])["missing_sources"], json!([]));
    sandbox.run_ok(&["audit"]);
}

fn a_drop_in_record_count_is_held_and_acceptance_applies_only_to_that_payload(sandbox: &Sandbox) {
    sandbox.ingest_dataset(2019, &build_house_row(0..100));
    // New IDs, a few demolitions and a smaller, older edition must not trigger the loss check.
    sandbox.ingest_dataset(2020, &build_house_row(1000..1100));
    sandbox.ingest_dataset(2021, &build_house_row(1000..1090));
    sandbox.ingest_dataset(2018, &build_house_row(0..10));
    let ingest = |year, end| {
        sandbox.run(&["ingest", &sandbox.write_dataset(year, &build_house_row(1000..end))]).code
    };
    assert_eq!((ingest(2022, 1060), count_buildings(sandbox)), (3, json!(90)));
    let hold = &sandbox.list_holds()[0];
    assert!(
        hold["cause"].to_string().contains("had 90 records, and would have 60")
            && hold["count"] == 30,
        "{hold}"
    );

    assert_eq!(accept_hold(sandbox, "loss", &[]), 0);
    assert_eq!((ingest(2022, 1030), sandbox.list_holds().len()), (3, 1));
    assert_eq!(
        (ingest(2022, 1060), count_buildings(sandbox), sandbox.list_holds().len()),
        (0, json!(60), 0)
    );
}

#[test]
fn one_emptied_mesh_of_a_large_dataset_is_a_loss() {
    let sandbox = Sandbox::new();
    let build_in_western_mesh = |number| {
        build_house(
            number,
            -20.0 - f64::from(number % 50) * 15.0,
            20.0 + f64::from(number / 50 - 100) * 15.0,
        )
    };
    let small = build_house_row(0..100);
    let large = (5000..6100).map(build_in_western_mesh).collect::<Vec<_>>();
    sandbox.ingest_dataset(2020, &[small, large.clone()].concat());
    sandbox.assert_partial_failure(
        &["ingest", &sandbox.write_dataset(2022, &large)],
        &["mesh 54390400 had 100 records"],
    );
}

#[test]
fn a_unit_accepted_late_does_not_overwrite_a_newer_correction() {
    let sandbox = Sandbox::new();
    let build_named_house = |name: &str, structure| {
        [Building { name: Some(name.into()), structure, ..build_house(1, 20.0, 20.0) }]
    };
    sandbox.write("first.gml", citygml::build_document(build_named_house("旧", Some(607))));
    sandbox.assert_partial_failure(&["ingest", "first.gml", "--edition", "2024"], &[]);
    sandbox.ingest_plateau("2024", &build_named_house("新", None));
    assert_eq!(accept_hold(&sandbox, "code", &["--meaning", "wood"]), 0);
    sandbox.run_ok(&["hold", "recheck"]);
    assert_eq!(sandbox.export_buildings()[0]["properties"]["name"], "新");
}

#[test]
fn a_layer_file_is_held_for_an_unknown_code_or_year_a_loss_or_a_wrong_mesh_name() {
    let sandbox = Sandbox::new();
    let mut with_unknown_code = build_cell_block(2021, "5340", 0);
    with_unknown_code[3].1 = "0300";
    let misnamed =
        landuse::build_members(2021, "5440".parse().unwrap(), &build_cell_block(2021, "5441", 0))
            .unwrap();
    let files = [
        build_landuse_zip(2021, &build_cell_block(2021, "5339", 760)),
        build_landuse_zip(2021, &with_unknown_code),
    ];
    sandbox.write_all(
        files.into_iter().chain(misnamed).map(|(name, bytes)| (format!("in/{name}"), bytes)),
    );
    sandbox
        .assert_partial_failure(&["ingest", "in"], &["\"0300\"", "the file name says mesh 5440"]);
    assert_eq!(sandbox.run_json(&["audit"])["layers"][0]["records"], 1600);
    assert_eq!(accept_hold(&sandbox, "code", &["--meaning", "other_farmland"]), 0);
    sandbox.assert_partial_failure(&["hold", "recheck"], &["5440"]);
    assert!(
        sandbox
            .run_ok(&["export", "landuse", "-o", "-"])
            .contains(r#""code":"0300","class":"other_farmland""#)
    );

    let later = build_landuse_zip(2026, &build_cell_block(2021, "5339", 760)[..1000]);
    sandbox.write_all([later.clone()]);
    sandbox.assert_partial_failure(&["ingest", &later.0], &["no edition 2026"]);
    assert_eq!(accept_hold(&sandbox, "code", &["--meaning", "2021"]), 0);
    sandbox.assert_partial_failure(
        &["hold", "recheck"],
        &["landuse@2021 has 1600 records in 5339, and this has 1000"],
    );
    assert_eq!(accept_hold(&sandbox, "loss", &[]), 0);
    sandbox.assert_partial_failure(&["hold", "recheck"], &["5440"]);
    assert_eq!(sandbox.run_json(&["export", "landuse@2026", "-o", "cells.fgb"])["features"], 1000);
}

#[test]
fn boundaries_keep_each_prefectures_newest_edition_and_hold_out_of_bounds_records() {
    let sandbox = Sandbox::new();
    let ingest = |year, areas: &[(&str, _)]| {
        let file = ksj::build_boundaries(year, areas).unwrap();
        sandbox.write_all([file.clone()]);
        sandbox.run(&["ingest", &file.0]).code
    };
    let build_square = |x| build_rectangle(x, 0.0, 900.0, 900.0);
    assert_eq!(
        [
            ingest(2024, &[("11201", build_square(0.0))]),
            ingest(2020, &[("11202", build_square(0.0))]),
            ingest(2020, &[("12201", build_square(900.0))])
        ],
        [0; 3]
    );
    assert_eq!(
        [
            ingest(2025, &[("11203", build_square(2000.0))]),
            ingest(2025, &[("12202", build_square(900.0)), ("13101", build_square(1800.0))])
        ],
        [3; 2]
    );
    let codes = sandbox.run_ok(&["export", "boundaries", "-o", "-"]);
    let codes: Vec<_> = codes
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["properties"]["code"].take())
        .collect();
    assert_eq!(codes, ["11201", "12201"]);
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_hold_remains_after_a_rejected_recheck_and_a_failed_replacement() {
    let sandbox = Sandbox::new();
    let with_unknown_code = [Building { structure: Some(607), ..build_house(1, 20.0, 20.0) }];
    sandbox.write("odd.gml", citygml::build_document(with_unknown_code.clone()));
    sandbox.assert_partial_failure(&["ingest", "odd.gml", "--protect", "11"], &["\"607\""]);
    assert_eq!(accept_hold(&sandbox, "code", &["--meaning", "wood"]), 0);
    sandbox.assert_failure(&["hold", "recheck"], &["inside --protect"]);
    assert_eq!(accept_hold(&sandbox, "fence", &[]), 1);

    let document = citygml::build_document(with_unknown_code);
    sandbox.write("odd.gml", &document.as_bytes()[..document.len() - 40]);
    sandbox.assert_failure(&["ingest", "odd.gml"], &[]);
    assert_eq!((count_buildings(&sandbox), sandbox.list_holds().len()), (json!(0), 1));
    sandbox.write("odd.gml", document);
    sandbox.run_ok(&["ingest", "odd.gml"]);
    assert_eq!((count_buildings(&sandbox), sandbox.list_holds().len()), (json!(1), 0));
    assert_eq!(sandbox.run_json(&["status"])["missing_sources"], json!([]));
}

#[test]
fn an_unknown_protected_area_code_and_outdated_boundaries_are_reported() {
    let sandbox = Sandbox::new();
    let ingest = |year| {
        let file =
            ksj::build_boundaries(year, &[("12201", build_rectangle(0.0, 0.0, 900.0, 900.0))])
                .unwrap();
        sandbox.write_all([file.clone()]);
        sandbox.run_ok(&["ingest", &file.0])
    };
    assert_eq!(
        [2024, 2020]
            .map(|year| ingest(year).contains("not used, since a newer partition exists: 1 (12)")),
        [false, true]
    );
    let name = sandbox.write_dataset(2020, &[build_house(1, 20.0, 20.0)]);
    sandbox.assert_failure(&["ingest", &name, "--protect", "12210"], &["--protect names 12210"]);
    sandbox.run_ok(&["ingest", &name, "--protect", "122017"]);
}
