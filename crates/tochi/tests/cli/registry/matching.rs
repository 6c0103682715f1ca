//! Matching outlines from different sources to one building, and manual review decisions.

use std::collections::{BTreeMap, BTreeSet};

use geo::{Area, BooleanOps, BoundingRect, MapCoords};
use rstar::RTree;
use rstar::primitives::{GeomWithData, Rectangle};
use serde_json::{Value, json};
use tochi_geo::{Point, Shape};
use tochi_sample::citygml::{self, Building};
use tochi_sample::survey::{self, Score};
use tochi_sample::{osm, pack};

use crate::real_data::files::get_tatebayashi_paths;
use crate::support::engine::on_both_engines;
use crate::support::harness::{
    Sandbox, build_house, build_rectangle, build_shop_node, build_way, parse_polygons,
};

const FIRST_RECORD: &str = "plateau:11999-bldg-1";
const SECOND_RECORD: &str = "plateau:11999-bldg-2";

fn build_sized_house(number: u32, x: f64, y: f64, width: f64, depth: f64) -> Building {
    Building { footprint: build_rectangle(x, y, width, depth), ..build_house(number, 0.0, 0.0) }
}

fn list_member_records(sandbox: &Sandbox) -> Vec<Value> {
    sandbox
        .export_buildings()
        .iter()
        .map(|feature| feature["properties"]["records"].clone())
        .collect()
}

fn get_role(sandbox: &Sandbox, record: &str) -> Value {
    let page = sandbox.show_building(record);
    let mut record_refs =
        ["records", "related"].into_iter().flat_map(|list| page[list].as_array().unwrap());
    record_refs.find(|record_ref| record_ref["record"] == record).unwrap()["role"].clone()
}

#[test]
fn outlines_offset_by_most_of_a_house_width_match_across_a_mesh_border() {
    let sandbox = Sandbox::new();
    let mut houses = Vec::new();
    let mut ways = Vec::new();
    let mut x = -60.0;
    for number in 1..=24 {
        let width = 3.6 + f64::from(number % 3) * 0.5;
        let depth = 8.0 + f64::from(number * 7 % 5) * 1.5;
        houses.push(build_sized_house(number, x, 20.0, width, depth));
        ways.push(build_way(number.into(), build_rectangle(x + 2.8, 21.0, width, depth), &[]));
        x += width;
    }
    sandbox.ingest_plateau("2020", &houses);
    sandbox.ingest_osm(&ways);
    let expected = (1..=24).map(|number| {
        json!([format!("plateau:11999-bldg-{number}"), format!("osm:way/{number}")]).to_string()
    });
    assert_eq!(
        list_member_records(&sandbox).iter().map(Value::to_string).collect::<BTreeSet<_>>(),
        expected.collect()
    );
    assert!(
        sandbox
            .run_ok(&["show", FIRST_RECORD])
            .contains("the outlines match (intersection over union 0.9")
    );
}

#[test]
fn a_shared_name_matches_only_overlapping_outlines() {
    let sandbox = Sandbox::new();
    let build_hall =
        |number, x| Building { name: Some("本堂".into()), ..build_house(number, x, 0.0) };
    sandbox.ingest_plateau(
        "2020",
        &[
            build_hall(1, 0.0),
            build_hall(2, 200.0),
            build_hall(3, 210.0),
            build_house(4, 400.0, 0.0),
        ],
    );
    let build_named_way =
        |id, x, width| build_way(id, build_rectangle(x, 0.0, width, 10.0), &[("name", "本 堂")]);
    sandbox.ingest_osm(&[
        build_named_way(1, 0.0, 28.0),
        build_named_way(2, 200.0, 20.0),
        build_named_way(3, 221.0, 10.0),
        build_named_way(4, 400.0, 28.0),
    ]);
    assert_eq!(
        [1, 2, 3, 4].map(|id| get_role(&sandbox, &format!("osm:way/{id}"))),
        ["same_name", "related", "anchor", "related"]
    );
    assert_eq!(sandbox.export_buildings().len(), 5);
}

