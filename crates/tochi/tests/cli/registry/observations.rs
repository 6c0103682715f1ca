//! Observations: their provenance, their immutability, and what is never stored with them.

use tochi_model::{Citation, Edition, Instant, Source};
use tochi_registry::observations::coverage::FileScope;
use tochi_registry::observations::write;
use tochi_registry::observations::write::Retrieval;
use tochi_sample::citygml::{self, Building};

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house};

fn the_database_rejects_any_change_to_an_observation(sandbox: &Sandbox) {
    sandbox.ingest_dataset(2020, &[build_house(1, 20.0, 20.0)]);
    let replace = if sandbox.database.is_some() {
        "TRUNCATE record_versions"
    } else {
        "REPLACE INTO record_versions SELECT * FROM record_versions"
    };
    let mut statements = vec![replace.to_owned()];
    for (table, column) in [
        ("record_versions", "facts"),
        ("records", "key"),
        ("retrievals", "url"),
        ("readings", "edition"),
        ("sightings", "kind"),
        ("covers", "ground"),
        ("building_versions", "body"),
        ("feed", "kind"),
    ] {
        statements
            .extend([format!("UPDATE {table} SET {column} = 'x'"), format!("DELETE FROM {table}")]);
    }
    for sql in statements {
        assert!(
            format!("{:#}", sandbox.execute_sql(&sql).unwrap_err()).contains("append-only"),
            "{sql}"
        );
    }
}

fn an_observation_cannot_be_saved_without_complete_provenance(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[Building { height_m: Some(7.5), ..build_house(1, 0.0, 0.0) }]);
    let page = sandbox.show_building("plateau:11999-bldg-1");
    assert_eq!(
        sandbox.query_texts(
            "SELECT value || ' ' || source || ' ' || url || ' ' || method || ' ' || confidence || ' ' || payload
             FROM observations WHERE field = 'height_m' AND retrieved_at > 0"
        ),
        [format!("7.5 plateau file:city.gml stated high {}", page["fields"]["height_m"]["payload"].as_str().unwrap())]
    );

    let columns = "unit, reading, source, url, edition, retrieved_at, payloads, complete";
    let copy_retrievals = |from, to| {
        sandbox.execute_sql(&format!(
            "INSERT INTO retrievals ({columns}) SELECT {} FROM retrievals",
            columns.replace::<&str>(from, to)
        ))
    };
    for (column, empty_value) in
        [("source", "''"), ("url", "''"), ("retrieved_at", "NULL"), ("payloads", "'[]'")]
    {
        assert!(copy_retrievals(column, empty_value).is_err(), "{column}");
    }
    assert_eq!(copy_retrievals("url", "url").unwrap(), 1);
    let citation = &Citation {
        url: "file:x".into(),
        edition: Edition::UNDATED,
        retrieved_at: Instant::now(),
        payloads: Vec::new(),
    };
    let retrieval = Retrieval {
        unit: tochi_model::UnitId(1),
        source: Source::Osm,
        reading_key: "x",
        citation,
        scope: FileScope::default(),
    };
    let error = sandbox
        .open_store()
        .db
        .write(|tx| write::save_retrieval(tx, &retrieval, None))
        .unwrap_err();
    assert!(error.to_string().contains("needs a URL and a payload"));
    assert!(serde_json::from_str::<tochi_model::Fact>(r#"["height_m", 7.5, "stated"]"#).is_err());
}

fn a_correction_appends_a_row_and_can_be_reverted(sandbox: &Sandbox) {
    let heights =
        [("2022", 8.0), ("2020", 5.0), ("2022", 19.0), ("2022", 8.0)].map(|(edition, height)| {
            sandbox.ingest_plateau(
                edition,
                &[Building { height_m: Some(height), ..build_house(1, height * 300.0, 0.0) }],
            );
            let [feature] = &sandbox.export_buildings()[..] else { panic!() };
            feature["properties"]["height_m"].clone()
        });
    assert_eq!(heights, [8.0, 8.0, 19.0, 8.0]);
    assert_eq!(
        sandbox.query_texts(
            "SELECT value FROM observations WHERE field = 'height_m' ORDER BY version"
        ),
        ["8.0", "5.0", "19.0"]
    );
}

fn a_correction_can_be_reverted_while_it_is_still_queued(sandbox: &Sandbox) {
    let build_with_height =
        |height| [Building { height_m: Some(height), ..build_house(1, 0.0, 0.0) }];
    sandbox.ingest_plateau("2020", &build_with_height(5.0));
    for height in [9.0, 5.0] {
        sandbox.write("city.gml", citygml::build_document(build_with_height(height)));
        sandbox.run_ok(&["ingest", "city.gml", "--edition", "2020", "--enqueue-only"]);
    }
    sandbox.run_ok(&["worker", "--until-idle"]);
    assert_eq!(sandbox.show_building("plateau:11999-bldg-1")["fields"]["height_m"]["value"], 5.0);
}

fn an_unchanged_source_writes_nothing_and_no_directory_name_is_stored(sandbox: &Sandbox) {
    sandbox.write("client-name/city.gml", citygml::build_document([build_house(1, 0.0, 0.0)]));
    sandbox.write("client-name/udx/bldg/54390400_bldg_6697_op.gml", "<broken");
    assert_eq!(sandbox.run(&["ingest", "client-name"]).code, 3);
    let before = sandbox.dump_database();
    sandbox.run_ok(&["ingest", "client-name/city.gml"]);
    assert_eq!(sandbox.dump_database(), before);
    assert!(before.contains("file:city.gml") && !before.contains("client-name"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_postgres_database_is_writable_only_with_its_own_data_directory() {
    let sandbox = Sandbox::on_postgres();
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    sandbox.assert_failure(
        &["ingest", "city.gml", "--data", "wrong"],
        &["wrong", "in another location"],
    );
    let other = Sandbox::on_postgres();
    other.assert_failure(
        &["worker", "--until-idle", "--data", sandbox.path("tochi-data").to_str().unwrap()],
        &["of another database"],
    );
    for (url, cause) in [
        (String::new(), "set TOCHI_DATABASE_URL"),
        (
            format!("{}&password=hunter2", sandbox.database.as_ref().unwrap().url),
            "no database of that name",
        ),
    ] {
        let output = sandbox
            .command(&["ingest", "city.gml"])
            .env("TOCHI_DATABASE_URL", url)
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn no_message_shows_the_databases_password() {
    let sandbox = Sandbox::new();
    let closed_address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for url in [
        format!("\"postgres://me:hunter2@{closed_address}/db\""),
        "\"hunter2=1\"".into(),
        "postgres://me:hunter2@".into(),
        format!("\"postgres://me:a@hunter2/b@{closed_address}/db\""),
    ] {
        sandbox.write("tochi-data/tochi.toml", format!("database_url = {url}"));
        let output = sandbox.run(&["status"]);
        assert!(
            output.code == 1
                && !output.stderr.contains("hunter2")
                && !output.stderr.contains("no data here"),
            "{}",
            output.stderr
        );
    }
}

on_both_engines! {
    the_database_rejects_any_change_to_an_observation,
    an_observation_cannot_be_saved_without_complete_provenance,
    a_correction_appends_a_row_and_can_be_reverted,
    a_correction_can_be_reverted_while_it_is_still_queued,
    an_unchanged_source_writes_nothing_and_no_directory_name_is_stored,
}
