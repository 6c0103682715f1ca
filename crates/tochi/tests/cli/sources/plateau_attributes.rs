//! Parsing PLATEAU's hazards, zoning and survey details, with and without the dataset's code lists.

use serde_json::{Value, json};
use tochi_sample::citygml::{self, Attributes, Building, Flood, FloodKind, RIVER_NAMES};
use tochi_sample::pack;

use crate::support::harness::{Sandbox, build_house};
use crate::support::mirror::{DATASET, Mirror};

const MESH_FILE: &str = "city/udx/bldg/54390400_bldg_6697_op.gml";
const RIVER_LIST: &str = "codelists/RiverFloodingRiskAttribute_description.xml";

fn build_house_with(number: u32, attributes: Attributes) -> Building {
    Building { attributes, ..build_house(number, 200.0 + 20.0 * f64::from(number), 200.0) }
}

fn build_flooded_house(number: u32, floods: Vec<Flood>) -> Building {
    build_house_with(number, Attributes { floods, ..Attributes::default() })
}

/// Returns the member of the house `number`, with `children` as the first children of its building.
fn build_member(number: u32, children: &str) -> String {
    let member = build_house_with(number, Attributes::default()).to_string();
    member.replacen("<bldg:usage", &format!("{children}<bldg:usage"), 1)
}

