//! Publishing a recorded change as a page and a feed entry, and auditing both.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use tochi_model::{Photo, WorkerId};
use tochi_pipeline::job;
use tochi_query::buildings::feed;
use tochi_registry::identity::{BuildingChange, photos};
use tochi_sample::citygml::Building;
use tochi_sample::osm;
use tochi_store::{Store, queue};

use crate::operations::queue::{create_worker_without_backoff, run_concurrently};
use crate::support::engine::on_both_engines;
use crate::support::harness::{
    Sandbox, build_house, build_rectangle, build_shop_node, build_way, gunzip,
};

const FIRST_RECORD: &str = "plateau:11999-bldg-1";

/// Adds a photo to `building` and enqueues its publish job, as a photo source does.
pub fn add_photo(store: &Store, building: i64, name: &str) -> Option<BuildingChange> {
    let photo = [Photo {
        url: format!("https://photos.invalid/{name}"),
        author: "Synthetic".into(),
        licence: "CC0".into(),
        sha256: tochi_store::sha256(name),
    }];
    store.photos.put(&photo[0].sha256, name.as_bytes()).unwrap();
    let add_and_enqueue = |tx: &dyn tochi_store::Tx| {
        let change = photos::edit_photos(tx, tochi_model::BuildingNumber(building), |list| {
            if !list.contains(&photo[0]) {
                list.extend(photo.clone())
            }
        })?;
        job::enqueue_publish_jobs(tx, change.as_slice()).map(|()| change)
    };
    store.db.write(add_and_enqueue).unwrap()
}

fn write_osm_file(sandbox: &Sandbox, height: &str, venue: &str) {
    let outline = build_way(7, build_rectangle(20.0, 20.0, 10.0, 10.0), &[("height", height)]);
    sandbox.write(
        "map.osm",
        osm::encode_xml(&[outline], &build_shop_node(1, 25.0, 25.0, venue)).unwrap(),
    );
}

fn summarize_entries(entries: &[Value]) -> Value {
    entries.iter().map(|entry| json!([entry["kind"], entry["fields"]])).collect()
}

fn a_change_its_venues_and_its_publish_job_commit_atomically(sandbox: &Sandbox) {
    write_osm_file(sandbox, "5", "甲パン");
    sandbox.run_ok(&["ingest", "map.osm"]);
    write_osm_file(sandbox, "6", "乙パン");
    sandbox.run_ok(&["ingest", "map.osm", "--enqueue-only"]);
    let store = sandbox.open_store();
    let worker = create_worker_without_backoff(&store, 9);
    let run_next_job =
        || worker.execute_lease(&worker.claim_job(WorkerId(1)).unwrap().unwrap()).unwrap();
    run_next_job();
    let count_rows = || {
        let tables = ["building_versions", "venues", "jobs WHERE kind = 'publish'", "dirty_meshes"];
        tables.map(|table| sandbox.query_int(&format!("SELECT COUNT(*) FROM {table}")))
    };
    for (table, condition) in
        [("jobs", "NEW.kind = 'publish'"), ("venues", "1 = 1"), ("building_versions", "1 = 1")]
    {
        sandbox.inject_insert_failure(table, condition);
        run_next_job();
        sandbox.clear_insert_failure(table);
        assert_eq!(count_rows(), [1, 1, 0, 1], "{table}");
    }
    run_next_job();
    assert_eq!(count_rows(), [2, 2, 1, 0]);
    assert_eq!(
        sandbox.show_building("osm:way/7")["venues"][0]["name"],
        "甲パン",
        "the change should be invisible until its publish job runs"
    );
    worker.drain().unwrap();
    assert_eq!(
        summarize_entries(&sandbox.read_feed(1)),
        json!([["changed", ["height_m", "venues"]]])
    );
}

