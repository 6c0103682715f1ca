//! GeoJSON that departs from the standard as real writers' output does.

use serde_json::{Value, json};
use tochi_sample::pack;

use crate::support::harness::Sandbox;

const CONVERT_ARGS: [&str; 4] = ["convert", "in.geojson", "-o", "-"];

fn build_point(properties: &str, coordinates: &str) -> String {
    format!(
        r#"{{"type":"Feature","properties":{properties},"geometry":{{"type":"Point","coordinates":{coordinates}}}}}"#
    )
}

/// Returns `features` as a collection on several lines, a collection on one line, and a sequence.
fn build_documents(features: &[String]) -> [String; 3] {
    let collection =
        format!("{{\"type\":\"FeatureCollection\",\"features\":[\n{}\n]}}", features.join(",\n"));
    [collection.clone(), collection.replace('\n', ""), features.join("\n")]
}

/// Returns the properties and the coordinates of each feature.
fn read_features(sandbox: &Sandbox) -> Value {
    let lines = sandbox.run_ok(&CONVERT_ARGS);
    let features = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    features
        .map(|feature| json!([feature["properties"], feature["geometry"]["coordinates"]]))
        .collect()
}

#[test]
fn nan_and_infinity_are_read_as_null_and_counted() {
    let sandbox = Sandbox::new();
    let features = [
        build_point(r#"{"h":2.5,"note":"NaN"}"#, "[1.5,2.5]"),
        build_point(r#"{"h":NaN,"range":[-Infinity,Infinity]}"#, "[1.5,2.5,NaN]"),
        build_point("[]", "[NaN,NaN]"),
    ];
    for document in build_documents(&features) {
        sandbox
            .write("in.geojson", document.replace(r#""features""#, r#""bbox":[NaN],"features""#));
        assert_eq!(
            read_features(&sandbox),
            json!([
                [{ "h": 2.5, "note": "NaN" }, [1.5, 2.5]],
                [{ "h": null, "range": [null, null] }, [1.5, 2.5]],
                [{}, []],
            ])
        );
        let stderr = sandbox.run(&CONVERT_ARGS).stderr;
        assert!(stderr.contains("NaN or infinite, read as null: 6"), "{stderr}");
    }
    sandbox.write("in.geojson", build_point("{}", "[NaN,2.5]"));
    sandbox.assert_failure(&CONVERT_ARGS, &["in.geojson, line 1", "null, NaN or infinite"]);
}

#[test]
fn a_repeated_property_has_its_last_value_and_loses_no_other() {
    let sandbox = Sandbox::new();
    for other_count in [0, 40] {
        let others: Vec<_> = (0..other_count).map(|index| format!(r#","p{index}":0"#)).collect();
        let feature = build_point(&format!(r#"{{"h":1,"h":2,"h":3{}}}"#, others.concat()), "[1,2]");
        sandbox.write("in.geojson", format!("{feature}\n{feature}"));
        let features = read_features(&sandbox);
        for index in 0..2 {
            assert_eq!(["h", "h_2", "h_3"].map(|name| &features[index][0][name]), [3, 1, 2]);
        }
    }
}

#[test]
fn cp932_is_read_unless_it_was_escaped_byte_by_byte() {
    let sandbox = Sandbox::new();
    // The second byte of 能 is a backslash, which breaks an escape or the end of the string.
    for name in ["能登中島", "飯能"] {
        let features = ["東京都千代田区の駅", name, "館林"]
            .map(|name| build_point(&format!(r#"{{"name":"{name}"}}"#), "[1.5,2.5]"));
        for (document, line) in build_documents(&features).iter().zip([3, 1, 2]) {
            sandbox.write("in.geojson", pack::encode_cp932(document));
            assert_eq!(read_features(&sandbox)[1][0]["name"], name);
            sandbox.write("in.geojson", pack::encode_cp932(&document.replace('能', "能\\")));
            sandbox.assert_failure(
                &CONVERT_ARGS,
                &[&format!("in.geojson, line {line}:"), "backslash follows 能", "UTF-8 copy"],
            );
        }
    }
}

#[test]
fn an_unescaped_quote_is_reported_at_its_line_and_not_as_truncation() {
    let sandbox = Sandbox::new();
    let features = ["pipe", "3\" pipe", "pipe"]
        .map(|name| build_point(&format!(r#"{{"name":"{name}"}}"#), "[1,2]"));
    sandbox.write("in.geojson", &build_documents(&features)[0]);
    sandbox.assert_failure(&CONVERT_ARGS, &["in.geojson, line 3:", "expected `,` or `}`"]);
}

#[test]
fn the_crs_of_a_feature_applies_only_if_it_is_the_whole_file() {
    let sandbox = Sandbox::new();
    let crs = r#"{"crs":{"type":"name","properties":{"name":"EPSG:6677"}},"#;
    let feature = build_point("{}", "[0,0]").replacen('{', crs, 1);
    sandbox.write("in.geojson", &feature);
    // The origin of zone IX is at 36° N.
    assert!((read_features(&sandbox)[0][1][1].as_f64().unwrap() - 36.0).abs() < 1e-9);
    sandbox.write("in.geojson", format!("{feature}\n{}", build_point("{}", "[1,2]")));
    sandbox.assert_failure(&CONVERT_ARGS, &["line 1", "different coordinate system"]);
}
