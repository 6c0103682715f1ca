//! A backup is complete or marked as unfinished, and a restore reuses no asset ID or feed cursor.

use std::collections::BTreeSet;
use std::process::Stdio;

use serde_json::Value;
use tochi_sample::osm;
use tochi_store::LockMode;

use crate::layers::releases::list_files;
use crate::support::engine::{TestDatabase, on_both_engines, server_url};
use crate::support::harness::{Sandbox, build_rectangle, build_way, run_tool};

on_both_engines! {
    a_restore_reuses_no_asset_id_or_cursor,
    a_damaged_or_missing_payload_leaves_the_backup_unfinished,
    pruning_waits_for_a_copy,
}

/// Ingests a file with the one building `osm:way/{number}`, and returns its asset ID.
fn ingest_building(sandbox: &Sandbox, number: i32) -> String {
    let outline = build_rectangle(f64::from(number) * 50.0, 50.0, 10.0, 10.0);
    let name = format!("{number}.osm");
    sandbox.write(&name, osm::encode_xml(&[build_way(number.into(), outline, &[])], "").unwrap());
    sandbox.run_ok(&["ingest", &name]);
    sandbox.get_asset_id(&format!("osm:way/{number}"))
}

fn get_last_cursor(sandbox: &Sandbox) -> i64 {
    sandbox.run_json(&["status"])["cursor"].as_i64().unwrap()
}

fn get_absolute_path(sandbox: &Sandbox, name: &str) -> String {
    sandbox.path(name).display().to_string()
}

/// The history that a restore loses: a second building and its feed entry.
struct LostHistory {
    backup_cursor: i64,
    lost_id: String,
    lost_cursor: i64,
}

/// Ingests one building before `take_backup` and one after it.
fn ingest_around_backup(sandbox: &Sandbox, take_backup: impl FnOnce()) -> LostHistory {
    ingest_building(sandbox, 1);
    let backup_cursor = get_last_cursor(sandbox);
    take_backup();
    let lost_id = ingest_building(sandbox, 2);
    LostHistory { backup_cursor, lost_id, lost_cursor: get_last_cursor(sandbox) }
}

fn assert_nothing_is_reused(restored: &Sandbox, history: &LostHistory) {
    let new_ids = [3, 4].map(|number| ingest_building(restored, number));
    assert!(!new_ids.contains(&history.lost_id));
    restored.assert_failure(&["show", &history.lost_id], &[]);

    let entries = restored.read_feed(history.backup_cursor as usize);
    let entry_ids: Vec<_> = entries.iter().map(|entry| entry["id"].as_str().unwrap()).collect();
    assert_eq!(entry_ids, new_ids);
    assert!(entries.iter().all(|entry| entry["cursor"].as_i64().unwrap() > history.lost_cursor));
    restored.assert_failure(
        &["changes", "--after", &history.lost_cursor.to_string()],
        &["before a restore"],
    );
    assert_eq!(restored.run_json(&["audit"])["pages"], 3);

    let server = restored.start_server("serve");
    let sitemap_pattern = regex::Regex::new(r"/sitemaps/\d+\.xml").unwrap();
    let index = server.get_text("/sitemap.xml");
    let sitemaps: String =
        sitemap_pattern.find_iter(&index).map(|path| server.get_text(path.as_str())).collect();
    assert!(new_ids.iter().all(|id| sitemaps.contains(id)), "{sitemaps}");
}

fn a_restore_reuses_no_asset_id_or_cursor(sandbox: &Sandbox) {
    let history =
        ingest_around_backup(sandbox, || drop(sandbox.run_ok(&["db", "copy", "--to", "backup"])));
    let restored = sandbox.create_sibling();
    restored.run_ok(&["db", "copy", "--from", &get_absolute_path(sandbox, "backup")]);
    assert_nothing_is_reused(&restored, &history);
}

