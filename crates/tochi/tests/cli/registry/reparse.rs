//! `tochi reparse`, on data that a simulated earlier parser has stored. `operations/upgrade.rs` runs it
//! on the data of a real release.

use serde_json::{Value, json};
use tochi_formats::FileEntry;
use tochi_model::{AreaRestriction, Field, Record, Source};
use tochi_pipeline::RunOptions;
use tochi_pipeline::job::{Job, JobKind, ParseTarget};
use tochi_registry::observations::write::{self, PackedReading, Retrieval};
use tochi_sample::citygml::{Attributes, Building, Flood};
use tochi_sources::{AddedCodes, Document};
use tochi_store::queue;

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house};

on_both_engines! {
    buildings_gain_attributes_and_keep_their_ids_and_provenance,
    a_later_correction_keeps_its_precedence,
    a_record_that_the_new_parser_does_not_give_is_withdrawn,
    a_failed_attempt_changes_nothing_and_can_be_repeated,
}

const RECORD: &str = "plateau:11999-bldg-1";

fn build_flooded_house(number: u32, depth_m: f64) -> Building {
    let attributes =
        Attributes { floods: vec![Flood::from_depth(depth_m)], ..Attributes::default() };
    Building { attributes, ..build_house(number, 20.0 * f64::from(number), 20.0) }
}

/// Ingests a dataset as parser version 1 would, without the newer fields, and then deletes its files.
fn ingest_with_version_1(sandbox: &Sandbox, year: u16, buildings: &[Building]) {
    ingest_with_version(sandbox, year, buildings, 1, |_| {});
}

/// Like [`ingest_with_version_1`], for any `parser_version`. `edit_records` alters what that parser
/// gave for a file that has buildings.
fn ingest_with_version(
    sandbox: &Sandbox,
    year: u16,
    buildings: &[Building],
    parser_version: u32,
    edit_records: fn(&mut Vec<Record>),
) {
    let dataset = sandbox.write_dataset(year, buildings);
    sandbox.run_ok(&["ingest", &dataset, "--enqueue-only"]);
    let store = sandbox.open_store();
    let result = store.db.write(|tx| {
        let bodies = queue::list_active_job_bodies(tx, JobKind::Parse.name())?;
        tx.execute("DELETE FROM jobs", &[])?;
        let jobs: Vec<_> = bodies.iter().map(|body| Job::from_json(body).unwrap()).collect();
        for job in jobs.iter().flat_map(Job::parse_jobs) {
            let ParseTarget::Registry { source, reading_key, scope } = &job.target else {
                panic!("{} is not a file of the registry", job.location)
            };
            let name = job.location.rsplit('/').next().unwrap();
            let file = FileEntry::from_path(&sandbox.path(&format!("{dataset}/udx/bldg/{name}")))?;
            let document = Document::File(file);
            let mut parsed =
                tochi_sources::read_records(*source, &document, None, &AddedCodes::default())?;
            let row_counts = parsed.take_row_counts(document.main_file())?;
            for record in &mut parsed.records {
                let new_fields = Field::GroundElevationM..=Field::Landslide;
                record.facts.retain(|fact| !new_fields.contains(&fact.field));
            }
            if !parsed.records.is_empty() {
                edit_records(&mut parsed.records);
            }
            let reading = PackedReading::new(write::ParseResult {
                record_count: parsed.records.len(),
                records: parsed.records,
                unparsed_keys: Vec::new(),
                edition: parsed.edition,
                bounds: None,
                parser_version,
                is_partial: false,
                row_counts_json: serde_json::to_string(&row_counts)?,
            })?;
            let retrieval = Retrieval {
                unit: job.unit,
                source: *source,
                reading_key: &format!("version 1 of {reading_key}"),
                citation: &job.citation,
                scope: *scope,
            };
            write::save_retrieval(tx, &retrieval, Some(&reading))?;
        }
        Job::Admit { run: jobs[0].parse_jobs()[0].run }.enqueue(tx, 0)
    });
    result.unwrap();
    drop(store);
    std::fs::remove_dir_all(sandbox.path(&dataset)).unwrap();
    sandbox.run_ok(&["worker", "--until-idle"]);
}

fn get_depth(sandbox: &Sandbox, time_args: &[&str]) -> Value {
    let page = sandbox.run_json(&[&["show", RECORD], time_args].concat());
    page["fields"]["flood"]["value"][0]["depth_min_m"].clone()
}

fn list_outdated_sources(sandbox: &Sandbox) -> Value {
    sandbox.run_json(&["status"])["outdated_sources"].take()
}

