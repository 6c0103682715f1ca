//! Startup validation of settings, stores, credentials and the schema version.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use super::{Process, wait_until};
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house};

on_both_engines! { a_newer_schema_stops_every_command_and_is_not_modified, }

#[test]
fn in_production_one_error_lists_all_missing_settings() {
    let mut sandbox = Sandbox::new();
    sandbox.env_vars = vec![
        ("TOCHI_ENV", "Production".into()),
        ("TOCHI_DATABASE_URL", " ".into()),
        ("TOCHI_PHOTOS", "photos".into()),
    ];
    for (command, missing) in [
        ("serve", "TOCHI_DATABASE_URL, TOCHI_LAYERS"),
        ("worker", "TOCHI_DATABASE_URL, TOCHI_PAYLOADS, TOCHI_LAYERS"),
    ] {
        let output = sandbox.run(&[command]);
        let entry: Value = serde_json::from_str(&output.stderr).unwrap();
        assert_eq!(json!([output.code, output.stdout, entry["level"]]), json!([1, "", "ERROR"]));
        assert!(entry["message"].as_str().unwrap().ends_with(&format!(": {missing}")), "{entry}");
    }
    sandbox.assert_failure(&["db", "migrate"], &["TOCHI_DATABASE_URL"]);
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 0);
    sandbox.env_vars.extend([
        ("TOCHI_DATABASE_URL", "postgres://127.0.0.1/tochi".into()),
        ("TOCHI_LAYERS", "s3://tochi/layers".into()),
    ]);
    sandbox.assert_failure(&["serve"], &["TOCHI_PHOTOS must be"]);
    sandbox.env_vars = vec![("TOCHI_ENV", "prod".into())];
    sandbox.assert_failure(&["worker"], &["must be production or development"]);
}

#[test]
fn an_invalid_store_url_is_reported_without_its_value() {
    let mut sandbox = Sandbox::new();
    for url in [
        "s3://key:hunter2@bucket/layers",
        "https://bucket/hunter2",
        "s3://bucket?secret=hunter2",
        "s3:/hunter2",
    ] {
        sandbox.env_vars = vec![("TOCHI_LAYERS", url.into())];
        let output = sandbox.run(&["worker", "--until-idle"]);
        assert!(
            output.code == 1
                && output.stderr.contains("layers")
                && !output.stderr.contains("hunter2")
        );
    }
}

#[test]
fn changing_the_location_of_an_object_store_is_rejected() {
    let default_stores = Sandbox::new();
    let mut custom_stores = Sandbox::new();
    default_stores.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    default_stores.write("tochi-data/tochi.toml", "layers = 'elsewhere'");
    default_stores.assert_failure(
        &["ingest", "city.gml"],
        &["tochi-data/elsewhere", "TOCHI_LAYERS", "db copy"],
    );

    custom_stores.env_vars = vec![("TOCHI_PAYLOADS", "large disk".into())];
    custom_stores.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    custom_stores.run_ok(&["audit"]);
    custom_stores.env_vars =
        vec![("TOCHI_PAYLOADS", "large disk".into()), ("TOCHI_LAYERS", "large disk/layers".into())];
    custom_stores.assert_failure(&["layer", "prune"], &["TOCHI_LAYERS lies within TOCHI_PAYLOADS"]);
    custom_stores.env_vars = vec![("TOCHI_LAYERS", "large disk".into())];
    custom_stores.assert_failure(&["export", "buildings", "-o", "-"], &["this store has payloads"]);
    custom_stores.env_vars.clear();
    custom_stores.assert_failure(&["db", "copy", "--to", "backup"], &["TOCHI_PAYLOADS"]);
    custom_stores.assert_failure(&["ingest", "city.gml"], &["TOCHI_PAYLOADS"]);
}

fn a_newer_schema_stops_every_command_and_is_not_modified(sandbox: &Sandbox) {
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    let mut server = sandbox.start_server("serve");
    let store = sandbox.open_store();
    let mut worker =
        Process::start(sandbox.isolated_command("worker", &["worker"]).env("TOCHI_LOG", "json"));
    wait_until("the worker has started", || sandbox.read_log("worker").contains("working"));
    store.db.write(|tx| tx.execute("INSERT INTO migrations (version) VALUES (99)", &[])).unwrap();
    assert!(
        worker.wait_for_exit_code() == Some(1)
            && sandbox.read_log("worker").contains("a newer tochi")
    );
    assert_eq!(server.child.wait().unwrap().code(), Some(1));
    sandbox.write("city.gml", tochi_sample::citygml::build_document([build_house(2, 0.0, 0.0)]));
    for command in [
        &["status"][..],
        &["ingest", "city.gml"],
        &["worker"],
        &["db", "migrate"],
        &["serve", "--listen", "127.0.0.1:0"],
    ] {
        sandbox.assert_failure(command, &["a newer tochi", "schema 99"]);
    }
    assert_eq!(
        store.db.read(|tx| tx.query_value::<i64>("SELECT COUNT(*) FROM runs", &[])).unwrap(),
        1
    );
}