#[test]
fn a_directory_copied_with_cp_reuses_no_asset_id_or_cursor() {
    let original = Sandbox::new();
    let restored = Sandbox::new();
    let target = get_absolute_path(&restored, "tochi-data");
    let history = ingest_around_backup(&original, || {
        drop(run_tool("cp", &["-r", "tochi-data", &target], &original))
    });
    assert_nothing_is_reused(&restored, &history);
}

#[test]
fn a_database_file_rolled_back_in_place_reuses_nothing_after_adoption() {
    let sandbox = Sandbox::new();
    let mut snapshot = Vec::new();
    let history =
        ingest_around_backup(&sandbox, || snapshot = sandbox.read("tochi-data/tochi.sqlite"));
    sandbox.write("tochi-data/tochi.sqlite", &snapshot);
    sandbox.run_ok(&["db", "adopt"]);
    assert_nothing_is_reused(&sandbox, &history);
}

#[test]
fn a_database_file_rolled_back_in_place_reuses_no_asset_id_without_adoption() {
    let sandbox = Sandbox::new();
    let mut snapshot = Vec::new();
    let history =
        ingest_around_backup(&sandbox, || snapshot = sandbox.read("tochi-data/tochi.sqlite"));
    sandbox.write("tochi-data/tochi.sqlite", &snapshot);
    assert_ne!(ingest_building(&sandbox, 3), history.lost_id);
}

