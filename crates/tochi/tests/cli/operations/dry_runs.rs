//! Dry runs, the diff by prefecture, and the area restrictions `--scope` and `--protect`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tochi_model::WorkerId;
use tochi_sample::citygml::Building;
use tochi_sample::{ksj, osm};

use crate::layers::landuse::{build_cell_block, build_landuse_zip};
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle, build_way};
use crate::support::mirror::{DATASET, Mirror};

on_both_engines! {
    a_dry_run_writes_nothing_and_reports_the_counts_of_the_real_run,
    an_area_restriction_rejects_one_changed_record_and_ignores_unchanged_ones,
}

fn take_snapshot(sandbox: &Sandbox) -> (String, Vec<(std::path::PathBuf, Vec<u8>)>) {
    (sandbox.dump_database(), sandbox.read_stored_files())
}

fn extract_counts(report: &Value) -> Value {
    let units = report["units"]
        .as_array()
        .unwrap()
        .iter()
        .map(|unit| json!([unit["name"], unit["state"], unit["records"], unit["rows"]]));
    json!([units.collect::<Value>(), report["diff"]])
}

/// Asserts that a dry run of `args` writes nothing and reports the same counts as the real run.
/// Returns the report of the real run.
fn compare_dry_and_real_run(sandbox: &Sandbox, args: &[&str]) -> Value {
    let before = take_snapshot(sandbox);
    let dry_report = sandbox.run_json(&[args, &["--dry-run"]].concat());
    assert!(take_snapshot(sandbox) == before, "{args:?}");
    let real_report = sandbox.run_json(args);
    assert_eq!(extract_counts(&dry_report), extract_counts(&real_report), "{args:?}");
    real_report
}

/// Ingests boundaries with 11201 west of the origin of [`build_rectangle`], and 12201 east of it.
fn ingest_boundaries(sandbox: &Sandbox) {
    for (code, x) in [("11201", -30_000.0), ("12201", 0.0)] {
        let file = ksj::build_boundaries(
            2024,
            &[(code, build_rectangle(x, -30_000.0, 30_000.0, 60_000.0))],
        )
        .unwrap();
        sandbox.write(&format!("n03/{}", file.0), file.1);
    }
    sandbox.run_ok(&["ingest", "n03"]);
}

fn a_dry_run_writes_nothing_and_reports_the_counts_of_the_real_run(sandbox: &Sandbox) {
    let mut rng = fastrand::Rng::with_seed(7);
    sandbox.ingest_dataset(2015, &[build_house(1, 20.0, 20.0)]);
    let export_by_record = || -> BTreeMap<_, _> {
        let to_entry = |feature: &Value| {
            (
                feature["properties"]["records"][0].to_string(),
                json!([feature["properties"]["name"], feature["geometry"]]),
            )
        };
        sandbox.export_buildings().iter().map(to_entry).collect()
    };
    // The editions are out of order, and some are repeated as corrections.
    for year in [2020, 2022, 2018, 2022, 2021, 2024, 2024] {
        let mut buildings = vec![build_house(1, 20.0, 20.0)];
        for number in 2..24 {
            let side = if rng.u8(..8) == 0 { -1.0 } else { 1.0 };
            let house = build_house(number, side * (20.0 + 15.0 * f64::from(number)), 60.0);
            buildings.extend(
                (rng.u8(..4) > 0)
                    .then(|| Building { name: Some(format!("館{}", rng.u8(..2))), ..house }),
            );
        }
        let before = export_by_record();
        let report = compare_dry_and_real_run(
            sandbox,
            &["ingest", &sandbox.write_dataset(year, &buildings)],
        );
        let after = export_by_record();
        let count_exclusive_keys = |a: &BTreeMap<_, _>, b: &BTreeMap<_, _>| {
            a.keys().filter(|&key| !b.contains_key(key)).count()
        };
        let changed = before
            .iter()
            .filter(|&(key, old)| after.get(key).is_some_and(|new| new != old))
            .count();
        assert_eq!(
            report["diff"][0]["areas"],
            json!({ "11": { "before": before.len(), "after": after.len(), "added": count_exclusive_keys(&after, &before), "changed": changed, "removed": count_exclusive_keys(&before, &after) } }),
            "{year}"
        );
    }

    let mut cells = build_cell_block(2021, "5339", 0);
    for expected in [[0, 1600, 0, 0], [1600, 0, 1, 1]] {
        sandbox.write_all([build_landuse_zip(2021, &cells)]);
        let counts = &compare_dry_and_real_run(
            sandbox,
            &["ingest", &build_landuse_zip(2021, &cells).0],
        )["diff"][0]["areas"]["mesh 5339"];
        assert_eq!(
            ["before", "added", "changed", "removed"].map(|count| counts[count].clone()),
            expected
        );
        (cells[50].1, cells[51].1) = ("0000", if cells[51].1 == "1600" { "0100" } else { "1600" });
    }
}

