//! `audit` of files that release 0.1.0 read differently. `tests/fixtures/earlier-readers/README.md` lists them.

use serde_json::{Value, json};

use crate::support::harness::{Sandbox, run_tool};

fn restore_fixture(name: &str) -> Sandbox {
    let path = format!("{}/tests/fixtures/{name}/sqlite.tar.gz", env!("CARGO_MANIFEST_DIR"));
    let sandbox = Sandbox::new();
    run_tool("tar", &["-xzf", &path], &sandbox);
    sandbox
}

/// Returns the report of an audit that finds no fault, but cannot prove everything.
fn run_partial_audit(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.assert_partial_failure(&["audit", "--json"], &[])).unwrap()
}

/// Returns the name, the number of proved partitions and the number of outdated files of each layer.
fn summarize_layers(report: &Value) -> Value {
    let layers = report["layers"].as_array().unwrap().iter();
    let layers = layers.filter(|layer| layer["name"] != "buildings");
    let count_outdated = |layer: &Value| layer["outdated"].as_array().unwrap().len();
    layers.map(|layer| json!([layer["name"], layer["reread"], count_outdated(layer)])).collect()
}

#[test]
fn a_result_of_an_earlier_reader_is_neither_proved_nor_a_fault_until_it_is_renewed() {
    let sandbox = restore_fixture("earlier-readers");
    let text = sandbox.assert_partial_failure(&["audit"], &[]);
    for expected in ["The registry is not wholly proved", "plots@2020 passes"] {
        assert!(text.contains(expected), "{text}");
    }
    let unproved: Vec<_> = text.lines().filter(|line| line.starts_with("Not proved: ")).collect();
    let expected = [
        ["lots@2020: lots_11.zip/lots.shp", "ingest or gather the file again"],
        ["notes@2020: notes_11.csv", "ingest or gather the file again"],
        ["file:A002005212020DDSWC11999.zip", "`tochi reparse`"],
        ["file:sheet.csv", "`tochi reparse`"],
    ];
    assert_eq!(unproved.len(), expected.len(), "{text}");
    for (line, parts) in unproved.iter().zip(expected) {
        assert!(parts.iter().all(|part| line.contains(part)), "{line}");
    }
    assert_eq!(
        summarize_layers(&run_partial_audit(&sandbox)),
        json!([["lots@2020", 0, 1], ["notes@2020", 0, 1], ["plots@2020", 1, 0]])
    );

    sandbox.run_ok(&["reparse"]);
    sandbox.run_ok(&["ingest", "inputs/lots_11.zip", "inputs/notes_11.csv", "--edition", "2020"]);
    assert_eq!(sandbox.export_table("lots", "name"), json!([["ДОМ"]]));
    assert_eq!(sandbox.export_table("notes", "name"), json!([["-1F"]]));
    assert_eq!(sandbox.run_json(&["audit"])["superseded"], 2);
}

#[test]
fn a_new_release_keeps_a_partition_of_an_earlier_reader_as_outdated() {
    let sandbox = restore_fixture("earlier-readers");
    sandbox.write("notes_13.csv", "name,lon,lat\n'-2F,139.7,35.6\n");
    sandbox.run_ok(&["ingest", "notes_13.csv", "--edition", "2020"]);
    assert_eq!(summarize_layers(&run_partial_audit(&sandbox))[1], json!(["notes@2020", 1, 1]));

    sandbox.run_ok(&["ingest", "inputs/notes_11.csv", "--edition", "2020"]);
    assert_eq!(sandbox.export_table("notes", "name"), json!([["-1F"], ["-2F"]]));
    assert_eq!(summarize_layers(&run_partial_audit(&sandbox))[1], json!(["notes@2020", 2, 0]));
}

#[test]
fn a_missing_payload_of_an_earlier_reader_fails_the_audit_and_the_next_release() {
    let sandbox = restore_fixture("earlier-readers");
    let hash = tochi_store::sha256(sandbox.read("inputs/notes_11.csv"));
    let path = format!("tochi-data/payloads/{}/{hash}.gz", hash.get(..2).unwrap());
    std::fs::remove_file(sandbox.path(&path)).unwrap();
    sandbox.assert_failure(&["audit"], &["notes@2020", "payload notes_11.csv", "found 1 fault"]);

    sandbox.write("notes_13.csv", "name,lon,lat\n2F,139.7,35.6\n");
    let output = sandbox.run(&["ingest", "notes_13.csv", "--edition", "2020"]);
    assert!(output.code != 0 && output.stderr.contains("failed its audit"), "{}", output.stderr);
}

#[test]
fn a_changed_observation_of_a_compatible_earlier_reader_is_a_fault() {
    let sandbox = restore_fixture("v1");
    sandbox.allow_updates("record_versions");
    let sql =
        "UPDATE record_versions SET facts = replace(facts, '\"height_m\"', '\"floor_area_m2\"')";
    sandbox.execute_sql(sql).unwrap();
    let report: Value =
        serde_json::from_str(&sandbox.assert_exit_code(1, &["audit", "--json"], &[])).unwrap();
    let is_plateau_mismatch = |fault: &Value| {
        let (_, cause) = fault.as_str().unwrap().rsplit_once(": ").unwrap_or_default();
        cause.starts_with("plateau:") && cause.ends_with("is not as it was observed")
    };
    assert!(report["faults"].as_array().unwrap().iter().any(is_plateau_mismatch), "{report}");
}
