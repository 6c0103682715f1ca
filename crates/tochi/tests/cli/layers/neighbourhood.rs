//! The built-in layers `stations`, `schools`, `school-districts` and `shelters`.

use serde_json::{Value, json};
use tochi_sample::neighbourhood::{self, School, Station};
use tochi_sample::{ksj, pack};

use crate::support::harness::{Sandbox, get_shared_path};
use crate::support::mirror::Mirror;

const SITE: &str = "35.8,139.5";

fn start_mirror() -> (Sandbox, Mirror) {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    mirror.configure(&sandbox, "");
    (sandbox, mirror)
}

/// Returns `fields` of each feature that the report of `site` has for `layer` and `kind`.
fn report_values(
    sandbox: &Sandbox,
    site: &str,
    (layer, kind): (&str, Value),
    fields: &[&str],
) -> Value {
    let report = sandbox.run_json(&["at", site]);
    let mut findings = report["neighbourhood"].as_array().unwrap().iter();
    let finding = findings.find(|finding| finding["layer"] == layer && finding["kind"] == kind);
    let get_values = |feature: &Value| {
        fields.iter().map(|&field| feature["values"][field].clone()).collect::<Value>()
    };
    finding.unwrap()["features"].as_array().unwrap().iter().map(get_values).collect()
}

fn build_passenger_counts(year: u16) -> pack::File {
    let build_station = |name, line, lon, codes, passengers| Station {
        name,
        group_code: if name == "架空" { "000001" } else { "000009" },
        line,
        operator: "架空鉄道",
        position: [lon, 35.8],
        codes,
        passengers,
    };
    let stations = [
        build_station("架空", "A線", 139.502, [1, 1], 1000),
        build_station("架空", "B線", 139.503, [2, 1], 0),
        build_station("架空", "C線", 139.504, [1, 1], 240),
        build_station("架空東", "D線", 139.52, [1, 3], 0),
        build_station("廃駅", "E線", 139.5, [3, 4], 0),
    ];
    neighbourhood::build_stations(year, &stations).unwrap()
}

#[test]
fn stations_have_the_count_of_their_edition_and_never_a_false_zero() {
    let (sandbox, mirror) = start_mirror();
    mirror.put_layer("S12-2024", ksj::OPEN_TERMS, &[(2024, &build_passenger_counts(2024))]);
    sandbox.run_ok(&["gather", "japan", "--source", "stations"]);
    assert_eq!(
        sandbox.export_table("stations", "line passengers counted_on passengers_missing edition"),
        json!([
            ["A線", 1000, "this_line", null, 2024],
            ["B線", null, "another_line", null, 2024],
            ["C線", 240, "this_line", null, 2024],
            ["D線", null, "this_line", "not_disclosed", 2024],
        ])
    );
    assert_eq!(
        report_values(
            &sandbox,
            SITE,
            ("stations", Value::Null),
            &["station", "line", "passengers"]
        ),
        json!([["架空", "A線, B線, C線", 1240], ["架空東", "D線", null]])
    );
    assert_eq!(sandbox.get_coverage("stations")[0][2].as_array().unwrap().len(), 47);

    // The columns of a later year follow from its file name.
    let next_edition = build_passenger_counts(2027);
    sandbox.write_all([next_edition]);
    sandbox.run_ok(&["ingest", "S12-28_GML.zip"]);
    assert_eq!(
        sandbox.export_table("stations", "line passengers edition")[0],
        json!(["A線", 1000, 2027])
    );
    sandbox.write("S12-30_GML.zip", sandbox.read("S12-28_GML.zip"));
    sandbox.assert_partial_failure(&["ingest", "S12-30_GML.zip"], &["no column S12_078"]);
    sandbox.run_ok(&["audit"]);
}