fn a_venue_or_photo_change_is_published_and_an_unchanged_building_is_not(sandbox: &Sandbox) {
    for venue in ["甲パン", "乙パン"] {
        write_osm_file(sandbox, "5", venue);
        sandbox.run_ok(&["ingest", "map.osm"]);
    }
    let store = sandbox.open_store();
    assert!(add_photo(&store, 1, "front").is_some() && add_photo(&store, 1, "front").is_none());
    // A new neighbour reconsolidates the mesh, and leaves the first building unchanged.
    sandbox.ingest_plateau("2020", &[build_house(1, 60.0, 20.0)]);
    let expected =
        json!([["created", []], ["changed", ["venues"]], ["changed", ["photos"]], ["created", []]]);
    assert_eq!(summarize_entries(&sandbox.read_feed(0)), expected);
    let page = sandbox.show_building("osm:node/1");
    assert_eq!(
        [&page["venues"][0]["name"], &page["photos"][0]["sha256"], &page["records"][0]["record"]],
        ["乙パン", &tochi_store::sha256("front"), "osm:way/7"]
    );
    assert_eq!(sandbox.query_int("SELECT COUNT(*) FROM building_versions"), 2);
}

fn a_publish_job_is_keyed_by_its_building_and_time_and_a_retry_reuses_the_key(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 20.0, 20.0)]);
    let store = sandbox.open_store();
    let change = add_photo(&store, 1, "front").unwrap();
    let list_job_keys =
        || sandbox.query_texts("SELECT key || ' ' || state FROM jobs WHERE kind = 'publish'");
    let key = format!("1 {}", sandbox.query_int("SELECT recorded_at FROM photos"));
    let enqueue_again = || store.db.write(|tx| job::enqueue_publish_jobs(tx, &[change])).unwrap();
    enqueue_again();
    assert_eq!(list_job_keys(), [format!("{key} pending")]);

    sandbox.inject_insert_failure("current_pages", "1 = 1");
    create_worker_without_backoff(&store, 3).drain().unwrap();
    assert_eq!((list_job_keys(), sandbox.read_feed(1).len()), (vec![format!("{key} dead")], 0));
    sandbox.clear_insert_failure("current_pages");
    sandbox.run_ok(&["job", "retry", "--enqueue-only"]);
    assert_eq!(list_job_keys(), [format!("{key} pending")]);
    for _ in 0..2 {
        create_worker_without_backoff(&store, 3).drain().unwrap();
        enqueue_again();
    }
    assert_eq!(summarize_entries(&sandbox.read_feed(1)), json!([["changed", ["photos"]]]));
}

fn many_buildings_share_a_publish_job_until_one_of_them_fails(sandbox: &Sandbox) {
    let houses: Vec<_> =
        (1..=64).map(|number| build_house(number, 12.0 * f64::from(number), 20.0)).collect();
    sandbox.run_ok(&["ingest", &sandbox.write_dataset(2020, &houses), "--enqueue-only"]);
    sandbox.inject_insert_failure("page_records", "NEW.record = 'plateau:11999-bldg-7'");
    let list_jobs =
        || sandbox.query_texts("SELECT state || ' ' || weight FROM jobs WHERE kind = 'publish'");
    let store = sandbox.open_store();
    let worker = create_worker_without_backoff(&store, 3);
    while list_jobs().is_empty() {
        worker.execute_lease(&worker.claim_job(WorkerId(1)).unwrap().unwrap()).unwrap();
    }
    assert_eq!(list_jobs(), ["pending 64"]);
    worker.drain().unwrap();
    assert_eq!(list_jobs(), ["dead 1"]);
    assert_eq!(sandbox.read_feed(0).len(), 63);
}