fn buildings_gain_attributes_and_keep_their_ids_and_provenance(sandbox: &Sandbox) {
    let first_edition = [build_flooded_house(1, 1.5), build_flooded_house(2, 0.5)];
    ingest_with_version_1(sandbox, 2020, &first_edition);
    ingest_with_version_1(sandbox, 2023, &[build_flooded_house(1, 3.25)]);
    let old_page = sandbox.show_building(RECORD);
    assert_eq!(get_depth(sandbox, &[]), Value::Null);
    assert!(sandbox.run_ok(&["status"]).contains("plateau (8 files). `tochi reparse`"));
    sandbox.run_ok(&["audit"]);

    let stored = sandbox.dump_database();
    let preview = sandbox.run_json(&["reparse", "--dry-run"]);
    assert_eq!(preview["units"].as_array().unwrap().len(), 2);
    assert_eq!(sandbox.run_json(&["reparse", "--source", "osm"])["units"], json!([]));
    assert!(sandbox.dump_database() == stored, "the database has changed");

    // The second command finds the queued units, as it would after an interruption.
    sandbox.run_ok(&["reparse", "--enqueue-only"]);
    sandbox.run_ok(&["reparse", "--enqueue-only"]);
    assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM units WHERE state = 'open'"), 2);
    let counts = sandbox.run_json(&["reparse"])["buildings"].take();
    assert_eq!([&counts["created"], &counts["gone"], &counts["total"]], [0, 0, 1]);

    assert_eq!(get_depth(sandbox, &[]), 3.25);
    assert_eq!(get_depth(sandbox, &["--as-of", "2021"]), 1.5);
    let recorded_at = old_page["recorded_at"].as_str().unwrap();
    assert_eq!(get_depth(sandbox, &["--known-at", recorded_at]), Value::Null);
    let page = sandbox.show_building(RECORD);
    assert_eq!(page["id"], old_page["id"]);
    for key in ["url", "edition", "retrieved_at", "payload"] {
        assert_eq!(page["fields"]["flood"][key], old_page["fields"]["footprint"][key], "{key}");
    }
    assert_eq!(sandbox.show_building("plateau:11999-bldg-2")["gone_since"], "2023");
    assert_eq!(list_outdated_sources(sandbox), json!([]));
    sandbox.run_ok(&["audit"]);

    let stored = sandbox.dump_database();
    assert_eq!(sandbox.run_json(&["reparse"])["units"], json!([]));
    let report = sandbox.ingest_dataset(2023, &[build_flooded_house(1, 3.25)]);
    assert_eq!(report["units"][0]["state"], "unchanged");
    assert!(sandbox.dump_database() == stored, "the database has changed");
}

fn a_later_correction_keeps_its_precedence(sandbox: &Sandbox) {
    let houses = [build_flooded_house(1, 1.5), build_flooded_house(2, 0.5)];
    ingest_with_version_1(sandbox, 2020, &houses);
    sandbox.ingest_dataset(2020, &[build_flooded_house(1, 2.5)]);
    sandbox.run_ok(&["reparse"]);
    assert_eq!(sandbox.export_table("buildings", "flood_depth_max_m"), json!([[2.5]]));
    sandbox.run_ok(&["audit"]);
}

fn a_record_that_the_new_parser_does_not_give_is_withdrawn(sandbox: &Sandbox) {
    let houses = [build_flooded_house(1, 1.5), build_flooded_house(2, 0.5)];
    // Today's parser gives every record of version 1, so the audit would report this edit as damage.
    let incompatible_version = 0;
    ingest_with_version(sandbox, 2020, &houses, incompatible_version, |records| {
        records[1].key = Record::new(Source::Plateau, "11999-bldg-9").key;
    });
    let expected_id = sandbox.get_asset_id("plateau:11999-bldg-9");
    sandbox.run_ok(&["reparse"]);
    assert_eq!(
        sandbox.export_table("buildings", "records"),
        json!([[[RECORD]], [["plateau:11999-bldg-2"]]])
    );
    assert_eq!(sandbox.get_asset_id("plateau:11999-bldg-2"), expected_id);
    sandbox.run_ok(&["audit"]);
}

fn a_failed_attempt_changes_nothing_and_can_be_repeated(sandbox: &Sandbox) {
    ingest_with_version_1(sandbox, 2020, &[build_flooded_house(1, 1.5)]);
    let old_page = sandbox.show_building(RECORD);
    let object = old_page["records"][0]["payloads"][0]["object"].as_str().unwrap();
    let path = format!("tochi-data/payloads/{object}");
    let payload = sandbox.read(&path);
    std::fs::remove_file(sandbox.path(&path)).unwrap();

    assert_ne!(sandbox.run(&["reparse"]).code, 0);
    assert_eq!(sandbox.show_building(RECORD), old_page);
    assert_eq!(list_outdated_sources(sandbox), json!([{ "source": "plateau", "files": 4 }]));

    sandbox.write(&path, payload);
    sandbox.run_ok(&["reparse"]);
    assert_eq!(get_depth(sandbox, &[]), 1.5);
    assert_eq!(sandbox.run_json(&["job", "list"])["jobs"], json!([]));
}

#[test]
fn the_area_restriction_of_the_original_run_does_not_apply() {
    let sandbox = Sandbox::new();
    ingest_with_version_1(&sandbox, 2020, &[build_flooded_house(1, 1.5)]);
    let area_restriction = AreaRestriction { scope: None, protect: "11".parse().unwrap() };
    let rules = json!(RunOptions { area_restriction, is_staged: false });
    sandbox.execute_sql(&format!("UPDATE runs SET rules = '{rules}'")).unwrap();
    sandbox.run_ok(&["reparse"]);
    assert_eq!(get_depth(&sandbox, &[]), 1.5);
}

#[test]
fn correcting_the_edition_of_files_that_version_1_parsed_keeps_the_asset_ids() {
    let sandbox = Sandbox::new();
    let houses = [build_flooded_house(1, 1.5)];
    ingest_with_version_1(&sandbox, 2024, &houses);
    let expected_id = sandbox.get_asset_id(RECORD);
    let dataset = sandbox.write_dataset(2024, &houses);
    sandbox.assert_partial_failure(&["ingest", &dataset, "--edition", "2020"], &["contradicts"]);
    sandbox.accept_holds();
    assert_eq!(
        sandbox.export_table("buildings", "id flood_depth_min_m"),
        json!([[expected_id, 1.5]])
    );
    assert_eq!(sandbox.show_building(RECORD)["fields"]["flood"]["since"], "2020");
}

#[test]
fn a_missing_store_is_not_created() {
    let sandbox = Sandbox::new();
    sandbox.assert_failure(&["reparse"], &["tochi-data"]);
    assert!(!sandbox.path("tochi-data").exists());
}