#[test]
fn a_dry_run_creates_no_data_directory_and_estimates_disk_use_within_a_factor_of_two() {
    let sandbox = Sandbox::new();
    let town = tochi_sample::town::Town::new(1, 900.0).unwrap();
    std::fs::create_dir(sandbox.path("in")).unwrap();
    town.write_registry_files(&sandbox.path("in")).unwrap();
    let disk = sandbox.run_json(&["ingest", "in", "--dry-run"])["disk"].take();
    assert!(!sandbox.path("tochi-data").exists());
    let phases = sandbox.run_json(&["ingest", "in"])["phases"].to_string();
    assert!(
        [
            "storing",
            "reading",
            "gating",
            "consolidating",
            "publishing",
            "tiling",
            "uploading",
            "auditing"
        ]
        .iter()
        .all(|phase| phases.contains(phase)),
        "{phases}"
    );
    let used_bytes: usize = sandbox.read_stored_files().iter().map(|(_, bytes)| bytes.len()).sum();
    let estimated_bytes: f64 =
        ["payloads", "database", "layers"].map(|part| disk[part].as_f64().unwrap()).iter().sum();
    assert!(
        (0.5..2.0).contains(&(estimated_bytes / used_bytes as f64)),
        "{estimated_bytes} for {used_bytes}"
    );
}

#[test]
fn the_real_run_reuses_the_downloads_of_a_dry_run() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let args = ["gather", "架空市", "--scratch", "scratch"];
    let stored = sandbox.read_stored_files();
    let dry_report = sandbox.run_json(&[&args[..], &["--dry-run"]].concat());
    assert!(
        sandbox.read_stored_files() == stored
            && mirror
                .take_requests("")
                .iter()
                .any(|request| request.status == 200 && request.target.contains("overpass"))
    );
    assert_eq!(extract_counts(&dry_report), extract_counts(&sandbox.run_json(&args)));
    let requests = mirror.take_requests("");
    let fetched: Vec<_> = requests
        .iter()
        .filter(|request| request.status == 200)
        .map(|request| &request.target)
        .collect();
    assert!(fetched.iter().all(|target| target.starts_with("/plateau/")), "{fetched:?}");
    assert_eq!(sandbox.path("scratch").read_dir().unwrap().count(), 0);

    mirror.put_dataset(0, &[build_house(1, 200.0, 200.0)], &[build_house(3, 3100.0, 200.0)]);
    assert_eq!(compare_dry_and_real_run(&sandbox, &args)["diff"][0]["areas"]["11"]["removed"], 1);
    let ranges: Vec<_> = mirror
        .take_requests(DATASET)
        .iter()
        .map(|request| request.headers["range"].clone())
        .collect();
    assert_eq!(
        ranges
            .iter()
            .filter(|&range| ranges.iter().filter(|&other| other == range).count() == 1)
            .count(),
        1,
        "{ranges:?}"
    );
    sandbox.run_ok(&["audit"]);
}