fn concurrent_decisions_on_one_building_are_serialised(sandbox: &Sandbox) {
    let build_with_height =
        |height| [Building { height_m: Some(height), ..build_house(1, 20.0, 20.0) }];
    sandbox.ingest_plateau("2020", &build_with_height(5.0));
    run_concurrently(sandbox, 4, |thread, store| {
        for number in 0..8 {
            if thread == 0 {
                sandbox.ingest_plateau("2020", &build_with_height(f64::from(number) + 6.0));
            } else {
                add_photo(store, 1, &format!("{thread}-{number}"));
                create_worker_without_backoff(store, 1).drain().unwrap();
            }
        }
    });
    let page = sandbox.show_building(FIRST_RECORD);
    assert_eq!(
        json!([page["photos"].as_array().unwrap().len(), page["fields"]["height_m"]["value"]]),
        json!([24, 13.0])
    );
    let times = sandbox
        .open_store()
        .db
        .read(|tx| tx.query_values::<i64>("SELECT recorded_at FROM feed ORDER BY id", &[]))
        .unwrap();
    assert!(times.len() == 1 + 8 + 24 && times.is_sorted_by(|a, b| a < b));
}

fn a_late_publish_job_does_not_revert_the_current_page(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 20.0, 20.0)]);
    let store = sandbox.open_store();
    let worker = create_worker_without_backoff(&store, 1);
    let [earlier, later] = ["a", "b"].map(|name| {
        add_photo(&store, 1, name).and_then(|_| worker.claim_job(WorkerId(1)).unwrap()).unwrap()
    });
    for lease in [later, earlier] {
        worker.execute_lease(&lease).unwrap();
        assert_eq!(
            [
                sandbox.show_building(FIRST_RECORD)["photos"].as_array().unwrap().len(),
                sandbox.read_feed(1).len()
            ],
            [2, 2]
        );
    }
}

fn the_survivor_of_a_merge_has_the_photos_of_both(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 20.0, 20.0)]);
    sandbox.ingest_osm(&[build_way(7, build_rectangle(60.0, 20.0, 10.0, 10.0), &[])]);
    let store = sandbox.open_store();
    add_photo(&store, 1, "a");
    let newer_building = sandbox.query_int("SELECT MAX(number) FROM buildings");
    add_photo(&store, newer_building, "b");
    sandbox.ingest_osm(&[build_way(7, build_rectangle(20.0, 20.0, 10.0, 10.0), &[])]);
    add_photo(&store, newer_building, "c");
    sandbox.run_ok(&["worker", "--until-idle"]);
    assert_eq!(sandbox.show_building(FIRST_RECORD)["photos"].as_array().unwrap().len(), 3);
    let merged = sandbox.read_feed(0).into_iter().find(|entry| entry["kind"] == "merged").unwrap();
    assert_eq!(
        json!([merged["other"], merged["retired"]]),
        json!([sandbox.get_asset_id(FIRST_RECORD), true])
    );
}

fn a_feed_reader_misses_no_entry_during_concurrent_publishing(sandbox: &Sandbox) {
    let houses: Vec<_> =
        (1..=30).map(|number| build_house(number, f64::from(number) * 20.0, 20.0)).collect();
    sandbox.ingest_plateau("2020", &houses);
    let store = sandbox.open_store();
    for number in 0..240 {
        add_photo(&store, number % 30 + 1, &number.to_string());
    }
    let is_done = AtomicBool::new(false);
    let seen = run_concurrently(sandbox, 5, |thread, store| {
        let worker = create_worker_without_backoff(store, 1);
        let mut seen = Vec::new();
        let mut cursor = tochi_model::FeedCursor::START;
        let claim = || {
            store.db.write(|tx| {
                queue::claim_jobs(
                    tx,
                    tochi_model::WorkerId(1),
                    &(0..i64::MAX),
                    tx.now()?,
                    worker.policy(),
                    |kind| {
                        if kind == "publish" { 2 } else { 1 }
                    },
                )
            })
        };
        while thread > 0
            && let Some(lease) = claim().unwrap()
        {
            worker.execute_lease(&lease).unwrap();
        }
        while thread == 0 && !is_done.load(Ordering::Relaxed) {
            let (changes, is_busy) = store
                .db
                .read(|tx| {
                    Ok((
                        feed::list_changes_after(tx, cursor, 7)??,
                        job::has_unfinished_page_jobs(tx)?,
                    ))
                })
                .unwrap();
            is_done.store(!is_busy && !changes.more, Ordering::Relaxed);
            cursor = changes.next;
            seen.extend(changes.changes.iter().map(|entry| json!(entry)));
        }
        seen
    });
    assert!(seen[0].len() == 270 && seen[0] == sandbox.read_feed(0));
    assert_eq!(
        sandbox.start_server("serve").get_json("/api/changes?after=268")["changes"],
        json!(seen[0][268..])
    );
}

