//! Parsing PLATEAU CityGML.

use std::assert_matches;

use serde_json::{Value, json};
use tochi_sample::citygml::{self, Building};
use tochi_sample::pack;

use crate::support::harness::{Sandbox, build_house, build_rectangle, compute_area_m2};

/// Builds the GML of a horizontal square of `side` metres at the elevation `height`, `east_m` metres east of
/// the origin of [`build_rectangle`].
fn build_square_face(east_m: f64, side: f64, height: f64) -> String {
    let ring = build_rectangle(east_m, 0.0, side, side);
    let positions: Vec<_> =
        ring.iter().chain(&ring[..1]).map(|[lon, lat]| format!("{lat} {lon} {height}")).collect();
    format!(
        "<gml:Polygon><gml:exterior><gml:LinearRing><gml:posList>{}</gml:posList></gml:LinearRing></gml:exterior></gml:Polygon>",
        positions.join(" ")
    )
}

fn build_id_attribute(number: u32) -> String {
    format!(
        "<uro:buildingIDAttribute><uro:buildingID>11999-bldg-{number}</uro:buildingID></uro:buildingIDAttribute>"
    )
}

/// Ingests one `bldg:Building` element for each of `bodies`, which is its inner XML. Returns the
/// report's notes and the exported features.
fn ingest_bodies(bodies: &[String]) -> (String, Vec<Value>) {
    let sandbox = Sandbox::new();
    let members = bodies.iter().map(|body| {
        format!(
            "<core:cityObjectMember><bldg:Building>{body}</bldg:Building></core:cityObjectMember>\n"
        )
    });
    sandbox.write("city.gml", citygml::build_document(members));
    (
        sandbox.run_json(&["ingest", "city.gml"])["units"][0]["notes"].to_string(),
        sandbox.export_buildings(),
    )
}

#[test]
fn stated_values_are_published_and_sentinel_values_are_not() {
    let sandbox = Sandbox::new();
    let known = Building {
        name: Some("A & B".into()),
        usage: Some(412),
        structure: Some(603),
        height_m: Some(12.5),
        floors: Some(4),
        built: Some(1998),
        ..build_house(1, 0.0, 0.0)
    };
    // House 2 has no attributes, so its GML has PLATEAU's sentinels for unknown, such as 9999 floors.
    sandbox.ingest_plateau("2020", &[known, build_house(2, 20.0, 0.0)]);
    let [known, unknown] = &sandbox.export_buildings()[..] else { panic!() };
    let expected = json!({ "name": "A & B", "use": "apartments", "structure": "reinforced_concrete",
        "height_m": 12.5, "floors_above": 4, "built": 1998 });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(
            (&known["properties"][key], &unknown["properties"][key]),
            (value, &Value::Null),
            "{key}"
        );
    }
    // The estimate is the 100 m² footprint times 4 floors.
    assert!((known["properties"]["floor_area_m2"].as_f64().unwrap() - 400.0).abs() < 1.0);
    assert_eq!(known["properties"]["estimated"], json!(["floor_area_m2"]));
    assert_eq!(unknown["properties"]["floor_area_m2"], Value::Null);
}

#[test]
fn the_footprint_uses_any_available_geometry_and_the_height_is_never_derived() {
    let (notes, features) = ingest_bodies(&[
        format!(
            "{}<bldg:lod0RoofEdge>{}</bldg:lod0RoofEdge>",
            build_id_attribute(1),
            build_square_face(0.0, 4.0, 0.0)
        ),
        format!(
            "{}<bldg:measuredHeight>6.8</bldg:measuredHeight><bldg:lod0FootPrint/><bldg:lod1Solid>{}{}</bldg:lod1Solid>",
            build_id_attribute(2),
            build_square_face(20.0, 7.0, 21.3),
            build_square_face(20.0, 5.0, 15.6)
        ),
        format!(
            "{}<bldg:boundedBy><bldg:GroundSurface>{}</bldg:GroundSurface></bldg:boundedBy>",
            build_id_attribute(3),
            build_square_face(40.0, 6.0, 9.0)
        ),
        format!(
            "{}<bldg:lod0FootPrint><gml:MultiSurface/></bldg:lod0FootPrint>",
            build_id_attribute(4)
        ),
    ]);
    // The roof edge, the solid's lowest face, and the ground surface.
    assert_eq!(features.iter().map(compute_area_m2).collect::<Vec<_>>(), [16, 25, 36]);
    assert_eq!(features[1]["properties"]["height_m"], 6.8);
    assert!(
        notes.contains("no outline that encloses any ground: 1 (plateau:11999-bldg-4)"),
        "{notes}"
    );
}

