//! The `borings` layer: downloading and parsing boring logs.

use serde_json::{Value, json};
use tochi_sample::borings::build_log;
use tochi_sample::pack;

use crate::support::harness::{Sandbox, get_shared_path, gunzip, is_within_10_cm};
use crate::support::mirror::{Fault, Mirror};

#[test]
fn logs_are_downloaded_once_without_personal_data_and_a_missing_log_fails() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    for (page, rows) in [(1, [(1, 47), (2, 0)]), (2, [(1, 47), (3, 5)])] {
        let values = rows.map(|(id, xml)| json!({ "id": id, "boring_xml_url": xml }));
        mirror.put(
            &format!("&page={page}"),
            json!({ "data": { "values": values, "meta": { "pages": 2, "total": 4 } } }).to_string(),
        );
    }
    let first_log = build_log("No.1", [139.501, 36.001], 4);
    mirror.put("type=xml&id=1", first_log.clone());
    mirror.put("type=xml&id=3", build_log("No.3", [139.502, 36.002], 25));
    mirror.inject_fault(
        "type=xml&id=3",
        1000,
        &Fault::ReplaceBody(b"<html>no such log</html>".to_vec()),
    );
    let gather_args = ["gather", "54390400", "--source", "borings"];
    sandbox.assert_partial_failure(&gather_args, &["kunijiban-3.xml", "is a web page"]);
    assert!(
        mirror
            .take_requests("")
            .iter()
            .all(|request| !request.target.contains("id=2") && !request.target.contains("DTD"))
    );
    sandbox.run_ok(&gather_args);
    assert_eq!(mirror.take_requests("type=xml").len(), 1);

    sandbox.write("BED0001.XML", first_log);
    sandbox.run_ok(&["ingest", "BED0001.XML"]);
    let logs = sandbox.export_table("borings", "name length_m water_level_m strata tests");
    assert_eq!(logs.as_array().unwrap().len(), 2);
    assert_eq!(
        json!([logs[0][2], logs[0][3][1], logs[0][4][2]]),
        json!([
            1.8,
            { "top_m": 2.0, "bottom_m": 4.0, "soil": "砂" },
            { "depth_m": 3.15, "blows": 6.0, "penetration_mm": 300.0, "n_value": 6.0 },
        ])
    );
    sandbox.run_ok(&["audit"]);
    for (path, bytes) in sandbox
        .read_stored_files()
        .into_iter()
        .filter(|(path, _)| !path.to_string_lossy().contains("payloads"))
    {
        let text = String::from_utf8_lossy(&bytes);
        assert!(
            !text.contains("000-0000-0000") && !text.contains("技師の氏名"),
            "{}",
            path.display()
        );
    }
}

/// Builds an 11 m log at an elevation of 12.5 m, with each of `replacements` applied to its text.
fn edit_log(name: &str, replacements: &[(&str, &str)]) -> Vec<u8> {
    let log = build_log(name, [139.501, 36.001], 11);
    let mut text = encoding_rs::SHIFT_JIS.decode(&log).0.into_owned();
    for (old_text, new_text) in replacements {
        assert!(text.contains(old_text), "{old_text}");
        text = text.replace(old_text, new_text);
    }
    pack::encode_cp932(&text)
}

/// Ingests `logs`, and returns the report.
fn ingest_logs(sandbox: &Sandbox, logs: impl IntoIterator<Item = Vec<u8>>) -> String {
    sandbox.write_all(
        logs.into_iter().zip(1..).map(|(log, number)| (format!("logs/{number}.xml"), log)),
    );
    sandbox.run_ok(&["ingest", "logs"])
}