#[test]
fn wings_of_one_hall_are_related_and_a_house_in_a_courtyard_is_separate() {
    let sandbox = Sandbox::new();
    let mut courtyard_ring = build_rectangle(100.0, 0.0, 30.0, 30.0);
    courtyard_ring.splice(
        3..3,
        [
            [116.0, 30.0],
            [116.0, 22.0],
            [122.0, 22.0],
            [122.0, 8.0],
            [108.0, 8.0],
            [108.0, 22.0],
            [114.0, 22.0],
            [114.0, 30.0],
        ]
        .map(|[x, y]| build_rectangle(x, y, 0.0, 0.0)[0]),
    );
    sandbox.ingest_plateau(
        "2020",
        &[
            build_sized_house(1, 0.0, 0.0, 45.0, 20.0),
            Building { footprint: courtyard_ring, ..build_house(2, 0.0, 0.0) },
        ],
    );
    let build_wing = |id: i64| {
        build_way(
            id,
            build_rectangle((id - 1) as f64 * 15.0, 0.0, 15.0, 20.0),
            &[("name", &format!("第{id}ホール"))],
        )
    };
    sandbox.write(
        "map.osm",
        osm::encode_xml(
            &[
                build_wing(1),
                build_wing(2),
                build_wing(3),
                build_way(4, build_rectangle(110.0, 10.0, 10.0, 10.0), &[]),
            ],
            &build_shop_node(1, 20.0, 5.0, "山田パン"),
        )
        .unwrap(),
    );
    sandbox.run_ok(&["ingest", "map.osm"]);
    assert_eq!(
        list_member_records(&sandbox),
        [json!(["osm:way/4"]), json!([FIRST_RECORD]), json!([SECOND_RECORD])]
    );
    assert_eq!(sandbox.show_building(FIRST_RECORD)["related"].as_array().unwrap().len(), 3);
    for text in ["第２ホール", "山田ぱん"] {
        assert_eq!(
            sandbox.run_json(&["search", text])["results"][0]["id"],
            sandbox.get_asset_id(FIRST_RECORD),
            "{text}"
        );
    }
}

#[test]
fn a_building_surveyed_by_two_wards_is_merged_and_its_neighbours_are_not() {
    let sandbox = Sandbox::new();
    let build_in_other_ward =
        |number, x| Building { id: format!("11998-bldg-{number}"), ..build_house(0, x, 0.0) };
    sandbox.ingest_plateau(
        "2020",
        &[
            build_house(1, -5.0, 0.0),
            build_house(2, 50.0, 0.0),
            build_house(3, 100.0, 0.0),
            build_house(4, 100.5, 0.0),
        ],
    );
    sandbox.write(
        "next.gml",
        citygml::build_document([build_in_other_ward(1, -4.8), build_in_other_ward(2, 60.0)]),
    );
    sandbox.run_ok(&["ingest", "next.gml"]);
    assert_eq!(
        (sandbox.get_asset_id("plateau:11998-bldg-1"), sandbox.export_buildings().len()),
        (sandbox.get_asset_id(FIRST_RECORD), 5)
    );
    let case = &sandbox.run_json(&["review", "list"])["cases"][0];
    assert_eq!(
        json!([case["kind"], case["records"]]),
        json!(["duplicate", ["plateau:11999-bldg-3", "plateau:11999-bldg-4"]])
    );
}