/// Returns a sandbox that has a `pg_dump` clone of `original`'s database and shares its stores.
fn clone_database(original: &Sandbox) -> Sandbox {
    let mut clone = Sandbox::with_database(TestDatabase::create(&server_url()));
    clone.env_vars = vec![("TOCHI_DATA", get_absolute_path(original, "tochi-data"))];
    let [source_url, target_url] =
        [original, &clone].map(|sandbox| &sandbox.database.as_ref().unwrap().url);
    let script =
        format!("pg_dump '{source_url}' | psql --quiet --set ON_ERROR_STOP=1 '{target_url}'");
    run_tool("bash", &["-o", "pipefail", "-c", &script], original);
    clone
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restored_dump_reuses_no_asset_id_or_cursor() {
    let original = Sandbox::on_postgres();
    let mut restored = None;
    let history = ingest_around_backup(&original, || restored = Some(clone_database(&original)));
    assert_nothing_is_reused(&restored.unwrap(), &history);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_owner_of_the_stores_may_prune_them() {
    let original = Sandbox::on_postgres();
    ingest_building(&original, 1);
    let clone = clone_database(&original);
    ingest_building(&original, 2);
    let file_count = original.read_stored_files().len();
    clone.assert_failure(&["layer", "prune"], &["may be a clone", "tochi db adopt"]);
    assert_eq!(original.read_stored_files().len(), file_count);
    original.run_ok(&["layer", "prune"]);
    original.run_ok(&["audit"]);

    clone.run_ok(&["db", "adopt"]);
    original.assert_failure(&["layer", "prune"], &["may be a clone"]);
    assert_ne!(clone.run_json(&["layer", "prune"])["bytes"], 0);
    clone.run_ok(&["audit"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn adoption_restores_a_missing_marker_and_rejects_a_wrong_store() {
    let sandbox = Sandbox::on_postgres();
    ingest_building(&sandbox, 1);
    let marker_path = "tochi-data/layers/registry";
    sandbox.write(marker_path, [0; 20]);
    sandbox.assert_failure(&["layer", "prune"], &["is damaged", "tochi db adopt"]);
    sandbox.run_ok(&["db", "adopt"]);
    std::fs::remove_file(sandbox.path(marker_path)).unwrap();
    sandbox.assert_failure(&["layer", "prune"], &["tochi db adopt"]);
    sandbox
        .assert_failure(&["db", "adopt", "--data", "elsewhere"], &["has none of this database's"]);
    sandbox.run_ok(&["db", "adopt"]);
    sandbox.run_ok(&["layer", "prune"]);
}

fn a_damaged_or_missing_payload_leaves_the_backup_unfinished(sandbox: &Sandbox) {
    let id = ingest_building(sandbox, 1);
    let payload = list_files(sandbox.path("tochi-data/payloads"), ".gz").remove(0);
    let mut bytes = std::fs::read(&payload).unwrap();
    bytes[40] ^= 1;
    std::fs::write(&payload, bytes).unwrap();
    let backup = get_absolute_path(sandbox, "backup");
    let copy_args = ["db", "copy", "--to", &backup];
    sandbox.assert_failure(&copy_args, &["payload 1.osm", "is damaged", "tochi ingest"]);
    std::fs::remove_file(&payload).unwrap();
    sandbox.assert_failure(&copy_args, &["payload 1.osm", "is missing", "--skip-damaged"]);

    let restored = Sandbox::new();
    restored.assert_failure(&["audit", "--data", &backup], &["unfinished"]);
    restored.assert_failure(&["db", "copy", "--from", &backup], &["unfinished"]);
    sandbox.assert_partial_failure(
        &["db", "copy", "--to", "partial", "--skip-damaged"],
        &["payload 1.osm"],
    );

    sandbox.run_ok(&["ingest", "1.osm"]);
    sandbox.run_ok(&copy_args);
    restored.run_ok(&["db", "copy", "--from", &backup]);
    restored.run_ok(&["audit"]);
    assert_eq!(restored.get_asset_id("osm:way/1"), id);
}

#[test]
fn a_killed_copy_is_either_complete_or_reported_as_unfinished() {
    let sandbox = Sandbox::new();
    let id = ingest_building(&sandbox, 1);
    let mut exit_codes = BTreeSet::new();
    // The delay grows until a copy has time to finish.
    for delay_ms in (0..60).map(|step| 1.25_f64.powi(step) as u64) {
        let backup = format!("backup-{}", fastrand::u64(..));
        let copy_args = ["db", "copy", "--to", &backup];
        let mut child = sandbox
            .command(&copy_args)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(std::time::Duration::from_millis(delay_ms));
        child.kill().unwrap();
        child.wait().unwrap();

        let exit_code = sandbox.run(&["audit", "--data", &backup]).code;
        if exit_code != 0 {
            sandbox.assert_failure(&["db", "copy", "--from", &backup, "--data", "restored"], &[]);
            sandbox.run_ok(&copy_args);
        }
        assert_eq!(sandbox.run_json(&["show", "osm:way/1", "--data", &backup])["id"], id);
        exit_codes.insert(exit_code);
        if exit_code == 0 {
            break;
        }
    }
    assert_eq!(exit_codes, BTreeSet::from([0, 1]));
}

#[test]
fn payloads_without_a_registry_are_an_unfinished_copy() {
    let sandbox = Sandbox::new();
    ingest_building(&sandbox, 1);
    sandbox.run_ok(&["db", "migrate", "--data", "backup"]);
    run_tool("cp", &["-r", "tochi-data/payloads", "backup"], &sandbox);
    sandbox.assert_failure(&["audit", "--data", "backup"], &["unfinished"]);
    sandbox
        .assert_failure(&["db", "copy", "--from", "backup", "--data", "restored"], &["unfinished"]);
}

#[test]
fn settings_and_recipes_are_copied_without_the_location_of_the_source() {
    let sandbox = Sandbox::new();
    let settings = "# For the intranet\ncors_origins = ['https://maps.example']\n";
    sandbox.write("tochi-data/tochi.toml", format!("{settings}layers = '../layers'\n"));
    let id = ingest_building(&sandbox, 1);
    sandbox.write("tochi-data/recipes/drafts/sites.toml", "name = 'sites'");
    sandbox.run_ok(&["db", "copy", "--to", "backup"]);
    assert_eq!(sandbox.read("backup/tochi.toml"), settings.as_bytes());

    sandbox.write("restored/tochi.toml", "rate_limit = 5\ncors_origins = []\n");
    sandbox.write("backup/tochi.toml", format!("{settings}threads = 1\n"));
    sandbox.run_ok(&["db", "copy", "--from", "backup", "--data", "restored"]);
    assert_eq!(
        sandbox.read("restored/tochi.toml"),
        b"rate_limit = 5\ncors_origins = []\nthreads = 1\n"
    );
    assert_eq!(sandbox.read("restored/recipes/drafts/sites.toml"), b"name = 'sites'");
    assert_eq!(sandbox.run_json(&["show", "osm:way/1", "--data", "restored"])["id"], id);
}

fn pruning_waits_for_a_copy(sandbox: &Sandbox) {
    ingest_building(sandbox, 1);
    ingest_building(sandbox, 2);
    let count_archives = || list_files(sandbox.path("tochi-data/layers"), ".pmtiles").len();
    let spawn =
        |args| sandbox.command(args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let store = sandbox.open_store();

    // The exclusive lock simulates a running prune, and the shared lock a running copy.
    for (mode, args) in [
        (LockMode::Exclusive, &["db", "copy", "--to", "backup"]),
        (LockMode::Shared, &["layer", "prune", "--keep", "0"]),
    ] {
        let lock = store.db.lock_deletion(mode).unwrap();
        let mut child = spawn(args);
        // An audit takes longer than either command would without the lock.
        (0..3).for_each(|_| drop(sandbox.run_ok(&["audit"])));
        assert!(child.try_wait().unwrap().is_none() && count_archives() == 2);
        drop(lock);
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(count_archives(), 1);
}

/// Runs `script` in a private mount namespace, where `tochi` invokes the binary under test.
fn run_with_private_mounts(sandbox: &Sandbox, script: &str) -> String {
    let program = env!("CARGO_BIN_EXE_tochi");
    let script = format!("tochi() {{ '{program}' \"$@\"; }}\n{script}");
    run_tool("unshare", &["--map-root-user", "--mount", "sh", "-ec", &script], sandbox)
}

#[test]
#[ignore = "needs mount namespaces"]
fn a_backup_on_a_read_only_disk_is_read_and_restored() {
    let sandbox = Sandbox::new();
    let id = ingest_building(&sandbox, 1);
    sandbox.run_ok(&["db", "copy", "--to", "backup"]);
    // An archiver may drop empty directories.
    std::fs::remove_dir(sandbox.path("backup/photos")).unwrap();
    let page = run_with_private_mounts(
        &sandbox,
        "mount --bind -o ro backup backup
         tochi status --data backup >&2; tochi audit --data backup >&2
         tochi db copy --from backup --data restored >&2
         tochi show osm:way/1 --data backup --json",
    );
    assert_eq!(serde_json::from_str::<Value>(&page).unwrap()["id"], id);
    assert_eq!(sandbox.run_json(&["show", "osm:way/1", "--data", "restored"])["id"], id);
}

#[test]
#[ignore = "needs mount namespaces"]
fn on_a_full_disk_reads_and_backups_work_and_writes_name_the_cause() {
    let sandbox = Sandbox::new();
    let id = ingest_building(&sandbox, 1);
    // A file copy of an open database has commits that exist only in its write-ahead log.
    let open_store = sandbox.open_store();
    let id_in_log = ingest_building(&sandbox, 2);
    run_tool("cp", &["-r", "tochi-data", "with-log"], &sandbox);
    drop(open_store);
    std::fs::remove_file(sandbox.path("with-log/tochi.sqlite-shm")).unwrap();
    assert!(sandbox.path("with-log/tochi.sqlite-wal").metadata().unwrap().len() > 0);

    for directory in ["tochi-data", "with-log"] {
        let output = run_with_private_mounts(
            &sandbox,
            &format!(
                "mkdir -p disk; mount -t tmpfs -o size=16m tmpfs disk; cp -r {directory} disk/data
                 cat /dev/zero >disk/filler || true
                 export TOCHI_DATA=disk/data
                 tochi status; tochi at {id}; tochi show osm:way/2; tochi db copy --to backup-{directory}
                 if tochi layer prune 2>&1; then exit 1; fi"
            ),
        );
        assert!(output.contains(&id_in_log) && output.contains("is full"), "{output}");
        assert_eq!(
            sandbox.run_json(&["audit", "--data", &format!("backup-{directory}")])["pages"],
            2
        );
    }
}
