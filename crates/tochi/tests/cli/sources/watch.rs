//! `tochi watch`: detecting upstream updates, webhook notifications, and approval.

use std::assert_matches;

use serde_json::{Value, json};
use tochi_model::labels::{STRUCTURES, USES};
use tochi_sample::citygml::{self, Building};
use tochi_sample::{estat, ksj, pack};

use crate::layers::landuse::{build_cell_block, build_landuse_zip};
use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_house, build_rectangle};
use crate::support::mirror::{Fault, Mirror};

on_both_engines! {
    units_with_unknown_codes_are_held_until_the_revised_code_list_is_approved,
    a_new_edition_at_a_new_url_is_announced_once_and_ingested_as_announced,
}

const LAND_USE_CODES: &str = "<table><tr><td>コード</td><td>種別</td></tr><tr><td>0100</td><td>田</td></tr><tr><td>0300</td><td>-</td></tr></table>";

/// Configures a webhook and `extra_settings`, and serves code lists with no unknown codes.
fn configure(mirror: &Mirror, sandbox: &Sandbox, extra_settings: &str) {
    mirror.configure(sandbox, extra_settings);
    let settings = String::from_utf8(sandbox.read("tochi-data/tochi.toml")).unwrap();
    sandbox.write(
        "tochi-data/tochi.toml",
        format!("webhook_url = '{}/hook/SECRET3'\n{settings}", mirror.url),
    );
    mirror.put("/hook", "ok");
    mirror.put("/LandUseCd-", LAND_USE_CODES.replace("0100", "1"));
    mirror.put("/LandUseCd-09", LAND_USE_CODES);
    mirror.put(
        "/Building_usage",
        citygml::build_code_list(&[(USES[0].plateau_code, USES[0].japanese)]),
    );
    put_structures(mirror, &[]);
}

fn put_structures(mirror: &Mirror, extra_codes: &[(&str, &str)]) {
    let known: Vec<_> =
        STRUCTURES.iter().map(|class| (class.plateau_code, class.japanese)).collect();
    mirror.put(
        "_buildingStructureType.xml",
        citygml::build_code_list(&[&known, extra_codes].concat()),
    );
}

fn put_ckan(mirror: &Mirror, names: &[String], modified: &str) {
    for (page, chunk) in names.chunks(100).enumerate() {
        let packages: Vec<_> = chunk
            .iter()
            .map(|name| json!({ "name": name, "metadata_modified": modified, "resources": [] }))
            .collect();
        mirror.put(
            &format!("&start={}", page * 100),
            json!({ "success": true, "result": { "count": names.len(), "results": packages } })
                .to_string(),
        );
    }
}

/// Returns the webhook messages received since the mirror's request log was last cleared.
fn take_webhook_messages(mirror: &Mirror) -> Vec<String> {
    mirror
        .take_requests("/hook")
        .iter()
        .map(|request| {
            serde_json::from_str::<Value>(&request.body).unwrap()["text"]
                .as_str()
                .unwrap()
                .to_owned()
        })
        .collect()
}

/// Runs `watch check`, and returns the new findings.
fn check_for_updates(sandbox: &Sandbox) -> Vec<Value> {
    let report: Value =
        serde_json::from_str(&sandbox.run(&["watch", "check", "--json"]).stdout).unwrap();
    let is_new = |finding: &&Value| report["new"].as_array().unwrap().contains(&finding["finding"]);
    report["findings"].as_array().unwrap().iter().filter(is_new).cloned().collect()
}

/// Runs `watch check`, asserts that exactly one finding is new and that its summary contains each
/// of `expected_texts`, and returns its ID.
fn expect_one_finding(sandbox: &Sandbox, expected_texts: &[&str]) -> String {
    let [finding] = &check_for_updates(sandbox)[..] else {
        panic!("{}", sandbox.run_ok(&["watch", "list"]))
    };
    assert!(
        expected_texts.iter().all(|word| finding["summary"].as_str().unwrap().contains(word)),
        "{finding}"
    );
    finding["finding"].to_string()
}

fn approve(sandbox: &Sandbox, finding_id: &str) -> Value {
    sandbox.run_json(&["watch", "approve", finding_id, "--by", "a test"])
}