#[test]
fn a_decision_applies_to_two_outlines_and_to_a_duplicate_survey() {
    let sandbox = Sandbox::new();
    let build_in_other_ward =
        |number, x| Building { id: format!("11998-bldg-{number}"), ..build_house(0, x, 0.0) };
    let houses = [
        build_house(1, 0.0, 0.0),
        build_in_other_ward(1, 0.2),
        build_house(2, 100.0, 0.0),
        build_house(3, 130.0, 0.0),
        build_in_other_ward(4, 300.0),
        build_house(4, 299.4, 0.0),
        build_house(5, 300.8, 0.0),
    ];
    sandbox.ingest_plateau("2020", &houses);
    let outlines = [(1, 0.0, 10.0), (2, 100.0, 10.0), (3, 111.0, 15.0), (4, 130.0, 10.0)];
    sandbox.ingest_osm(
        &outlines.map(|(id, x, width)| build_way(id, build_rectangle(x, 0.0, width, 10.0), &[])),
    );
    assert_ne!(
        sandbox.get_asset_id("plateau:11999-bldg-4"),
        sandbox.get_asset_id("plateau:11999-bldg-5")
    );
    let review_args =
        |verdict, first, second| ["review", verdict, first, second, "--by", "Z", "--why", "seen"];
    for second_survey in [FIRST_RECORD, "plateau:11998-bldg-1"] {
        sandbox.run_ok(&review_args("same", second_survey, "osm:way/1"));
        sandbox.run_ok(&review_args("different", second_survey, "osm:way/1"));
        assert_ne!(sandbox.get_asset_id("osm:way/1"), sandbox.get_asset_id(second_survey));
    }
    assert!(
        sandbox.run_ok(&review_args("same", "osm:way/2", "osm:way/3")).contains("now leads to")
    );
    assert_eq!(sandbox.get_asset_id("osm:way/3"), sandbox.get_asset_id(SECOND_RECORD));
    sandbox.assert_failure(&review_args("same", "osm:way/2", "osm:way/4"), &["name those two"]);
}

#[test]
fn an_osm_copy_of_a_plateau_value_is_not_counted_as_agreement() {
    let sandbox = Sandbox::new();
    let build_with_height =
        |number, x| Building { height_m: Some(9.0), ..build_house(number, x, 0.0) };
    sandbox.ingest_plateau("2020", &[build_with_height(1, 0.0), build_with_height(2, 50.0)]);
    sandbox.ingest_osm(&[
        build_way(
            1,
            build_rectangle(0.0, 0.0, 10.0, 10.0),
            &[("height", "9"), ("ref:MLIT_PLATEAU", "11999-bldg-1")],
        ),
        build_way(2, build_rectangle(50.0, 0.0, 10.0, 10.0), &[("height", "9")]),
    ]);
    let count_claims = |record| {
        ["agrees", "copies"].map(|list| {
            sandbox.show_building(record)["fields"]["height_m"][list].as_array().unwrap().len()
        })
    };
    assert_eq!([count_claims(FIRST_RECORD), count_claims(SECOND_RECORD)], [[0, 1], [1, 0]]);
    assert!(sandbox.run_ok(&["show", FIRST_RECORD]).contains("confirms nothing"));
}

fn a_decision_merges_or_splits_and_persists_across_editions(sandbox: &Sandbox) {
    let build_town = |first_number| {
        [
            build_house(first_number, -5.0, 20.0),
            build_house(first_number + 1, 5.0, 20.0),
            build_sized_house(first_number + 2, 300.0, 20.0, 40.0, 40.0),
            build_house(first_number + 3, 600.0, 20.0),
        ]
    };
    sandbox.ingest_dataset(2020, &build_town(1));
    let ways = [
        build_way(3, build_rectangle(300.0, 20.0, 18.0, 40.0), &[]),
        build_way(4, build_rectangle(600.0, 20.0, 10.0, 19.0), &[]),
    ];
    sandbox.ingest_osm(&ways);
    let list_cases = || -> Vec<_> {
        sandbox.run_json(&["review", "list"])["cases"]
            .as_array()
            .unwrap()
            .iter()
            .map(|case| json!([case["kind"], case["records"][1]]))
            .collect()
    };
    assert_eq!(
        list_cases(),
        [json!(["near_match", "osm:way/3"]), json!(["weak_match", "osm:way/4"])]
    );

    let decide = |verdict, one: &str, other: &str| {
        sandbox.run_json(&[
            "review",
            verdict,
            one,
            other,
            "--by",
            "Surveyor Z",
            "--why",
            "seen on site",
        ])["ids"]
            .clone()
    };
    let first = sandbox.get_asset_id(FIRST_RECORD);
    let second = sandbox.get_asset_id(SECOND_RECORD);
    let merged = decide("same", &first, &second);
    assert!(
        merged[0] == merged[1] && sandbox.get_asset_id(&first) == sandbox.get_asset_id(&second)
    );
    decide("same", "osm:way/3", "plateau:11999-bldg-3");
    let split = decide("different", "osm:way/4", "plateau:11999-bldg-4");
    assert!(split[0] != split[1] && list_cases().is_empty());
    let page = sandbox.run_ok(&["show", "osm:way/3", "--json"]);
    assert!(
        page.contains("decided") && !page.contains("Surveyor Z") && !page.contains("seen on site")
    );

    // Every PLATEAU record gets a new number.
    sandbox.ingest_dataset(2024, &build_town(11));
    let format_record = |number| format!("plateau:11999-bldg-{number}");
    let get_ids = || [11, 12, 13, 14].map(|number| sandbox.get_asset_id(&format_record(number)));
    assert_eq!(
        json!([
            get_ids()[0],
            get_ids()[1],
            get_ids()[3],
            get_role(sandbox, "osm:way/3"),
            sandbox.get_asset_id("osm:way/4")
        ]),
        json!([merged[0], merged[0], split[1], "decided", split[0]])
    );

    // The newer decision overrides the older one.
    let undone = decide("different", &format_record(11), &format_record(12));
    assert!(undone[0] != undone[1] && undone.as_array().unwrap().contains(&merged[0]));
    let latest = &sandbox.run_json(&["review", "list", "--decided"])["decisions"][0];
    assert_eq!(
        json!([latest["same"], latest["by"], latest["why"], latest["at"].is_string()]),
        json!([false, "Surveyor Z", "seen on site", true])
    );
    sandbox.assert_failure(
        &["review", "same", &format_record(11), &format_record(14), "--by", "Z", "--why", "slip"],
        &["over 50 m apart"],
    );
    sandbox.run_ok(&["audit"]);
}