#[test]
fn logs_at_one_position_are_one_boring_only_if_nothing_distinguishes_them() {
    let sandbox = Sandbox::new();
    let longer = ("<総削孔長>11.00", "<総削孔長>12.00");
    let other_surveyor = ("架空地質", "別の地質");
    ingest_logs(
        &sandbox,
        [
            edit_log("", &[]),
            edit_log("", &[other_surveyor]),
            edit_log("", &[longer]),
            edit_log("", &[("12.50", "13.50")]),
            edit_log("", &[("回数>2<", "回数>3<")]),
            edit_log("No.1", &[]),
            edit_log("No.1", &[other_surveyor]),
            edit_log("No.1", &[longer]),
        ],
    );
    assert_eq!(
        sandbox.export_table("borings", "name length_m elevation_m"),
        json!([
            ["No.1", 11.0, 12.5],
            ["No.1", 12.0, 12.5],
            [null, 11.0, 12.5],
            [null, 11.0, 12.5],
            [null, 11.0, 13.5],
            [null, 12.0, 12.5],
        ])
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_water_level_is_a_depth_within_the_hole_or_unknown() {
    let sandbox = Sandbox::new();
    let end_tag = "</孔内水位_孔内水位>";
    let [dry_by_code, dry_by_remark] =
        [("コード", "11"), ("備考", "清水位、水位無し")].map(|(child, text)| {
            format!("{end_tag}<孔内水位_水位種別{child}>{text}</孔内水位_水位種別{child}>")
        });
    let report = ingest_logs(
        &sandbox,
        [
            edit_log("a", &[(">1.80<", ">0-2.30<")]),
            edit_log("b", &[(">1.80<", ">999.99<"), ("12.50", "1002.00")]),
            edit_log("c", &[(">1.80<", ">434.81<"), ("12.50", "435.11")]),
            edit_log("d", &[(">1.80<", ">35.00<")]),
            edit_log("e", &[(">1.80<", ">11.30<")]),
            edit_log("f", &[(">1.80<", ">-0.50<")]),
            edit_log("g", &[(end_tag, &dry_by_code)]),
            edit_log("h", &[(end_tag, &dry_by_remark)]),
        ],
    );
    assert_eq!(
        sandbox.export_table("borings", "name water_level_m"),
        json!([
            ["a", null],
            ["b", null],
            ["c", 0.3],
            ["d", null],
            ["e", 11.3],
            ["f", -0.5],
            ["g", null],
            ["h", null],
        ])
    );
    for note in ["not a plain number", "converted to depths", "below the bottom"] {
        assert!(report.contains(note), "{report}");
    }
}

#[test]
fn strata_are_read_from_the_elements_of_an_earlier_version() {
    let sandbox = Sandbox::new();
    let replacements = [
        ("\"4.00\"", "\"3.00\""),
        ("_工学的地質区分名現場土質名", "_土質岩種区分1"),
        ("工学的地質区分名現場土質名", "土質岩種区分"),
    ];
    ingest_logs(&sandbox, [edit_log("No.1", &replacements)]);
    assert_eq!(
        sandbox.export_table("borings", "strata")[0][0],
        json!([
            { "top_m": 0.0, "bottom_m": 5.0, "soil": "粘土" },
            { "top_m": 5.0, "bottom_m": 11.0, "soil": "砂" },
        ])
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn each_real_log_matches_the_index() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["ingest", &get_shared_path("data/borings/xml")]);
    let logs = sandbox.export_features("borings");
    let index = std::fs::read_to_string(get_shared_path("data/borings/index.csv")).unwrap();
    assert_eq!(logs.len(), 48);
    let grid = String::from_utf8_lossy(&gunzip(
        &std::fs::read(get_shared_path("data/geodesy/TKY2JGD.par.gz")).unwrap(),
    ))
    .into_owned();
    for line in index.lines().skip(1) {
        let [file, version, _, datum, lon, lat, elevation, length, strata, tests] =
            line.split(',').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let hash = tochi_store::sha256(
            std::fs::read(get_shared_path(&format!("data/borings/xml/{file}"))).unwrap(),
        );
        let log = logs.iter().find(|log| log["properties"]["payload"] == hash).unwrap();
        let properties = &log["properties"];
        let parse_number = |text: &str| text.parse::<f64>().ok();
        let count_items = |field: &str| properties[field].as_array().unwrap().len().to_string();
        assert_eq!(
            json!([
                properties["dtd_version"],
                properties["elevation_m"],
                properties["length_m"],
                count_items("strata"),
                count_items("tests")
            ]),
            json!([version, parse_number(elevation), parse_number(length), strata, tests]),
            "{file}"
        );
        let source_position = [lon, lat].map(|degrees| parse_number(degrees).unwrap());
        let position =
            if datum == "0" { apply_grid_shift(&grid, source_position) } else { source_position };
        assert!(is_within_10_cm(&log["geometry"], &json!({ "coordinates": position })), "{file}");
        assert!(properties["water_level_m"].as_f64().is_none_or(|metres| metres > -10.0), "{file}");
    }
    // Penetration in centimetres or in millimetres is normalized to the standard 300 mm.
    for version in ["2.10", "3.00", "4.00"] {
        let tests = logs
            .iter()
            .map(|log| &log["properties"])
            .filter(|properties| properties["dtd_version"] == version)
            .flat_map(|properties| properties["tests"].as_array().unwrap());
        let penetrations: Vec<&Value> = tests.map(|test| &test["penetration_mm"]).collect();
        assert!(penetrations.iter().filter(|&&length| *length == 300.0).count() > 5, "{version}");
    }
    sandbox.run_ok(&["audit"]);
}

/// Converts a Tokyo datum position by bilinear interpolation of the official `grid`, which lists
/// the shift in arc seconds at the south-west corner of each 1 km cell.
fn apply_grid_shift(grid: &str, [lon, lat]: [f64; 2]) -> [f64; 2] {
    let (column, row) = ((lon - 100.0) * 80.0, lat * 120.0);
    let mut position = [lon, lat];
    for (east, north) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
        let (x, y) = (column as u32 + east, row as u32 + north);
        let code =
            format!("\n{}{}{}{}{}{} ", y / 80, x / 80, y % 80 / 10, x % 80 / 10, y % 10, x % 10);
        let seconds: Vec<f64> = grid
            .split_once(&code)
            .unwrap()
            .1
            .split_whitespace()
            .take(2)
            .map(|number| number.parse().unwrap())
            .collect();
        let weight = (1.0 - (column - f64::from(x)).abs()) * (1.0 - (row - f64::from(y)).abs());
        position = [
            position[0] + weight * seconds[1] / 3600.0,
            position[1] + weight * seconds[0] / 3600.0,
        ];
    }
    position
}