fn the_audit_detects_a_modified_page_observation_citation_or_payload(sandbox: &Sandbox) {
    let create_fixture = || {
        let sandbox = sandbox.create_sibling();
        sandbox.ingest_plateau(
            "2020",
            &[Building { height_m: Some(12.5), floors: Some(3), ..build_house(1, 20.0, 20.0) }],
        );
        write_osm_file(&sandbox, "30", "甲パン");
        sandbox.run_ok(&["ingest", "map.osm"]);
        let report = sandbox.run_json(&["audit"]);
        assert_eq!(
            json!([report["files"], report["records"], report["pages"], report["faults"]]),
            json!([2, 3, 2, []])
        );
        sandbox
    };
    for (table, column, from, to, expected_error) in [
        (
            "building_versions",
            "body",
            "12.5",
            "12.6",
            "the published height_m is not what plateau:11999-bldg-1 says",
        ),
        (
            "building_versions",
            "body",
            "\"floor_area_m2\",",
            "\"floor_area_m2\",1",
            "floor_area_m2 does not follow",
        ),
        ("building_versions", "body", "conflicts", "chosen", "against the precedence"),
        (
            "building_versions",
            "citations",
            "[2,1]",
            "[1,1]",
            "osm:way/7 is not in the file that is cited",
        ),
        ("venues", "list", "甲", "乙", "the venue osm:node/1"),
        (
            "record_versions",
            "facts",
            "12.5",
            "12.6",
            "file:city.gml: plateau:11999-bldg-1 is not as it was observed",
        ),
        ("citations", "url", "city", "town", "pages cite it wrongly"),
    ] {
        let sandbox = create_fixture();
        sandbox.allow_updates(table);
        sandbox
            .execute_sql(&format!(
                "UPDATE {table} SET {column} = REPLACE({column}, '{from}', '{to}')"
            ))
            .unwrap();
        sandbox.assert_failure(&["audit"], &[expected_error]);
    }
    let sandbox = create_fixture();
    let object = format!(
        "tochi-data/payloads/{}",
        sandbox.show_building(FIRST_RECORD)["records"][0]["payloads"][0]["object"]
            .as_str()
            .unwrap()
    );
    let forged = String::from_utf8(gunzip(&sandbox.read(&object)))
        .unwrap()
        .replace("Synthetic", "Authentic");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut gzip, forged.as_bytes()).unwrap();
    sandbox.write(&object, gzip.finish().unwrap());
    sandbox.assert_failure(&["audit"], &["file:city.gml", "does not have its checksum"]);
}

on_both_engines! {
    a_change_its_venues_and_its_publish_job_commit_atomically,
    a_venue_or_photo_change_is_published_and_an_unchanged_building_is_not,
    a_publish_job_is_keyed_by_its_building_and_time_and_a_retry_reuses_the_key,
    many_buildings_share_a_publish_job_until_one_of_them_fails,
    concurrent_decisions_on_one_building_are_serialised,
    a_late_publish_job_does_not_revert_the_current_page,
    the_survivor_of_a_merge_has_the_photos_of_both,
    a_feed_reader_misses_no_entry_during_concurrent_publishing,
    the_audit_detects_a_modified_page_observation_citation_or_payload,
}