/// Converts `file`, and returns its features with their shapes in approximate metres.
fn convert_with_shapes(sandbox: &Sandbox, file: &str) -> Vec<(Value, geo::MultiPolygon)> {
    sandbox
        .run_ok(&["convert", file, "-o", "-"])
        .lines()
        .map(|line| with_shape(serde_json::from_str(line).unwrap()))
        .collect()
}

fn with_shape(feature: Value) -> (Value, geo::MultiPolygon) {
    let metres = parse_polygons(&feature["geometry"])
        .map_coords(|coord| ((coord.x - 139.5) * 9e4, (coord.y - 36.2) * 11e4).into());
    (feature, metres)
}

/// Returns `(first index, second index, IoU, intersection over the smaller area)` for each pair of
/// features whose bounding boxes intersect.
fn find_overlaps(
    first: &[(Value, geo::MultiPolygon)],
    second: &[(Value, geo::MultiPolygon)],
) -> Vec<(usize, usize, f64, f64)> {
    let bounds = |shape: &geo::MultiPolygon| {
        shape
            .bounding_rect()
            .map(|rect| Rectangle::<[f64; 2]>::from_corners(rect.min().into(), rect.max().into()))
            .unwrap()
    };
    let tree = RTree::bulk_load(
        first
            .iter()
            .enumerate()
            .map(|(index, (_, shape))| GeomWithData::new(bounds(shape), index))
            .collect(),
    );
    let pairs = second.iter().enumerate().flat_map(|(b, (_, shape))| {
        tree.locate_in_envelope_intersecting(rstar::RTreeObject::envelope(&bounds(shape)))
            .map(move |hit| (hit.data, b))
    });
    let measure = |(a, b): (usize, usize)| {
        let intersection = first[a].1.intersection(&second[b].1).unsigned_area();
        let [first_area, second_area] = [&first[a].1, &second[b].1].map(Area::unsigned_area);
        (
            a,
            b,
            intersection / (first_area + second_area - intersection),
            intersection / first_area.min(second_area),
        )
    };
    pairs.filter(|(a, b)| !std::ptr::eq(first, second) || a < b).map(measure).collect()
}