#[test]
#[ignore = "needs PostgreSQL and S3"]
fn an_empty_database_is_ready_and_has_no_buildings() {
    let sandbox = Sandbox::in_production();
    let server = sandbox.start_isolated_server("web");
    assert_eq!(server.get_text("/ready"), "ready\n");
    assert_eq!(server.get_json("/api/buildings")["features"], json!([]));
    for path in
        ["/", "/style.json", "/areas", "/api/changes", "/api/at?lat=36&lon=139.5", "/search?q=ab"]
    {
        server.get_text(path);
    }
    assert!(!sandbox.path("tochi-data").exists());
}

#[test]
#[ignore = "needs PostgreSQL and S3"]
fn a_registry_neither_prunes_nor_claims_the_store_of_another() {
    let inner = Sandbox::in_production();
    let mut outer = Sandbox::in_production();
    let mut clone = Sandbox::in_production();
    let get_layers_setting = |sandbox: &Sandbox| {
        sandbox.env_vars.iter().find(|(name, _)| *name == "TOCHI_LAYERS").unwrap().clone()
    };
    outer.env_vars.push(("TOCHI_LAYERS", get_layers_setting(&inner).1.replace("/layers", "")));
    for sandbox in [&inner, &outer] {
        sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    }
    outer.run_ok(&["layer", "prune", "--keep", "0"]);
    inner.run_ok(&["audit"]);

    inner.run_ok(&["db", "copy", "--to", "backup"]);
    clone.env_vars.push(get_layers_setting(&inner));
    clone.assert_failure(
        &["db", "copy", "--from", inner.path("backup").to_str().unwrap()],
        &["of another database"],
    );
    clone.env_vars.push(("TOCHI_LAYERS", "s3://nowhere/layers".into()));
    clone.assert_failure(
        &["serve", "--listen", "127.0.0.1:0"],
        &["s3://nowhere/layers", "NoSuchBucket"],
    );
}

/// Starts a loopback mock of the EC2 metadata service for an instance role, and returns its URL.
fn start_mock_metadata_service() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let body = if head[0].contains("/security-credentials/role") {
                r#"{"Code":"Success","AccessKeyId":"test","SecretAccessKey":"test-secret","Token":"","Expiration":"2099-01-01T00:00:00Z"}"#
            } else {
                "role"
            };
            let headers = "connection: close\r\nx-aws-ec2-metadata-token-ttl-seconds: 600";
            write!(
                stream,
                "HTTP/1.1 200 OK\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
        }
    });
    url
}

#[test]
#[ignore = "needs PostgreSQL and S3"]
fn credentials_come_from_a_profile_or_instance_role_and_invalid_ones_stop_a_worker() {
    let mut sandbox = Sandbox::in_production();
    sandbox.env_vars.retain(|(name, _)| !name.contains("ACCESS_KEY"));
    sandbox.env_vars.push(("HOME", sandbox.path("").display().to_string()));
    let worker_args = ["worker", "--until-idle"];
    sandbox.assert_failure(&worker_args, &["s3://tochi/", "credentials"]);
    sandbox.env_vars.extend([
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", start_mock_metadata_service()),
        ("AWS_EC2_METADATA_DISABLED", "false".into()),
    ]);
    sandbox.run_ok(&worker_args);
    sandbox.write(
        ".aws/credentials",
        "[default]\naws_access_key_id = test\naws_secret_access_key = hunter2\n",
    );
    let output = sandbox.run(&worker_args);
    assert!(
        output.code == 1 && output.stderr.contains("403") && !output.stderr.contains("hunter2"),
        "{}",
        output.stderr
    );
}

#[test]
fn a_login_profile_or_an_invalid_proxy_stops_a_command_before_any_request_to_s3() {
    let mut sandbox = Sandbox::new();
    sandbox.env_vars = vec![
        ("HOME", sandbox.path("").display().to_string()),
        ("TOCHI_LAYERS", "s3://tochi/layers".into()),
        ("AWS_ENDPOINT_URL", start_mock_metadata_service()),
    ];
    sandbox.write(".aws/config", "[default]\nlogin_session = arn:aws:iam::123456789012:user/a\n");
    let dataset = sandbox.write_dataset(2023, &[build_house(1, 0.0, 0.0)]);
    let args = ["ingest", &dataset];
    sandbox.assert_failure(&args, &["`aws login`", "credential_process = aws configure"]);
    sandbox.env_vars.push(("HTTPS_PROXY", "ftp://127.0.0.1".into()));
    sandbox.assert_failure(&args, &["HTTPS_PROXY is not a proxy's URL"]);
}

#[test]
fn an_unreadable_settings_file_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["db", "migrate"]);
    // A symlink loop makes the file unreadable even for root, which permissions would not.
    std::os::unix::fs::symlink("tochi.toml", sandbox.path("tochi-data/tochi.toml")).unwrap();
    sandbox.assert_failure(&["status"], &["tochi.toml", "symbolic link"]);
}
