//! Parsing OpenStreetMap XML and PBF.

use std::assert_matches;
use std::fmt::Write;

use serde_json::{Value, json};
use tochi_sample::osm::{self, Way};

use crate::support::harness::{Sandbox, build_rectangle, build_way, compute_area_m2};

/// Builds a way with valid tags, a way with sentinel values, and a way with `building=no`.
fn build_sample_ways() -> [Way; 3] {
    let address = [
        ("addr:city", "港区"),
        ("addr:quarter", "台場"),
        ("addr:neighbourhood", "一丁目"),
        ("addr:block_number", "9"),
        ("addr:housenumber", "1"),
    ];
    let tags = [
        &address[..],
        &[
            ("name", "本堂"),
            ("height", "12.5 m"),
            ("building:levels", "３"),
            ("start_date", "平成9年3月"),
        ],
    ]
    .concat();
    [
        build_way(1, build_rectangle(0.0, 0.0, 10.0, 10.0), &tags),
        build_way(
            2,
            build_rectangle(20.0, 0.0, 10.0, 10.0),
            &[("height", "-9999"), ("building:levels", "9999")],
        ),
        build_way(3, build_rectangle(40.0, 0.0, 10.0, 10.0), &[("building", "no")]),
    ]
}

#[test]
fn pbf_and_xml_give_the_same_buildings_and_the_same_edition() {
    let files = [
        ("a.osm", osm::encode_xml(&build_sample_ways(), "").unwrap().into_bytes()),
        ("a.osm.pbf", osm::encode_pbf(&build_sample_ways()).unwrap()),
    ];
    let [xml, pbf] = files.map(|(name, bytes)| {
        let sandbox = Sandbox::new();
        sandbox.write(name, bytes);
        assert_eq!(
            sandbox.run_json(&["ingest", name])["units"][0]["edition"],
            "2024-04-01T00:00:00Z"
        );
        sandbox.export_buildings_without_ids()
    });
    assert!(xml == pbf && xml.len() == 2);
    let get_values = |feature: &Value| {
        json!(
            ["name", "address", "height_m", "floors_above", "built"]
                .map(|key| &feature["properties"][key])
        )
    };
    assert_eq!(get_values(&xml[0]), json!(["本堂", "港区台場一丁目9-1", 12.5, 3, 1997]));
    assert_eq!(get_values(&xml[1]), json!([null, null, null, null, null]));
}

#[test]
fn a_multipolygon_is_assembled_from_its_ways_and_an_incomplete_one_is_reported() {
    let untagged =
        [(1, build_rectangle(0.0, 0.0, 20.0, 20.0)), (2, build_rectangle(5.0, 5.0, 10.0, 10.0))]
            .map(|(id, outline)| Way { id, outline, tags: vec![] });
    // Ways 8 and 9 are the halves of way 1, drawn in opposite directions.
    let mut extra_xml = r#"<way id="8"><nd ref="100"/><nd ref="101"/><nd ref="102"/></way>
        <way id="9"><nd ref="100"/><nd ref="103"/><nd ref="102"/></way>"#
        .to_owned();
    for (id, half) in [(5, 9), (6, 77)] {
        write!(extra_xml, r#"<relation id="{id}"><member type="way" ref="2" role="inner"/><member type="way" ref="8" role="outer"/>
            <member type="way" ref="{half}" role="outer"/><tag k="type" v="multipolygon"/><tag k="building" v="school"/></relation>"#).unwrap();
    }
    let sandbox = Sandbox::new();
    sandbox.write("a.osm", osm::encode_xml(&untagged, &extra_xml).unwrap());
    assert!(
        sandbox
            .run_ok(&["ingest", "a.osm"])
            .contains("lacks some of their nodes or ways: 1 (osm:relation/6)")
    );
    let [school] = &sandbox.export_buildings()[..] else { panic!() };
    assert_eq!(
        (compute_area_m2(school), &school["properties"]["records"]),
        (300, &json!(["osm:relation/5"]))
    );
}

#[test]
fn ways_with_negative_ids_do_not_replace_those_of_another_file() {
    let sandbox = Sandbox::new();
    for (name, x) in [("a.osm", 0.0), ("b.osm", 500.0)] {
        sandbox.write(
            name,
            osm::encode_xml(&[build_way(-1, build_rectangle(x, 0.0, 9.0, 9.0), &[])], "").unwrap(),
        );
    }
    assert_eq!(sandbox.run_json(&["ingest", "a.osm", "b.osm"])["buildings"]["total"], 2);
}

#[test]
fn an_incomplete_file_fails_without_publishing_any_building() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "reply.osm",
        osm::encode_xml(&build_sample_ways(), "<remark>runtime error: Query timed out</remark>")
            .unwrap(),
    );
    sandbox.assert_failure(&["ingest", "reply.osm"], &["reply.osm", "timed out"]);
    let pbf = osm::encode_pbf(&build_sample_ways()).unwrap();
    let last_block = pbf.windows(7).rposition(|bytes| bytes == b"OSMData").unwrap() - 6;
    for length in [last_block + 2, last_block + 9, pbf.len() - 1] {
        sandbox.write("cut.osm.pbf", &pbf[..length]);
        sandbox.assert_failure(&["ingest", "cut.osm.pbf"], &["cut.osm.pbf, block 3", "truncated"]);
    }
    assert_matches!(sandbox.export_buildings()[..], []);
}