#[test]
#[ignore = "needs ../shared/data"]
fn few_buildings_of_tatebayashi_overlap() {
    let sandbox = Sandbox::new();
    let [plateau, osm_path, _] = get_tatebayashi_paths();
    sandbox.run_ok(&["ingest", &plateau, &osm_path]);
    let buildings: Vec<_> = sandbox.export_buildings().into_iter().map(with_shape).collect();
    let overlap_count =
        find_overlaps(&buildings, &buildings).iter().filter(|pair| pair.3 > 0.3).count();

    let mut asset_ids = BTreeMap::new();
    let mut related = BTreeSet::new();
    for (feature, _) in &buildings {
        let list = |name: &str| {
            feature["properties"][name].as_array().unwrap().iter().map(|key| key.as_str().unwrap())
        };
        assert!(list("records").filter(|key| key.starts_with("plateau:")).count() <= 1);
        asset_ids.extend(list("records").map(|key| (key, &feature["properties"]["id"])));
        related.extend(list("related"));
    }
    let surveyed = convert_with_shapes(&sandbox, &plateau);
    let mapped = convert_with_shapes(&sandbox, &osm_path);
    let get_record_key =
        |(feature, _): &(Value, _)| feature["properties"]["record"].as_str().unwrap().to_owned();
    assert!(mapped.iter().all(|outline| asset_ids.contains_key(&*get_record_key(outline))
        != related.contains(&*get_record_key(outline))));
    let mut similar_pairs = find_overlaps(&surveyed, &mapped);
    similar_pairs.retain(|pair| pair.2 > 0.5);
    let unique: Vec<_> = similar_pairs
        .iter()
        .filter(|pair| {
            similar_pairs.iter().filter(|other| other.0 == pair.0 || other.1 == pair.1).count() == 1
        })
        .collect();
    let matched_count = unique
        .iter()
        .filter(|pair| {
            asset_ids.get(&*get_record_key(&surveyed[pair.0]))
                == asset_ids.get(&*get_record_key(&mapped[pair.1]))
        })
        .count();
    let member_count = asset_ids.len() - buildings.len();
    println!(
        "{overlap_count} on top, {matched_count} of {} unique pairs joined, {member_count} outlines members and {} only related",
        unique.len(),
        related.len()
    );
    assert!(overlap_count <= 50 && matched_count * 100 >= unique.len() * 99);
}

#[test]
#[ignore = "needs ../shared/data"]
fn a_redrawn_survey_of_tatebayashi_is_matched_with_high_precision_and_recall() {
    let sandbox = Sandbox::new();
    let [plateau, ..] = get_tatebayashi_paths();
    let surveyed = convert_with_shapes(&sandbox, &plateau);
    let to_shape = |(feature, _): &(Value, _)| {
        let polygons = parse_polygons(&feature["geometry"]);
        let rings = polygons
            .iter()
            .flat_map(|polygon| [polygon.exterior()].into_iter().chain(polygon.interiors()));
        Shape::from_rings(
            rings
                .map(|ring| {
                    ring.coords()
                        .map(|coord| Point::from_degrees(coord.x, coord.y).unwrap())
                        .collect()
                })
                .collect(),
        )
        .unwrap()
    };
    let mut redrawn = survey::redraw(&surveyed.iter().map(to_shape).collect::<Vec<_>>(), 5);
    redrawn.retain(|outline| outline.shape.polygons()[0][0].len() < 100);
    let to_ring = |shape: &Shape| {
        shape.polygons()[0][0].iter().map(|vertex| [vertex.lon(), vertex.lat()]).collect()
    };
    let ways: Vec<_> = redrawn
        .iter()
        .zip(1..)
        .map(|(outline, id)| build_way(id, to_ring(&outline.shape), &[]))
        .collect();
    let file: pack::File = ("redrawn.osm.pbf".into(), osm::encode_pbf(&ways).unwrap());
    sandbox.write_all([file]);
    sandbox.run_ok(&["ingest", &plateau, "redrawn.osm.pbf"]);

    let indices: BTreeMap<_, _> = surveyed
        .iter()
        .zip(0..)
        .map(|((feature, _), index)| (feature["properties"]["record"].as_str().unwrap(), index))
        .collect();
    let pairs = list_member_records(&sandbox).into_iter().filter_map(|records| {
        let outline = records[1].as_str()?.strip_prefix("osm:way/")?.parse::<usize>().unwrap();
        Some((indices[records[0].as_str()?], outline - 1))
    });
    let score = Score::from_pairs(&pairs.collect::<Vec<_>>(), &redrawn);
    println!("{score:?}");
    assert!(score.precision >= 0.995 && score.recall >= 0.98);
}

on_both_engines! {
    a_decision_merges_or_splits_and_persists_across_editions,
}