fn units_with_unknown_codes_are_held_until_the_revised_code_list_is_approved(sandbox: &Sandbox) {
    let mirror = Mirror::start_empty(sandbox);
    configure(&mirror, sandbox, "");
    let codes: Vec<_> =
        (0..245).map(|index| format!("{:02}{}", 8 + index % 7, 201 + index / 7)).collect();
    for (index, code) in codes.iter().enumerate() {
        let [x, y] = [index % 16, index / 16].map(|step| 200.0 + 4000.0 * step as f64);
        let structures = [601, if index % 35 == 0 { [607, 612, 613][index % 3] } else { 604 }];
        let buildings = [0, 1].map(|number| Building {
            id: format!("{code}-bldg-{number}"),
            structure: Some(structures[number]),
            ..build_house(0, x + 20.0 * number as f64, y)
        });
        let path = format!("/{code}_kaku-shi_city_2024_citygml_1_op.zip");
        mirror.put(&path, citygml::build_dataset(&buildings).unwrap());
        mirror.put(&format!("/plateau/{code}"), json!({ "cities": [{ "cityCode": code, "year": 2024, "url": format!("{}{path}", mirror.url) }] }).to_string());
        let area = estat::Area {
            code: format!("{code}0010"),
            city: "架空市".into(),
            name: "本町".into(),
            boundary: build_rectangle(x - 50.0, y - 50.0, 200.0, 200.0),
        };
        mirror.put(
            &format!("code={code}"),
            pack::build_zip(estat::build_shapefile(&format!("r2ka{code}"), &[area]).unwrap())
                .unwrap(),
        );
    }
    put_ckan(
        &mirror,
        &codes.iter().map(|code| format!("plateau-{code}-kaku-shi-2024")).collect::<Vec<_>>(),
        "2025-04-01",
    );
    let gather_args: Vec<_> = ["gather", "--source", "plateau"]
        .into_iter()
        .chain(codes.iter().map(String::as_str))
        .collect();
    sandbox.assert_partial_failure(&gather_args, &["607", "612", "613"]);
    let count_municipalities = || sandbox.run_json(&["status"])["areas"].as_array().unwrap().len();
    assert_eq!((count_municipalities(), sandbox.list_holds().len()), (238, 7));
    assert_matches!(check_for_updates(sandbox)[..], []);
    let before = sandbox.export_buildings();
    let feed = sandbox.read_feed(0);

    mirror.take_requests("");
    put_structures(
        &mirror,
        &[("607", "コンクリート充填鋼管構造"), ("612", "非木造"), ("613", "不明")],
    );
    let finding = expect_one_finding(
        sandbox,
        &["adds 607", "7 of 7 held units pass with it, and add 14 records"],
    );
    let requests = mirror.take_requests("");
    assert!(
        requests.iter().all(
            |request| !request.target.contains("/plateau/") && !request.target.contains(".zip")
        ),
        "no dataset should be requested while the CKAN catalogue is unchanged"
    );
    assert_eq!(
        requests
            .iter()
            .filter(|request| request.body.contains(&format!("tochi watch approve {finding}")))
            .count(),
        1
    );
    assert_eq!((sandbox.read_feed(0), sandbox.list_holds().len()), (feed.clone(), 7));
    assert!(
        check_for_updates(sandbox).is_empty() && sandbox.run_ok(&["status"]).contains("adds 607")
    );

    assert_eq!(
        approve(sandbox, &finding)["diff"][0]["areas"]["08"],
        json!({ "before": 56, "after": 70, "added": 14, "changed": 0, "removed": 0 })
    );
    let after = sandbox.export_buildings();
    assert_eq!((count_municipalities(), sandbox.list_holds().len()), (245, 0));
    assert!(before.iter().all(|building| after.contains(building)));
    assert!(sandbox.read_feed(feed.len()).iter().map(|entry| &entry["kind"]).eq(["created"; 14]));
    let structures = ["08201", "08211", "08206"].map(|code| {
        sandbox.show_building(&format!("plateau:{code}-bldg-1"))["fields"]["structure"]["value"]
            .clone()
    });
    assert_eq!(json!(structures), json!(["コンクリート充填鋼管構造", "not_wood", null]));
    let [report] = &take_webhook_messages(&mirror)[..] else { panic!() };
    assert!(
        report.contains("7 admitted") && report.contains("buildings passed its audit"),
        "{report}"
    );
    assert_matches!(check_for_updates(sandbox)[..], []);
}

