//! `tochi gather --check` against mock publishers.

use serde_json::{Value, json};
use tochi_sample::{estat, osm, pack};

use crate::sources::area_names::build_code_list;
use crate::support::handler::Response;
use crate::support::harness::{Sandbox, build_rectangle};
use crate::support::mirror::{DATASET, Fault, Mirror};

/// Starts a mirror on which each publisher answers as documented.
fn start_healthy_mirror(sandbox: &Sandbox) -> Mirror {
    let mirror = Mirror::start_with_town(sandbox);
    mirror.configure(sandbox, "edinet_key = 'SECRET1'\nreinfolib_key = 'SECRET2'");
    let photo = json!({ "imageinfo": [{ "thumburl": format!("{}/photo.jpg", mirror.url) }] });
    mirror.put("/commons", json!({ "query": { "pages": { "1": photo } } }).to_string());
    mirror.put("/photo.jpg", *b"\xff\xd8\xff\xe0 a photo");
    mirror.put("/osm_extracts", osm::encode_pbf(&[]).unwrap());
    mirror.put("documents.json", r#"{"metadata": {"status": "200"}, "results": []}"#);
    mirror.put(
        "/gml_datalist.html",
        "<a href='KsjTmplt-A40-2024.html'></a><a href='KsjTmplt-A33-2025.html'></a>",
    );
    mirror.put("XIT002", r#"{"status": "OK", "data": []}"#);
    mirror.put("search.php", r#"{"data": {"values": [], "meta": {"pages": 0}}}"#);
    mirror.put("package_search", r#"{"result": {"count": 9, "results": []}}"#);
    mirror.put("search_detail", r#"{"detail": ""}"#);
    mirror.put("AdminiBoundary_CD.xlsx", build_code_list(&[("11999", "架空市")]));
    // An area that is not a code is checked with the boundaries of 千代田区.
    let area = estat::Area {
        code: "131010010".into(),
        city: "千代田区".into(),
        name: "本町".into(),
        boundary: build_rectangle(0.0, 0.0, 100.0, 100.0),
    };
    let files = estat::build_shapefile("r2ka13101", &[area]).unwrap();
    mirror.put("code=13101", pack::build_zip(files).unwrap());
    mirror
}

/// Returns the exit code and the rows of a check of `sources`, and asserts that no key leaks.
fn run_check(sandbox: &Sandbox, sources: &str) -> (i32, Vec<Value>) {
    let output = sandbox.run(&["gather", "11999", "--check", "--json", "--source", sources]);
    assert!(!output.stdout.contains("SECRET"), "{}", output.stdout);
    let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    (output.code, report["publishers"].as_array().unwrap().clone())
}

#[test]
fn each_publisher_gets_one_small_request_and_nothing_is_written() {
    let sandbox = Sandbox::new();
    let mirror = start_healthy_mirror(&sandbox);
    let files = sandbox.read_stored_files();
    let sources = "plateau,osm,abr,wikidata,commons,jreit,edinet,tsunami,landslide,transactions,\
                   liquefaction,borings,cadastre,population";
    let (code, rows) = run_check(&sandbox, sources);
    assert!(code == 0 && rows.iter().all(|row| row["status"] == "ok"), "{rows:#?}");
    let requests = mirror.take_requests("");
    assert_eq!((rows.len(), requests.len()), (15, 15), "{rows:#?}");
    assert!(requests.iter().all(|request| request.bytes <= 4096));
    assert_eq!(sandbox.read_stored_files(), files);

    let text = sandbox.run_ok(&["gather", "11999", "--check"]);
    for expected in [
        "ok       EDINET (jreit, edinet)\n",
        "skipped  green: the setting green_url is not set under [publishers]\n",
        "contact is not set",
        "10 of 10 publishers answer as expected",
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
}

#[test]
fn each_failure_is_classified_and_has_advice() {
    let sandbox = Sandbox::new();
    let mirror = start_healthy_mirror(&sandbox);
    let respond_with = |text: &str| Fault::ReplaceBody(text.into());
    let fail_with = |status| Fault::Status(status, "Server: mirror");
    let captcha = "<html><title>アクセスの増加を検知しました</title></html>";
    let rejected_key = r#"{"StatusCode": 401, "message": "SECRET1 is no key"}"#;
    for (source, url_part, fault, expected_problem, expected_text) in [
        ("abr", "mt_city_all", fail_with(403), "forbidden", "outside Japan"),
        ("osm", "/overpass", fail_with(429), "rate_limit", "too many requests"),
        ("osm", "/overpass", fail_with(504), "unavailable", "504"),
        ("osm", "/osm_extracts", fail_with(404), "not_found", "kanto-latest"),
        ("osm", "/osm_extracts", respond_with("<html>Log in</html>"), "format", "OSMHeader"),
        ("tsunami", "/gml_datalist", respond_with(captcha), "captcha", "CAPTCHA"),
        ("tsunami", "/gml_datalist", respond_with("<html>New</html>"), "format", "KsjTmplt-A40"),
        ("edinet", "documents.json", respond_with(rejected_key), "key", "401"),
        ("wikidata", "/wikidata", respond_with(r#"{"rows": []}"#), "format", "results"),
        ("plateau", "/plateau/", respond_with(r#"{"items": []}"#), "format", "/cities/0"),
        ("plateau", DATASET, Fault::IgnoreRange, "format", "ignores Range"),
        (
            "plateau",
            "/plateau/",
            Fault::Truncate,
            "network",
            "check the connection, and the URL that you have set in plateau_url",
        ),
    ] {
        mirror.inject_fault(url_part, 1, &fault);
        let (code, rows) = run_check(&sandbox, &format!("estat,{source}"));
        let failed: Vec<_> = rows.iter().filter(|row| row["status"] == "failed").collect();
        let [row] = failed[..] else { panic!("{url_part}: {rows:#?}") };
        assert_eq!((code, &row["problem"]), (3, &json!(expected_problem)), "{row}");
        assert!(row["advice"].is_string() && row.to_string().contains(expected_text), "{row}");
    }
    // A municipality's code needs no list of names.
    assert_eq!(mirror.count_requests("AdminiBoundary_CD.xlsx"), 0);
}

#[test]
fn a_403_for_the_names_fails_the_check_only_if_it_would_fail_the_run() {
    let sandbox = Sandbox::new();
    let mirror = start_healthy_mirror(&sandbox);
    mirror.add_handler("/abr/", |_| Some(Response::new(403, "")));
    let assert_check = |sources, expected_code, expected_lines: [&str; 2]| {
        let output = sandbox.run(&["gather", "架空市", "--check", "--source", sources]);
        assert_eq!(output.code, expected_code, "{}", output.stdout);
        assert!(
            expected_lines.iter().all(|line| output.stdout.contains(line)),
            "{}",
            output.stdout
        );
    };
    assert_check("plateau", 0, ["skipped  Address Base Registry: ", "ok       国土数値情報"]);
    assert_check("plateau,abr", 3, ["failed   Address Base Registry", "ok       国土数値情報"]);
    mirror.add_handler("AdminiBoundary", |_| Some(Response::new(404, "")));
    assert_check("plateau", 3, ["failed   Address Base Registry", "failed   国土数値情報"]);
}

#[test]
fn a_mesh_is_checked_through_the_list_that_resolves_it() {
    let sandbox = Sandbox::new();
    let mirror = start_healthy_mirror(&sandbox);
    let check_args = ["gather", "54390400", "--check", "--source", "estat"];
    assert!(sandbox.run_ok(&check_args).contains("ok       Statistics Bureau"));
    assert_eq!(mirror.count_requests("/plateau"), 0);
    mirror.put("/mesh_list/", "code,mesh\n11999,54390400\n");
    let output = sandbox.run(&check_args);
    assert!(
        output.code == 3 && output.stdout.contains("lacks one of the headings"),
        "{}",
        output.stdout
    );
}

#[test]
fn a_named_source_without_its_key_fails_the_check() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let (code, rows) = run_check(&sandbox, "transactions");
    assert_eq!((code, &rows[0]["problem"]), (1, &json!("missing_setting")));
    assert_eq!(rows[0]["cause"], "the setting reinfolib_key is not set");
    assert_eq!(mirror.count_requests(""), 0);
}