#[test]
fn parts_make_one_building_with_the_lowest_id_and_the_greatest_height() {
    let build_part = |number, x, height| {
        format!(
            "<bldg:consistsOfBuildingPart><bldg:BuildingPart><gml:name>駅{number}</gml:name>{}<bldg:measuredHeight>{height}\
            </bldg:measuredHeight><bldg:lod0FootPrint>{}</bldg:lod0FootPrint></bldg:BuildingPart></bldg:consistsOfBuildingPart>",
            build_id_attribute(number),
            build_square_face(x, 5.0, 0.0)
        )
    };
    let (_, features) = ingest_bodies(&[build_part(10, 0.0, 16.8) + &build_part(9, 5.0, 4.9)]);
    let [station] = &features[..] else { panic!("{features:?}") };
    let properties = &station["properties"];
    assert_eq!(
        json!([properties["records"], properties["name"], properties["height_m"]]),
        json!([["plateau:11999-bldg-9"], "駅9", 16.8])
    );
    assert_eq!((compute_area_m2(station), &properties["municipality_code"]), (50, &json!("11999")));
}

#[test]
fn two_buildings_with_one_id_are_both_kept() {
    let build_footprint =
        |x| format!("<bldg:lod0FootPrint>{}</bldg:lod0FootPrint>", build_square_face(x, 5.0, 0.0));
    // The second element is an exact duplicate of the first. The third is a different building.
    let (notes, features) = ingest_bodies(&[
        build_id_attribute(1) + &build_footprint(0.0),
        build_id_attribute(1) + &build_footprint(0.0),
        build_id_attribute(1) + &build_footprint(9.0),
    ]);
    let records: Vec<_> =
        features.iter().map(|feature| &feature["properties"]["records"][0]).collect();
    assert_eq!(records, ["plateau:11999-bldg-1", "plateau:11999-bldg-1~2"]);
    assert!(notes.contains("exact repeat"), "{notes}");
}

#[test]
fn every_packaging_of_a_dataset_gives_the_same_buildings() {
    let text = citygml::build_document([
        Building { name: Some("本堂".into()), ..build_house(1, 0.0, 0.0) },
        build_house(2, 20.0, 0.0),
    ]);
    let build_archive = |name: &str, bytes: &[u8]| {
        pack::build_zip([
            (name.into(), bytes.into()),
            ("__MACOSX/udx/bldg/._a.gml".into(), vec![0]),
        ])
        .unwrap()
    };
    let with_bom_and_crlf = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let other_prefixes = text.replace("bldg:", "b:").replace("xmlns:bldg", "xmlns:b");
    let results = [
        ("plain.gml", text.clone().into_bytes()),
        ("建物 データ/UPPER.GML", with_bom_and_crlf.into_bytes()),
        ("renamed.xml", other_prefixes.into_bytes()),
        ("flat.zip", build_archive("udx/bldg/a.gml", text.as_bytes())),
        // The second byte of 表 in cp932 is a backslash.
        ("backslash.ZIP", build_archive("表\\udx\\bldg\\a.gml", text.as_bytes())),
        (
            "nested.zip",
            build_archive("inner.zip", &build_archive("root/udx/bldg/a.gml", text.as_bytes())),
        ),
    ]
    .map(|(name, bytes)| {
        let sandbox = Sandbox::new();
        sandbox.write(name, bytes);
        // Passing the file twice must not duplicate its buildings.
        sandbox.run_ok(&["ingest", name, name]);
        sandbox.export_buildings_without_ids()
    });
    assert!(results[0].len() == 2 && results.iter().all(|result| *result == results[0]));
}

#[test]
fn an_invalid_file_is_rejected_with_its_name_line_and_cause() {
    let text = citygml::build_document([build_house(1, 0.0, 0.0)]);
    let format_line_of = |word: &str| {
        format!("line {}:", 1 + text.lines().position(|line| line.contains(word)).unwrap())
    };
    let entity = "<!DOCTYPE x [<!ENTITY e SYSTEM \"file:secret.txt\">]><core:CityModel";
    for (invalid_text, expected_line, cause) in [
        (text.replace("citygml/2.0", "citygml/4.0"), format_line_of("CityModel"), "CityGML 4.0"),
        // EPSG:6697 is latitude and longitude, and EPSG:6677 is a projected system.
        (text.replace("0/6697", "0/6677"), format_line_of("Envelope"), "6677"),
        // `36 139.5` is the latitude and longitude of the house's first vertex.
        (
            text.replace("36 139.5 ", "139.5 36 "),
            format_line_of("posList"),
            "139.5 36 is not a latitude and longitude",
        ),
        (text.replace("36 139.5 ", "36 NaN "), format_line_of("posList"), "NaN"),
        (
            text.replace("</core:CityModel>\n", ""),
            format!("line {}:", text.lines().count()),
            "truncated",
        ),
        // A reference to an external entity replaces the usage code, which is 461 (unknown).
        (
            text.replace("<core:CityModel", entity).replace(">461<", ">&e;<"),
            format_line_of("usage"),
            "&e;",
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("a_bldg_1.gml", invalid_text);
        sandbox
            .assert_failure(&["ingest", "a_bldg_1.gml"], &["a_bldg_1.gml", &expected_line, cause]);
        assert_matches!(sandbox.export_buildings()[..], []);
    }
}