#[test]
fn the_report_has_the_nearest_open_school_of_each_kind() {
    let (sandbox, mirror) = start_mirror();
    let schools = [
        ("休校小学校", 16001, 2, 139.501),
        ("架空学園", 16014, 1, 139.502),
        ("架空小学校", 16001, 1, 139.503),
        ("架空高校", 16004, 9, 139.504),
    ]
    .map(|(name, class_code, status_code, lon)| School {
        name,
        class_code,
        status_code,
        position: [lon, 35.8],
    });
    let file = neighbourhood::build_schools(2023, "11999", &schools).unwrap();
    let terms =
        "2023年度（令和5年度）、2021年度（令和3年度）：CC_BY_4.0 2013年度（平成25年度）：非商用";
    mirror.put_layer("P29-2023", terms, &[(2023, &file)]);
    sandbox.run_ok(&["gather", "11999", "--source", "schools"]);
    let find_nearest =
        |kind| report_values(&sandbox, SITE, ("schools", json!(kind)), &["name", "status"]);
    assert_eq!(
        ["elementary", "high", "kindergarten"].map(find_nearest),
        [json!([["架空学園", null]]), json!([["架空高校", "may_have_closed"]]), json!([])]
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
fn school_districts_are_held_for_their_terms_and_can_overlap() {
    let (sandbox, mirror) = start_mirror();
    let ring = vec![[139.49, 35.79], [139.51, 35.79], [139.51, 35.81], [139.49, 35.81]];
    for (dataset, names) in [("A27", &["東小学校", "西小学校"][..]), ("A32", &["架空中学校"])]
    {
        let districts: Vec<_> = names.iter().map(|&name| (name, ring.clone())).collect();
        let file =
            neighbourhood::build_school_districts(dataset, 2023, "11999", &districts).unwrap();
        mirror.put_layer(&format!("{dataset}-2023"), "CC_BY_4.0（一部制限）", &[(2023, &file)]);
        sandbox.write_all([file]);
    }
    let expected_texts = ["may restrict redistribution"];
    sandbox.assert_partial_failure(&["ingest", "A27-23_11_GML.zip", "--dry-run"], &expected_texts);
    sandbox.assert_partial_failure(
        &["gather", "11999", "--source", "school-districts"],
        &expected_texts,
    );
    sandbox.accept_holds();
    let find_schools =
        |kind| report_values(&sandbox, SITE, ("school-districts", json!(kind)), &["school"]);
    assert_eq!(find_schools("elementary").as_array().unwrap().len(), 2);
    assert_eq!(find_schools("junior_high"), json!([["架空中学校"]]));
    sandbox.run_ok(&["audit"]);
}

#[test]
fn shelters_are_gathered_by_prefecture_reported_by_hazard_and_watched() {
    let (sandbox, mirror) = start_mirror();
    let sites: [(_, _, &[_]); 3] = [
        ("河原公園", [139.501, 35.8], &["地震", "大規模な火事"]),
        ("架空小学校", [139.505, 35.8], &["洪水", "地震"]),
        ("新会館", [139.502, 35.8], &["洪水"]),
    ];
    let publish = |sites: &[_]| {
        let (name, bytes) = neighbourhood::build_shelters("11999", sites);
        mirror.put(&format!("/shelters/csv/{name}"), bytes);
    };
    publish(&sites[..2]);
    let gather_args = ["gather", "11999", "--source", "shelters"];
    sandbox.run_ok(&gather_args);
    let find_nearest = |kind| report_values(&sandbox, SITE, ("shelters", json!(kind)), &["name"]);
    assert_eq!(
        ["earthquake", "flood", "tsunami"].map(find_nearest),
        [json!([["河原公園"]]), json!([["架空小学校"]]), json!([])]
    );
    assert_eq!(sandbox.get_coverage("shelters")[0][2], json!(["11999"]));

    assert_eq!(sandbox.run_json(&["watch", "check"])["new"], json!([]));
    publish(&sites);
    assert!(sandbox.run(&["watch", "check"]).stdout.contains("replaced files"));
    sandbox.run_ok(&["watch", "approve", "1", "--by", "a test"]);
    assert_eq!(find_nearest("flood"), json!([["新会館"]]));
    sandbox.run_ok(&["audit"]);

    let (name, bytes) = neighbourhood::build_shelters("13999", &sites);
    let check_args = [&gather_args[..], &["--check"]].concat();
    assert_ne!(sandbox.run(&check_args).code, 0);
    mirror.put(&format!("/shelters/csv/{name}"), bytes.clone());
    sandbox.run_ok(&check_args);
    sandbox.write(&name, String::from_utf8(bytes).unwrap().replace("番,1,", "番,2,"));
    sandbox.assert_partial_failure(&["ingest", &name], &["洪水 has \"2\", which is not 0 or 1"]);
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_stations_and_schools_are_ingested() {
    let sandbox = Sandbox::new();
    let get_path = |name: &str| get_shared_path(&format!("data/ksj/{name}"));
    sandbox.run_ok(&[
        "ingest",
        &get_path("N02-22_Station.geojson"),
        &get_path("P29-21_10.geojson"),
    ]);
    assert_eq!(
        ["stations", "schools"].map(|layer| sandbox.export_features(layer).len()),
        [10_220, 1009]
    );

    let excerpt = get_path("S12-25_tokyo23_excerpt.geojson");
    sandbox.write("S12-25_NumberOfPassengers.geojson", std::fs::read(excerpt).unwrap());
    assert_eq!(sandbox.get_coverage("stations")[0][2].as_array().unwrap().len(), 47);
    sandbox.assert_partial_failure(
        &["ingest", "S12-25_NumberOfPassengers.geojson"],
        &["this has 700"],
    );
    sandbox.accept_holds();
    assert_eq!(sandbox.get_coverage("stations")[0][2], json!([]));
    // The two stations of the Ueno Zoo monorail have closed.
    assert_eq!(sandbox.export_features("stations").len(), 700);
    let nearest = report_values(
        &sandbox,
        "35.6900,139.7005",
        ("stations", Value::Null),
        &["station", "passengers"],
    );
    assert_eq!(nearest[0], json!(["新宿", 728_874 + 450_952 + 199_942 + 1_333_618]));
    sandbox.run_ok(&["audit"]);
}
