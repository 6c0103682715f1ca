//! `tochi db copy`: backups, restores and migration between SQLite and PostgreSQL.

use std::sync::atomic::{AtomicBool, Ordering};

use tochi_sample::citygml::{self, Building};

use crate::support::harness::{Sandbox, build_house};

/// Returns the rows of `tables` as sorted text, without the settings that identify one database.
fn dump_rows(sandbox: &Sandbox, tables: &[String]) -> Vec<String> {
    let store = sandbox.open_store();
    let mut lines = Vec::new();
    for table in tables {
        let column_count = store.db.read(|tx| tx.list_columns(table)).unwrap().len();
        let format_cell = |row: &dyn tochi_store::Row, index| {
            format!(
                "{:?}{:?}{:?}",
                row.get_optional_int(index).ok().flatten(),
                row.get_optional_text(index).ok().flatten(),
                row.get_blob(index).ok()
            )
        };
        let line = |row: &dyn tochi_store::Row| {
            Ok((0..column_count).fold(table.clone(), |line, index| line + &format_cell(row, index)))
        };
        lines.extend(
            store
                .db
                .read(|tx| {
                    let mut lines = Vec::new();
                    tx.for_each(&format!("SELECT * FROM {table}"), &[], &mut |row| {
                        line(row).map(|text: String| lines.push(text))
                    })?;
                    Ok(lines)
                })
                .unwrap(),
        );
    }
    lines.retain(|line| {
        let is_setting = |name| line.starts_with("site") && line.contains(name);
        !["marked_", "store_key", "instance"].into_iter().any(is_setting)
    });
    lines.sort();
    lines
}

#[test]
#[ignore = "needs PostgreSQL and S3"]
fn a_registry_round_trips_through_postgresql_and_accepts_new_ingests() {
    let source = Sandbox::new();
    let production = Sandbox::in_production();
    let destination = Sandbox::new();
    let get_data_directory = |sandbox: &Sandbox| sandbox.path("tochi-data").display().to_string();
    source.write_demo();
    source.accept_terms();
    source.run_ok(&["ingest", "in"]);
    let tables = source.query_texts("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('counters', 'sqlite_sequence')");
    let ingest_new_building = |sandbox: &Sandbox, number: u32| {
        let cursor = sandbox.query_int("SELECT MAX(id) FROM feed") as usize;
        let last_number = sandbox.query_int("SELECT MAX(number) FROM buildings");
        sandbox.write(
            "new.gml",
            citygml::build_document([Building {
                id: format!("11998-bldg-{number}"),
                ..build_house(0, 50.0 * f64::from(number), 0.0)
            }]),
        );
        sandbox.run_ok(&["ingest", "new.gml", "--edition", &format!("202{number}")]);
        assert_eq!(sandbox.read_feed(cursor).len(), 1);
        assert_eq!(
            sandbox
                .query_int(&format!("SELECT COUNT(*) FROM buildings WHERE number > {last_number}")),
            1
        );
        sandbox.run_ok(&["audit"]);
    };

    // An idle worker that has run on the empty database must not block the copy.
    production.run_ok(&["worker", "--until-idle"]);
    production.run_ok(&["db", "copy", "--from", &get_data_directory(&source)]);
    assert_eq!(dump_rows(&production, &tables), dump_rows(&source, &tables));
    assert_eq!(production.read_feed(5000), source.read_feed(5000));
    ingest_new_building(&production, 1);
    production.assert_failure(
        &["db", "copy", "--from", &get_data_directory(&source)],
        &["has a registry already"],
    );

    production.run_ok(&["db", "copy", "--to", &get_data_directory(&destination)]);
    assert_eq!(dump_rows(&destination, &tables), dump_rows(&production, &tables));
    assert_eq!(destination.export_buildings(), production.export_buildings());
    ingest_new_building(&destination, 2);
    let count_photos =
        |sandbox: &Sandbox| std::fs::read_dir(sandbox.path("tochi-data/photos")).unwrap().count();
    assert!(count_photos(&source) > 0 && count_photos(&destination) == count_photos(&source));
}

#[test]
fn a_backup_taken_during_ingests_is_consistent_and_restorable() {
    let sandbox = Sandbox::new();
    let is_done = AtomicBool::new(false);
    let build_street = |round: u32| {
        (0..200)
            .map(|index| {
                build_house(round * 200 + index, f64::from(index) * 20.0, f64::from(round) * 20.0)
            })
            .collect::<Vec<_>>()
    };
    sandbox.ingest_plateau("2020", &build_street(0));
    let _server = sandbox.start_server("serve");
    let backups = ["a", "b", "c", "d"];
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (1..200).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                sandbox.ingest_plateau("2020", &build_street(round));
            }
        });
        for name in backups {
            sandbox.run_ok(&["db", "copy", "--to", name]);
        }
        is_done.store(true, Ordering::Relaxed);
    });
    let feed = sandbox.read_feed(0);
    for name in backups {
        let restored = Sandbox::new();
        restored.run_ok(&["db", "copy", "--from", sandbox.path(name).to_str().unwrap()]);
        assert!(feed.starts_with(&restored.read_feed(0)));
        restored.run_ok(&["worker", "--until-idle"]);
        restored.run_ok(&["audit"]);
        assert_eq!(restored.export_buildings().len() % 200, 0);
    }
    sandbox.assert_failure(&["db", "copy", "--to", "tochi-data"], &["has a registry already"]);
    let output = sandbox.run(&["db", "copy", "--to", "postgres://me:hunter2@127.0.0.1/tochi"]);
    assert!(
        output.code == 1
            && output.stderr.contains("data directory")
            && !output.stderr.contains("hunter2")
    );
    sandbox.assert_failure(&["db", "copy", "--to", "."], &["has other files"]);
    sandbox.assert_failure(&["db", "copy", "--from", "nowhere"], &["nowhere", "no data here"]);
}