fn format_code(element: &str, list: &str, code: &str) -> String {
    format!(r#"<uro:{element} codeSpace="../../codelists/{list}.xml">{code}</uro:{element}>"#)
}

fn wrap_risk(element: &str, children: &str) -> String {
    format!(
        "<uro:bldgDisasterRiskAttribute><uro:{element}>{children}</uro:{element}></uro:bldgDisasterRiskAttribute>"
    )
}

fn wrap_details(children: &str) -> String {
    format!("<uro:buildingDetailAttribute>{children}</uro:buildingDetailAttribute>")
}

/// Ingests a dataset of `members` with the named `code_lists`, and returns the notes of its report.
fn ingest_members(
    sandbox: &Sandbox,
    members: &[String],
    code_lists: &[(&str, &[(&str, &str)])],
) -> String {
    sandbox.write(MESH_FILE, citygml::build_document(members));
    for (name, codes) in code_lists {
        sandbox.write(&format!("city/codelists/{name}.xml"), citygml::build_code_list(codes));
    }
    sandbox.run_json(&["ingest", "city"])["units"][0]["notes"].to_string().replace("\\\"", "'")
}

/// Returns the space-separated `columns` of each building, in order of record key.
fn export_columns(sandbox: &Sandbox, columns: &str) -> Value {
    let get_row = |feature: &Value| -> Value {
        columns.split(' ').map(|name| feature["properties"][name].clone()).collect()
    };
    sandbox.export_buildings().iter().map(get_row).collect()
}

fn assert_contains_all(notes: &str, expected_texts: &[&str]) {
    for text in expected_texts {
        assert!(notes.contains(text), "{text}: {notes}");
    }
}

#[test]
fn typed_elements_and_generic_attribute_sets_give_the_same_values() {
    let build_flood = |kind, depth_m| Flood { kind, ..Flood::from_depth(depth_m) };
    let houses = [false, true].map(|is_generic| {
        let attributes = Attributes {
            floods: vec![
                Flood { duration_h: Some(48.5), ..Flood::from_depth(0.4) },
                Flood { name_code: 2, duration_h: Some(6.0), ..Flood::from_depth(3.25) },
                Flood { is_planned: true, rank: Some(2), ..Flood::default() },
                build_flood(FloodKind::Tsunami, 1.5),
                build_flood(FloodKind::StormSurge, 2.5),
                build_flood(FloodKind::Inland, 0.25),
                Flood { kind: FloodKind::Reservoir, rank: Some(3), ..Flood::default() },
            ],
            landslides: vec![[1, 2], [2, 1]],
            zones: vec![25, 10, 24, 9],
            area_division: Some(22),
            coverage_percent: Some(100.0),
            floor_area_percent: Some(1300.0),
            fireproof: Some(1002),
            real_estate_id: Some("0123456789012000b".into()),
            is_generic,
        };
        build_house_with(1 + u32::from(is_generic), attributes)
    });
    let sandbox = Sandbox::new();
    sandbox.write("city.zip", citygml::build_dataset(&houses).unwrap());
    sandbox.run_ok(&["ingest", "city.zip"]);
    let expected = json!({
        "flood_depth_min_m": 3.25, "flood_depth_max_m": 3.25, "flood_river": RIVER_NAMES[1],
        "flood_planned_depth_min_m": 0.5, "flood_planned_depth_max_m": 3.0, "flood_duration_min_h": 48.5,
        "tsunami_depth_min_m": 1.5, "storm_surge_depth_min_m": 2.5, "inland_flood_depth_min_m": 0.25,
        "landslide": "special_warning", "use_zone": "commercial", "other_zones": "近隣商業地域",
        "fire_zone": "fire", "area_division": "urbanization_promotion", "coverage_percent": 100.0,
        "floor_area_percent": 1300.0, "fireproof_class": "quasi_fireproof",
        "real_estate_id": "0123456789012-000B", "ground_elevation_m": 14.25,
    });
    let [typed, generic] = &sandbox.export_buildings()[..] else { panic!() };
    for (column, value) in expected.as_object().unwrap() {
        assert_eq!(
            [&typed["properties"][column], &generic["properties"][column]],
            [value; 2],
            "{column}"
        );
    }
    // Reservoirs have ranks of their own. A generic attribute set does not say which ranks it uses.
    assert_eq!(
        export_columns(&sandbox, "reservoir_flood_depth_min_m reservoir_flood_depth_max_m"),
        json!([[1.0, 2.0], [null, null]])
    );
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_rank_without_a_depth_gives_the_range_of_its_own_code_list() {
    let build_tsunami = |number, element, list, code| {
        build_member(number, &wrap_risk("TsunamiRiskAttribute", &format_code(element, list, code)))
    };
    let unknown_depth = r#"<uro:rank>6</uro:rank><uro:depth uom="m">-9999</uro:depth>"#;
    let members = [
        build_tsunami(1, "rank", "TsunamiRiskAttribute_rank", "2"),
        build_tsunami(2, "rankOrg", "TsunamiRiskAttribute_rankOrg", "2"),
        build_tsunami(3, "rankOrg", "Missing_rankOrg", "2"),
        build_member(4, &wrap_risk("BuildingTsunamiRiskAttribute", unknown_depth)),
    ];
    let sandbox = Sandbox::new();
    let ranks = [("2", "0.3ｍ以上1m未満")];
    let notes = ingest_members(&sandbox, &members, &[("TsunamiRiskAttribute_rankOrg", &ranks)]);
    assert_eq!(
        export_columns(&sandbox, "tsunami_depth_min_m tsunami_depth_max_m hazards"),
        json!([
            [0.5, 3.0, ["tsunami"]],
            [0.3, 1.0, ["tsunami"]],
            [null, null, ["tsunami"]],
            [20.0, null, ["tsunami"]]
        ])
    );
    assert_contains_all(&notes, &["no code list gives a range: 1 ('2' in plateau:11999-bldg-3)"]);
}

#[test]
fn the_maximum_depth_covers_every_entry_or_is_unknown() {
    let with_second_river = |number, rank| {
        let second = Flood { name_code: 2, rank, ..Flood::default() };
        build_flooded_house(number, vec![Flood::from_depth(3.25), second]).to_string()
    };
    let local_rank = format_code("rankOrg", "RiverFloodingRiskAttribute_rankOrg", "1");
    let both_ranks = format!("<uro:rank>3</uro:rank>{local_rank}<uro:scale>2</uro:scale>");
    let without_rainfall = "<uro:depth>2.5</uro:depth>";
    let members = [
        with_second_river(1, Some(3)),
        with_second_river(2, None),
        build_member(3, &wrap_risk("RiverFloodingRiskAttribute", &both_ranks)),
        build_member(4, &wrap_risk("RiverFloodingRiskAttribute", without_rainfall)),
    ];
    let sandbox = Sandbox::new();
    let ranks = [("1", "床上浸水")];
    ingest_members(&sandbox, &members, &[("RiverFloodingRiskAttribute_rankOrg", &ranks)]);
    assert_eq!(
        export_columns(&sandbox, "flood_depth_min_m flood_depth_max_m"),
        json!([[3.25, 5.0], [3.25, null], [3.0, 5.0], [2.5, null]])
    );
}

#[test]
fn unknown_codes_and_units_are_counted_and_do_not_hold_the_dataset() {
    let attributes = Attributes {
        floods: vec![Flood::from_depth(1.5)],
        landslides: vec![[7, 1]],
        zones: vec![77],
        area_division: Some(55),
        coverage_percent: Some(5.0),
        floor_area_percent: Some(30.0),
        fireproof: Some(1500),
        real_estate_id: Some("12-3".into()),
        is_generic: false,
    };
    let risks = wrap_risk("TsunamiRiskAttribute", r#"<uro:depth uom="ft">3</uro:depth>"#)
        + &wrap_risk("AvalancheRiskAttribute", "");
    let sandbox = Sandbox::new();
    sandbox.write(&format!("city/{RIVER_LIST}"), "<gml:Dictionary>");
    let members = [build_house_with(1, attributes).to_string(), build_member(2, &risks)];
    let notes = ingest_members(&sandbox, &members, &[]);
    assert_contains_all(
        &notes,
        &[
            "code lists of the dataset that cannot be parsed: 1",
            "names of 'River flood' left unknown",
            "classes of 'Landslide zones' left unknown",
            "'77' in plateau:11999-bldg-1",
            "'55' in",
            "'5' in",
            "'30' in",
            "'1500' in",
            "'12-3' in",
            "'3 ft' in",
            "AvalancheRiskAttribute in plateau:11999-bldg-2",
        ],
    );
    assert_eq!(
        export_columns(&sandbox, "flood_depth_min_m landslide"),
        json!([[1.5, "unknown"], [null, null]])
    );
    let unknown_columns = "flood_river use_zone area_division coverage_percent floor_area_percent \
        fireproof_class real_estate_id tsunami_depth_min_m";
    assert_eq!(export_columns(&sandbox, unknown_columns), json!(vec![vec![Value::Null; 8]; 2]));
}

#[test]
fn a_generic_attribute_set_is_classified_by_its_name_or_counted() {
    let names =
        ["神田川流域浸水予想区域", "内水浸水想定区域（荒川水系）", "浸水実績", "津波災害警戒区域"];
    let build_with_set = |(name, number): (&str, u32)| {
        let depth = r#"<gen:measureAttribute name="浸水深"><gen:value>1.5</gen:value></gen:measureAttribute>"#;
        let set =
            format!(r#"<gen:genericAttributeSet name="{name}">{depth}</gen:genericAttributeSet>"#);
        build_member(number, &set)
    };
    let members: Vec<_> = names.into_iter().zip(1..).map(build_with_set).collect();
    let sandbox = Sandbox::new();
    let notes = ingest_members(&sandbox, &members, &[]);
    assert_eq!(
        export_columns(&sandbox, "flood_depth_min_m inland_flood_depth_min_m tsunami_depth_min_m"),
        json!([[1.5, null, null], [null, 1.5, null], [null, null, null], [null, null, null]])
    );
    assert_contains_all(&notes, &["浸水実績 in plateau:11999-bldg-3", "津波災害警戒区域 in"]);
}

#[test]
fn a_key_value_pair_means_what_the_dataset_says_its_key_means() {
    let format_pair = |key: &str, code| {
        format!(
            "<uro:extendedAttribute><uro:KeyValuePair>{}{}</uro:KeyValuePair></uro:extendedAttribute>",
            format_code("key", "extendedAttribute_key", key),
            format_code("codeValue", &format!("extendedAttribute_key{key}"), code)
        )
    };
    let zone =
        wrap_details(&format_code("districtsAndZonesType", "Common_districtsAndZonesType", "28"));
    let members = [
        build_member(
            1,
            &[format_pair("5", "1"), format_pair("3", "1"), format_pair("104", "10")].concat(),
        ),
        build_member(2, &[format_pair("106", "10"), zone].concat()),
    ];
    let sandbox = Sandbox::new();
    let code_lists: [(&str, &[(&str, &str)]); 6] = [
        ("extendedAttribute_key", &[("104", "防火及び準防火地域"), ("106", "地上３階用途")]),
        ("extendedAttribute_key3", &[("1", "商業")]),
        ("extendedAttribute_key5", &[("1", "銀行")]),
        ("extendedAttribute_key104", &[("10", "準防火地域")]),
        ("extendedAttribute_key106", &[("10", "防火地域")]),
        ("Common_districtsAndZonesType", &[("28", "風致地区")]),
    ];
    ingest_members(&sandbox, &members, &code_lists);
    assert_eq!(
        export_columns(&sandbox, "detailed_use fire_zone use_zone other_zones"),
        json!([["銀行", "quasi_fire", null, null], [null, null, null, "風致地区"]])
    );
}

#[test]
fn parts_and_repeats_of_a_building_contribute_their_hazards() {
    let build_part = |depth_m: f64, area_m2: f64| {
        format!(
            "<bldg:consistsOfBuildingPart><bldg:BuildingPart>{}{}</bldg:BuildingPart></bldg:consistsOfBuildingPart>",
            wrap_risk("RiverFloodingRiskAttribute", &format!("<uro:depth>{depth_m}</uro:depth>")),
            wrap_details(&format!(
                "<uro:siteArea>200.5</uro:siteArea><uro:buildingFootprintArea>{area_m2}</uro:buildingFootprintArea>"
            ))
        )
    };
    let members = [
        build_member(1, &(build_part(0.5, 40.25) + &build_part(2.5, 60.25))),
        build_flooded_house(2, vec![Flood::from_depth(1.5)]).to_string(),
        build_flooded_house(2, vec![Flood::from_depth(4.5)]).to_string(),
        build_house_with(2, Attributes { zones: vec![1], ..Attributes::default() }).to_string(),
        build_house_with(2, Attributes { zones: vec![2], ..Attributes::default() }).to_string(),
    ];
    let sandbox = Sandbox::new();
    let notes = ingest_members(&sandbox, &members, &[]);
    assert_contains_all(&notes, &["the first is kept: 1 (use_zone of plateau:11999-bldg-2)"]);
    assert_eq!(
        export_columns(&sandbox, "flood_depth_min_m site_area_m2 building_area_m2"),
        json!([[2.5, 200.5, 100.5], [4.5, null, null]])
    );
}

#[test]
fn code_lists_are_found_for_any_input_path_and_are_stored() {
    let houses = [build_flooded_house(1, vec![Flood::from_depth(1.5)])];
    for input_path in ["city", "city/udx/bldg", MESH_FILE] {
        let sandbox = Sandbox::new();
        sandbox.write(MESH_FILE, citygml::build_document(&houses));
        let code_lists = citygml::list_code_lists(&houses).into_iter();
        sandbox.write_all(code_lists.map(|(name, bytes)| (format!("city/{name}"), bytes)));
        sandbox.run_ok(&["ingest", input_path]);
        std::fs::remove_dir_all(sandbox.path("city")).unwrap();
        assert_eq!(
            export_columns(&sandbox, "flood_river"),
            json!([[RIVER_NAMES[0]]]),
            "{input_path}"
        );
        sandbox.run_ok(&["audit"]);
    }
}

#[test]
fn gather_downloads_each_needed_code_list_once() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_with_town(&sandbox);
    let west = build_flooded_house(1, vec![Flood::from_depth(1.5)]);
    let east = Building { attributes: west.attributes.clone(), ..build_house(2, 3100.0, 200.0) };
    let put_dataset = |code_lists: &[(&str, &str)]| {
        let meshes = [("54390400", &west), ("54390402", &east)].map(|(mesh, house)| {
            (format!("udx/bldg/{mesh}_bldg_6697_op.gml"), citygml::build_document([house]))
        });
        let lists = code_lists
            .iter()
            .map(|&(name, label)| (name.to_owned(), citygml::build_code_list(&[("1", label)])));
        let members = meshes.into_iter().chain(lists).map(|(name, text)| (name, text.into_bytes()));
        mirror.put(DATASET, pack::build_zip(members).unwrap());
    };
    let count_gather_requests = || {
        sandbox.run_ok(&["gather", "11999", "--source", "plateau"]);
        mirror.take_requests(DATASET).len()
    };
    put_dataset(&[]);
    count_gather_requests();
    assert_eq!(
        export_columns(&sandbox, "flood_depth_min_m flood_river"),
        json!([[1.5, null], [1.5, null]])
    );

    put_dataset(&[(RIVER_LIST, "新川"), ("codelists/Building_class.xml", "普通建物")]);
    let request_count = count_gather_requests();
    assert_eq!(export_columns(&sandbox, "flood_river"), json!([["新川"], ["新川"]]));
    // The last run only lists the ZIP.
    assert_eq!(request_count, count_gather_requests() + 1);
    sandbox.run_ok(&["audit"]);
}

#[test]
fn citygml_3_gives_the_parts_the_roof_edge_the_address_and_generic_attributes() {
    let house = build_house(1, 200.0, 200.0);
    let positions = house.footprint.iter().chain(&house.footprint[..1]);
    let positions =
        positions.map(|[lon, lat]| format!("{lat} {lon} 0")).collect::<Vec<_>>().join(" ");
    let format_generic = |element: &str, name: &str, value: &str| {
        format!(
            "<gen:{element}><gen:name>{name}</gen:name><gen:value>{value}</gen:value></gen:{element}>"
        )
    };
    let [id, depth] = [
        format_generic("StringAttribute", "建物ID", "11999-bldg-1"),
        format_generic("MeasureAttribute", "浸水深", "2.5"),
    ];
    let document = format!(
        r#"<CityModel xmlns="http://www.opengis.net/citygml/3.0" xmlns:gml="http://www.opengis.net/gml/3.2"
xmlns:bldg="http://www.opengis.net/citygml/building/3.0" xmlns:con="http://www.opengis.net/citygml/construction/3.0"
xmlns:gen="http://www.opengis.net/citygml/generics/3.0" xmlns:x="urn:oasis:names:tc:ciq:xal:3">
<cityObjectMember><bldg:Building><gml:name>本館</gml:name><genericAttribute>{id}</genericAttribute>
<genericAttribute><gen:GenericAttributeSet><gen:name>川内水系本川洪水浸水想定区域（計画規模）</gen:name>
<gen:genericAttribute>{depth}</gen:genericAttribute></gen:GenericAttributeSet></genericAttribute>
<con:dateOfConstruction>1998-01-01</con:dateOfConstruction>
<bldg:address><Address><xalAddress><x:Address><x:Country><x:NameElement>日本</x:NameElement></x:Country>
<x:Locality><x:NameElement>埼玉県架空市</x:NameElement><x:SubLocality><x:NameElement>本町</x:NameElement>
</x:SubLocality></x:Locality></x:Address></xalAddress></Address></bldg:address>
<bldg:buildingPart><bldg:BuildingPart><boundary><con:RoofSurface><lod0MultiSurface><gml:Polygon><gml:exterior>
<gml:LinearRing><gml:posList>{positions}</gml:posList></gml:LinearRing></gml:exterior></gml:Polygon></lod0MultiSurface>
</con:RoofSurface></boundary><con:height><con:Height><con:value uom="m">7.5</con:value></con:Height></con:height>
</bldg:BuildingPart></bldg:buildingPart></bldg:Building></cityObjectMember></CityModel>"#
    );
    let sandbox = Sandbox::new();
    sandbox.write("city.gml", document);
    sandbox.run_ok(&["ingest", "city.gml"]);
    assert_eq!(
        export_columns(
            &sandbox,
            "name built address height_m flood_planned_depth_min_m flood_depth_min_m"
        ),
        json!([["本館", 1998, "埼玉県架空市本町", 7.5, 2.5, null]])
    );
    let page = sandbox.show_building("plateau:11999-bldg-1");
    assert_eq!(page["fields"]["footprint"]["method"], "roof_edge");
    assert_eq!(page["fields"]["flood"]["value"][0]["name"], "川内水系本川");
}