fn a_new_edition_at_a_new_url_is_announced_once_and_ingested_as_announced(sandbox: &Sandbox) {
    let mirror = Mirror::start_empty(sandbox);
    configure(&mirror, sandbox, "");
    let [older, old, new, other_mesh] =
        [(2014, "5339"), (2016, "5339"), (2021, "5339"), (2021, "5340")]
            .map(|(year, mesh)| build_landuse_zip(year, &build_cell_block(year, mesh, 0)));
    let in_tokyo_datum = (old.0.replace("-jgd", "-tky"), b"never asked for".to_vec());
    let earlier = [(2014, &older), (2016, &in_tokyo_datum), (2016, &old)];
    mirror.put_layer("L03-b-2016", ksj::OPEN_TERMS, &earlier);
    assert!(
        sandbox
            .run(&["gather", "53394611", "--source", "landuse"])
            .stderr
            .contains("to download: about")
    );
    assert_matches!(check_for_updates(sandbox)[..], []);

    let publish = |file| {
        mirror.put_layer(
            "L03-b-2021",
            ksj::OPEN_TERMS,
            &[&earlier[..], &[(2021, file), (2021, &other_mesh)]].concat(),
        )
    };
    publish(&new);
    mirror.take_requests("");
    mirror.inject_fault("/hook", 1, &Fault::Status(500, "Server: down"));
    let output = sandbox.run(&["watch", "check"]);
    assert!(
        output.code == 3
            && output.stdout.contains("landuse@2021: new or changed files: 1")
            && !output.stderr.contains("SECRET3"),
        "{}",
        output.stderr
    );
    assert!(mirror.take_requests(".zip").iter().all(|request| request.is_head));
    assert!(check_for_updates(sandbox).is_empty() && check_for_updates(sandbox).is_empty());
    let [message] = &take_webhook_messages(&mirror)[..] else { panic!() };
    assert!(message.contains("To download: about") && message.contains(&new.0), "{message}");

    let corrected = build_landuse_zip(2021, &build_cell_block(2021, "5339", 0)[..1560]);
    publish(&corrected);
    sandbox.assert_failure(
        &["watch", "approve", "1", "--by", "a test"],
        &["no longer what its publisher offers"],
    );
    sandbox.run_ok(&["watch", "reject", "2", "--by", "a test", "--why", "too few cells"]);
    assert_matches!(check_for_updates(sandbox)[..], []);
    publish(&new);
    let finding = expect_one_finding(sandbox, &["landuse@2021"]);
    mirror.take_requests("");
    sandbox.run_ok(&["watch", "approve", &finding, "--by", "a test", "--enqueue-only"]);
    sandbox.run_ok(&["worker", "--until-idle"]);
    assert!(take_webhook_messages(&mirror)[0].contains("landuse@2021: 1600 added"));
    let names: Vec<_> = sandbox.run_json(&["status"])["layers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|layer| json!([layer["name"], layer["records"]]))
        .collect();
    assert_eq!(json!(names), json!([["landuse@2021", 1600], ["landuse@2016", 1600]]));
    assert_matches!(check_for_updates(sandbox)[..], []);
}

#[test]
fn a_file_that_is_replaced_under_its_listed_size_is_announced() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let [listed, replacement] = ["11201", "11202"].map(|code| {
        ksj::build_boundaries(2024, &[(code, build_rectangle(0.0, 0.0, 900.0, 900.0))]).unwrap()
    });
    mirror.put_layer("N03-2024", ksj::OPEN_TERMS, &[(2024, &listed)]);
    sandbox.run_ok(&["gather", "11", "--source", "boundaries"]);
    assert_matches!(check_for_updates(&sandbox)[..], []);

    mirror.put(&format!("/ksj/gml/data/{}", replacement.0), replacement.1);
    let finding = expect_one_finding(&sandbox, &["boundaries: replaced files: 1", &listed.0]);
    sandbox.run_ok(&["watch", "approve", &finding, "--by", "a test"]);
    assert_eq!(sandbox.export_table("boundaries", "area_code"), json!([["11202"]]));
    assert_matches!(check_for_updates(&sandbox)[..], []);
}