fn an_area_restriction_rejects_one_changed_record_and_ignores_unchanged_ones(sandbox: &Sandbox) {
    let write_named_dataset = |name: &str, neighbour: &str| {
        let in_other_prefecture = Building {
            id: "12201-bldg-1".into(),
            name: Some(neighbour.into()),
            ..build_house(0, 50.0, 20.0)
        };
        sandbox.write_dataset(
            2024,
            &[
                Building { name: Some(name.into()), ..build_house(1, 20.0, 20.0) },
                in_other_prefecture,
            ],
        )
    };
    sandbox.run_ok(&["ingest", &write_named_dataset("甲", "乙")]);
    let name = write_named_dataset("甲", "丙");
    let before = take_snapshot(sandbox);
    for restriction in
        [["--scope", "11,13"], ["--protect", "12-14"], ["--protect", "12201"], ["--scope", "12202"]]
    {
        sandbox.assert_failure(
            &[&["ingest", &name], &restriction[..]].concat(),
            &["12 千葉県", "plateau:12201-bldg-1", restriction[0]],
        );
        assert_eq!(take_snapshot(sandbox), before);
    }
    let diff = sandbox.run_json(&[
        "ingest",
        &write_named_dataset("丁", "乙"),
        "--scope",
        "11",
        "--protect",
        "12",
    ])["diff"]
        .take();
    assert_eq!(
        json!([diff[0]["areas"]["11"]["changed"], diff[0]["areas"]["12"]["after"]]),
        json!([1, 1])
    );

    // The restriction also applies to changes admitted after the preflight check.
    sandbox.run_ok(&["ingest", &write_named_dataset("丁", "丙"), "--enqueue-only"]);
    sandbox.run_ok(&[
        "ingest",
        &write_named_dataset("戊", "乙"),
        "--scope",
        "11",
        "--enqueue-only",
    ]);
    let store = sandbox.open_store();
    let worker = crate::operations::queue::create_worker_without_backoff(&store, 1);
    let mut leases: Vec<_> =
        std::iter::from_fn(|| worker.claim_job(WorkerId(1)).unwrap()).collect();
    leases.sort_by_key(|lease| lease.bodies.clone());
    leases.iter().try_for_each(|lease| worker.execute_lease(lease)).unwrap();
    sandbox.assert_partial_failure(&["worker", "--until-idle"], &["outside --scope"]);
    assert_eq!(sandbox.show_building("plateau:11999-bldg-1")["fields"]["name"]["value"], "丁");
}

#[test]
fn records_without_an_area_code_are_counted_by_mesh_until_boundaries_are_ingested() {
    let sandbox = Sandbox::new();
    let write_osm_file = |east_name: &str| {
        let ways = [
            build_way(1, build_rectangle(-50.0, 20.0, 10.0, 10.0), &[]),
            build_way(2, build_rectangle(50.0, 20.0, 10.0, 10.0), &[("name", east_name)]),
        ];
        sandbox.write("map.osm", osm::encode_xml(&ways, "").unwrap());
    };
    write_osm_file("甲");
    sandbox.assert_failure(
        &["ingest", "map.osm", "--protect", "40-46"],
        &["mesh 5439", "not known to be outside"],
    );
    assert_eq!(
        sandbox.run_json(&["ingest", "map.osm"])["diff"][0]["areas"]["mesh 5439"]["after"],
        2
    );
    ingest_boundaries(&sandbox);
    write_osm_file("乙");
    sandbox.assert_failure(&["ingest", "map.osm", "--scope", "11"], &["osm:way/2"]);
    let expected_counts =
        |changed| json!({ "before": 1, "after": 1, "added": 0, "changed": changed, "removed": 0 });
    assert_eq!(
        sandbox.run_json(&["ingest", "map.osm", "--protect", "11,40-46"])["diff"][0]["areas"],
        json!({ "11": expected_counts(0), "12": expected_counts(1) })
    );

    // The border is at column 400 of this mesh.
    let cells = tochi_sample::landuse::list_cells("5439".parse().unwrap(), 390..420, 0..10);
    let mut cells: Vec<_> = cells.into_iter().map(|cell| (cell, "0100")).collect();
    sandbox.write_all([build_landuse_zip(2021, &cells)]);
    let (name, _) = build_landuse_zip(2021, &cells);
    let areas = sandbox.run_json(&["ingest", &name])["diff"][0]["areas"].take();
    assert_eq!([&areas["11"]["added"], &areas["12"]["added"]], [100, 200]);
    cells.iter_mut().find(|(cell, _)| cell.column == 399).unwrap().1 = "0500";
    sandbox.write_all([build_landuse_zip(2021, &cells)]);
    sandbox.assert_failure(&["ingest", &name, "--scope", "12"], &["11 埼玉県", "cell 5439030909"]);
    sandbox.run_ok(&["ingest", &name, "--scope", "11201"]);
}