#[test]
fn an_unparseable_publisher_page_raises_an_alert_until_it_parses_again() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    configure(&mirror, &sandbox, "");
    let file =
        ksj::build_boundaries(2024, &[("11201", build_rectangle(0.0, 0.0, 900.0, 900.0))]).unwrap();
    let put_valid_page = || mirror.put_layer("N03-2024", ksj::OPEN_TERMS, &[(2024, &file)]);
    put_valid_page();
    sandbox.run_ok(&["gather", "11", "--source", "boundaries"]);
    let renamed = ("boundaries-2025.zip".to_owned(), Vec::new());
    for (url_part, page, expected_text) in [
        ("/gml_datalist.html", ksj::build_index_page(&["N02-2024"]), "no link to the dataset N03"),
        (
            "/KsjTmplt-N03-2024.html",
            "<html><a href='x.zip'>&lt;!channel&gt;</a></html>".into(),
            "offers no download",
        ),
        (
            "/KsjTmplt-N03-2024.html",
            ksj::build_dataset_page(ksj::OPEN_TERMS, &[(2024, &file), (2025, &renamed)]),
            "not named in a way",
        ),
        (
            "/KsjTmplt-N03-2024.html",
            ksj::build_dataset_page("非商用 &lt;!channel&gt;", &[(2024, &file)]),
            "the publisher's terms have changed",
        ),
    ] {
        mirror.put(url_part, page);
        let alert = expect_one_finding(&sandbox, &[expected_text]);
        assert_eq!(sandbox.run(&["watch", "check"]).code, 3);
        sandbox.assert_failure(&["watch", "approve", &alert, "--by", "a test"], &["alert"]);
        let [message] = &take_webhook_messages(&mirror)[..] else { panic!() };
        assert!(!message.contains('<'), "{message}");
        put_valid_page();
        sandbox.run_ok(&["watch", "check"]);
    }

    mirror.put_layer("N03-2024", "利用制限あり", &[(2024, &file)]);
    sandbox.assert_partial_failure(
        &["gather", "11", "--source", "boundaries"],
        &["may restrict redistribution: 利用制限あり"],
    );
    let newer =
        ksj::build_boundaries(2025, &[("11202", build_rectangle(0.0, 0.0, 900.0, 900.0))]).unwrap();
    mirror.put_layer("N03-2025", "非商用", &[(2024, &file), (2025, &newer)]);
    sandbox.assert_partial_failure(
        &["gather", "11", "--source", "boundaries"],
        &["may restrict redistribution: 非商用"],
    );
    sandbox.run_ok(&["hold", "drop", &sandbox.list_holds()[0]["hold"].to_string()]);
    sandbox.accept_holds();
    assert!(
        sandbox.query_texts("SELECT manifest FROM releases ORDER BY id DESC")[0]
            .contains(r#""terms":"非商用""#)
    );
}

#[test]
fn each_gathered_source_is_watched_and_an_approval_stays_in_its_area() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    configure(&mirror, &sandbox, "edinet_key = 'SECRET1'");
    let put_catalogue =
        |modified| put_ckan(&mirror, &["plateau-11999-kaku-shi-2023".into()], modified);
    put_catalogue("2024-04-01");
    mirror.put("documents.json", json!({ "results": [] }).to_string());
    sandbox.run_ok(&["gather", "架空市"]);
    mirror.take_requests("");
    let topics = json!([
        "abr",
        "edinet",
        "estat",
        "jreit",
        "osm",
        "plateau",
        "plateau/structure",
        "plateau/use",
        "wikidata"
    ]);
    assert_eq!(sandbox.run_json(&["watch", "check"])["topics"], topics);
    assert!(mirror.take_requests("").iter().all(|request| !request.target.contains("overpass")
        && (request.is_head || !request.target.contains("/mt_"))));

    crate::sources::gather::put_filings(&mirror, "0");
    approve(&sandbox, &expect_one_finding(&sandbox, &["jreit"]));
    crate::sources::gather::put_filings(&mirror, "2");
    approve(&sandbox, &expect_one_finding(&sandbox, &["withdrawn filings"]));

    let towns =
        "lg_code,machiaza_id,rep_lon,rep_lat,rep_srid\n119997,0000001,139.5,36.0,EPSG:6668\n";
    mirror.put(
        "mt_town_pos_pref11",
        pack::build_zip([("mt_town_pos_pref11.csv".into(), towns.into())]).unwrap(),
    );
    assert_eq!(
        approve(&sandbox, &expect_one_finding(&sandbox, &["mt_town_pos_pref11"]))["units"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    sandbox
        .execute_sql(
            "UPDATE watches SET noted_at = noted_at - 31 * 86400000000 WHERE topic = 'osm'",
        )
        .unwrap();
    approve(&sandbox, &expect_one_finding(&sandbox, &["osm: last fetched over 30 days ago"]));

    let out_of_scope = Building { id: "13101-bldg-1".into(), ..build_house(0, 300.0, 200.0) };
    mirror.put_dataset(
        0,
        &[build_house(1, 200.0, 200.0), out_of_scope],
        &[build_house(3, 3100.0, 200.0)],
    );
    put_catalogue("2025-04-01");
    let finding = expect_one_finding(&sandbox, &["files: 1 (54390400_bldg"]);
    let feed = sandbox.read_feed(0);
    sandbox.assert_failure(
        &["watch", "approve", &finding, "--by", "a test"],
        &["13 東京都, outside --scope"],
    );
    assert_eq!(sandbox.read_feed(0), feed);
    assert!(
        take_webhook_messages(&mirror)
            .last()
            .unwrap()
            .contains("Not done: plateau would change in 13")
    );
    assert_eq!(sandbox.list_holds()[0]["gate"], "fence");
    assert_matches!(check_for_updates(&sandbox)[..], []);
}

#[test]
fn a_failed_filing_list_request_does_not_advance_the_watch() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    configure(&mirror, &sandbox, "edinet_key = 'SECRET1'");
    mirror.put("documents.json", json!({ "results": [] }).to_string());
    let gather_args = ["gather", "架空市", "--source", "jreit"];
    let query_watch_times =
        || sandbox.query_texts("SELECT CAST(noted_at AS TEXT) FROM watches WHERE topic = 'jreit'");
    sandbox.run_ok(&gather_args);
    let before = query_watch_times();
    assert_eq!(before.len(), 1);

    mirror.inject_fault("documents.json", 100, &Fault::Status(404, "Server: gone"));
    assert!(sandbox.run(&gather_args).stderr.contains("skipped jreit"));
    assert_eq!(query_watch_times(), before);
}

#[test]
fn a_worker_checks_on_its_schedule() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    configure(&mirror, &sandbox, "");
    sandbox.ingest_plateau("2024", &[build_house(1, 20.0, 20.0)]);
    put_structures(&mirror, &[("607", "木造・土蔵造")]);
    let mut worker = sandbox.command(&["worker", "--watch-every", "1s", "-q"]).spawn().unwrap();
    let mut requests = Vec::new();
    let has_repeated_check = (0..600).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        requests.extend(mirror.take_requests(""));
        requests.iter().filter(|request| request.target.contains("StructureType")).count() > 2
    });
    worker.kill().unwrap();
    worker.wait().unwrap();
    assert!(
        has_repeated_check
            && requests.iter().filter(|request| request.body.contains("adds 607")).count() == 1
    );
}

#[test]
fn a_rejected_file_is_excluded_from_later_findings() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    configure(&mirror, &sandbox, "");
    let files = ["5339", "5340", "5440"]
        .map(|mesh| build_landuse_zip(2021, &build_cell_block(2021, mesh, 0)));
    let publish = |count| {
        mirror.put_layer(
            "L03-b-2021",
            ksj::OPEN_TERMS,
            &files.iter().take(count).map(|file| (2021, file)).collect::<Vec<_>>(),
        )
    };
    publish(1);
    sandbox.run_ok(&["gather", "japan", "--source", "landuse"]);
    publish(2);
    sandbox.run_ok(&[
        "watch",
        "reject",
        &expect_one_finding(&sandbox, &["5340"]),
        "--by",
        "a test",
        "--why",
        "not ours",
    ]);
    publish(3);
    let report = approve(&sandbox, &expect_one_finding(&sandbox, &["files: 1 (L03-b-21_5440"]));
    assert_eq!(report["releases"][0]["partitions"], 2);
}

#[test]
fn a_deleted_upstream_file_raises_a_rejectable_alert_and_hides_no_other_update() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    configure(&mirror, &sandbox, "");
    sandbox.run_ok(&["gather", "架空市", "--source", "abr"]);
    mirror.inject_fault("mt_city_all", 100, &Fault::Status(404, "Server: gone"));
    mirror.put("mt_town_pos_pref11", "another file");
    let findings = check_for_updates(&sandbox);
    assert_eq!(
        json!(findings.iter().map(|finding| &finding["state"]).collect::<Vec<_>>()),
        json!(["alert", "open"])
    );
    sandbox.run_ok(&[
        "watch",
        "reject",
        &findings[0]["finding"].to_string(),
        "--by",
        "a test",
        "--why",
        "merged",
    ]);
    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"].as_array().unwrap().len(), 1);
}

#[test]
fn two_code_list_revisions_that_hold_one_unit_are_approved_together() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    configure(&mirror, &sandbox, "");
    let with_unknown_codes =
        Building { structure: Some(607), usage: Some(499), ..build_house(1, 20.0, 20.0) };
    sandbox.assert_partial_failure(
        &["ingest", &sandbox.write_dataset(2024, &[with_unknown_codes])],
        &["607", "499"],
    );
    put_structures(&mirror, &[("607", "木造")]);
    mirror.put(
        "/Building_usage",
        citygml::build_code_list(&[(USES[0].plateau_code, USES[0].japanese), ("499", "不明")]),
    );
    assert_eq!(check_for_updates(&sandbox).len(), 2);
    assert_eq!(
        sandbox.run_json(&["watch", "approve", "1", "2", "--by", "a test"])["buildings"]["total"],
        1
    );
}
