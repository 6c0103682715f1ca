//! User-defined layers. Most tests use the name and the files of the built-in layer `stations`.

use serde_json::{Value, json};
use tochi_sample::{ksj, neighbourhood, pack};

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, get_shared_path, run_tool};
use crate::support::mirror::Mirror;

on_both_engines! {
    workers_and_audit_use_the_stored_recipe_after_its_file_is_deleted,
    a_user_layer_overrides_the_built_in_one_until_it_leaves_the_map,
}

const GUIDE: &str = include_str!("../../../../../docs/recipes.md");
const RECIPE_PATH: &str = "tochi-data/recipes/stations.toml";
const STATIONS_RECIPE: &str = r##"name = "stations"
zooms = [5, 14]
dataset = "N02"
names = ['^N02-(?<year>\d\d)_(Station|GML)\.']

[features]
newest_only = true
skip = ["RailroadSection"] # the lines, in the same download
fields = [
    { name = "station", name_ja = "駅名", type = "text", columns = ["N02_005"] },
    { name = "line", name_ja = "路線名", type = "text", columns = ["N02_003"] },
    { name = "operator", name_ja = "運営会社", type = "text", columns = ["N02_004"] },
    { name = "operator_code", name_ja = "事業者種別", type = "text", columns = ["N02_002"] },
]

[features.class]
field = "operator_code"
codes = { 1 = "jr", 2 = "jr", 3 = "other", 4 = "other", 5 = "other" }

[about]
title = "Railway stations"
title_ja = "駅"
credit = "「国土数値情報（鉄道データ）」（国土交通省）を加工して作成"
licence = "CC BY 4.0"
caveat = "A station is drawn once for each of its lines."
legend = [
    { class = "jr", label = "JR", label_ja = "JR", colour = "#2f7d4f" },
    { class = "other", label = "Other operators", label_ja = "その他", colour = "#c2562f" },
]
"##;

fn list_code_blocks(language: &str) -> impl Iterator<Item = &'static str> {
    GUIDE.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Builds a GeoJSON collection with one station for each operator code in `codes`.
fn build_stations(codes: &[&str]) -> String {
    let build_station = |(code, index): (&&str, u32)| {
        let properties = json!({ "N02_002": code, "N02_003": "架空線", "N02_004": "架空鉄道", "N02_005": format!("架空{index}"), "secret": "x" });
        json!({ "type": "Feature", "properties": properties, "geometry": { "type": "Point", "coordinates": [139.5 + f64::from(index) / 100.0, 35.8] } })
    };
    json!({ "type": "FeatureCollection", "features": codes.iter().zip(0..).map(build_station).collect::<Vec<_>>() }).to_string()
}

fn export_field_values(sandbox: &Sandbox, field: &str) -> Value {
    let mut features = sandbox.export_features("stations");
    features.sort_by_key(|feature| feature["geometry"].to_string());
    features.iter().map(|feature| feature["properties"][field].clone()).collect()
}

#[test]
#[ignore = "needs ../shared/data"]
fn the_guide_commands_ingest_a_real_file_of_railways() {
    let sandbox = Sandbox::new();
    // A station is a section of its line, and has all columns of one.
    sandbox.write(
        "N02-22_RailroadSection.geojson",
        std::fs::read(get_shared_path("data/ksj/N02-22_Station.geojson")).unwrap(),
    );
    for line in
        list_code_blocks("sh").flat_map(str::lines).filter_map(|line| line.strip_prefix("tochi "))
    {
        let (command, draft) =
            line.split_once(" > ").map_or((line, None), |(command, path)| (command, Some(path)));
        let stdout = sandbox.run_ok(&command.split(' ').collect::<Vec<_>>());
        if let Some(path) = draft {
            assert!(
                stdout.contains("dataset = \"N02\"") && stdout.contains("columns = [\"N02_005\"]"),
                "{stdout}"
            );
            sandbox.write(path, list_code_blocks("toml").next().unwrap());
        }
    }
    let sql = "SELECT COUNT(*) AS sections, SUM(line = '山手線' AND class = 'jr') > 0 AS tokyo FROM railways";
    let query_output = run_tool("ogrinfo", &["-q", "-sql", sql, "railways.gpkg"], &sandbox);
    assert!(
        query_output.contains("= 10220") && query_output.contains("tokyo (Integer) = 1"),
        "{query_output}"
    );
}

#[test]
fn a_generated_recipe_needs_only_a_credit_and_reads_every_format() {
    let sandbox = Sandbox::new();
    sandbox.write("店舗 (一覧).geojson", build_stations(&["1", "4"]));
    let draft = sandbox
        .run_ok(&["inspect", "店舗 (一覧).geojson", "--recipe"])
        .replace("my-layer", "stations");
    sandbox.write(RECIPE_PATH, &draft);
    sandbox.assert_failure(
        &["ingest", "店舗 (一覧).geojson"],
        &["stations.toml, line", "fill in the credit"],
    );
    sandbox.write(
        RECIPE_PATH,
        format!("\u{feff}{}", draft.replace("= \"\"", "= \"ours\"").replace('\n', "\r\n")),
    );
    sandbox.assert_failure(&["ingest", "店舗 (一覧).geojson"], &["--edition"]);
    sandbox.run_ok(&["ingest", "店舗 (一覧).geojson", "--edition", "2025"]);
    let expected_features = sandbox.export_features("stations");
    assert_eq!(export_field_values(&sandbox, "n02_002"), json!(["1", "4"]));
    for name in ["a.fgb", "a.gpkg", "a.parquet", "a.csv"] {
        sandbox.run_ok(&["convert", "店舗 (一覧).geojson", "-o", name]);
        let summary = sandbox.run_ok(&["ingest", name, "--as", "stations", "--edition", "2025"]);
        assert_eq!(summary.contains("name no coordinate system"), name == "a.csv", "{summary}");
        assert_eq!(sandbox.export_features("stations"), expected_features, "{name}");
        sandbox.run_ok(&["audit"]);
    }
}

#[test]
fn column_names_match_in_full_width_and_an_exact_match_takes_precedence() {
    let sandbox = Sandbox::new();
    sandbox.write(RECIPE_PATH, STATIONS_RECIPE);
    let respelled = build_stations(&["1"])
        .replace("N02_003", "ｎ０２＿００３")
        .replace(r#""N02_005""#, r#""n02_005":"other","N02_005""#);
    sandbox.write("N02-22_Station.geojson", respelled);
    sandbox.run_ok(&["ingest", "N02-22_Station.geojson"]);
    assert_eq!(
        [export_field_values(&sandbox, "line"), export_field_values(&sandbox, "station")],
        [json!(["架空線"]), json!(["架空0"])]
    );
}

#[test]
fn a_recipe_error_names_its_line_and_fails_only_commands_that_read_files() {
    let sandbox = Sandbox::new();
    sandbox.write("N02-22_Station.geojson", build_stations(&["1"]));
    sandbox.write(RECIPE_PATH, STATIONS_RECIPE);
    sandbox.run_ok(&["ingest", "N02-22_Station.geojson"]);
    for (valid, invalid, expected_message) in [
        ("name = \"stations\"", "name = \"../x\"", "a name is"),
        ("name = \"stations\"", "name = \"landuse\"", "already"),
        ("[5, 14]", "[5, 40]", "up to 18"),
        ("(?<year>", "((?<year>", "unclosed group"),
        ("<year>", "<yaer>", "yaer"),
        ("newest_only", "newest", "unknown field"),
        ("name = \"line\"", "name = \"Station\"", "taken"),
        ("\"路線名\", type = \"text\"", "\"路線名\", type = \"txt\"", "txt"),
        ("field = \"operator_code\"", "field = \"code\"", "no field code"),
        ("5 = \"other\"", "5 = \"third\"", "the legend lacks third"),
        ("#c2562f", "red", "#rrggbb"),
        ("[\"N02_003\"]", "[\"N02_003\"], characters = [0, 2]", "counted from 1"),
        ("[\"N02_003\"]", "[\"N02_003\"], null_if = { operator = 'a' }", "an earlier one"),
        ("\"CC BY 4.0\"", "CC BY 4.0", ""),
    ] {
        let line = STATIONS_RECIPE.lines().position(|line| line.contains(valid)).unwrap() + 1;
        sandbox.write(RECIPE_PATH, STATIONS_RECIPE.replace(valid, invalid));
        sandbox.assert_failure(
            &["ingest", "N02-22_Station.geojson"],
            &[&format!("stations.toml, line {line}:"), expected_message, invalid],
        );
        sandbox.run_ok(&["status"]);
    }
    sandbox.run_ok(&["audit"]);
}

fn workers_and_audit_use_the_stored_recipe_after_its_file_is_deleted(sandbox: &Sandbox) {
    let mirror = Mirror::start_empty(sandbox);
    mirror.configure(sandbox, "");
    let members = [
        ("N02-22_Station.geojson", build_stations(&["1", "9"])),
        ("N02-22_RailroadSection.geojson", build_stations(&["2"])),
    ];
    let file = (
        "N02-22_GML.zip".to_owned(),
        pack::build_zip(members.map(|(name, text)| (name.into(), text.into_bytes()))).unwrap(),
    );
    mirror.put_layer("N02-2022", ksj::OPEN_TERMS, &[(2022, &file)]);
    sandbox.write(RECIPE_PATH, STATIONS_RECIPE);
    sandbox.run_ok(&["gather", "japan", "--source", "stations", "--enqueue-only"]);
    std::fs::remove_file(sandbox.path(RECIPE_PATH)).unwrap();
    sandbox.run_ok(&["job", "list"]);
    sandbox.assert_partial_failure(&["worker", "--until-idle"], &["\"9\"", "stations/classes"]);
    sandbox.run_ok(&[
        "hold",
        "accept",
        "1",
        "--meaning",
        "other",
        "--by",
        "a test",
        "--why",
        "a new kind",
    ]);
    sandbox.run_ok(&["hold", "recheck"]);
    assert_eq!(
        [export_field_values(sandbox, "class"), export_field_values(sandbox, "secret")],
        [json!(["jr", "other"]), json!([null, null])]
    );
    sandbox.run_ok(&["audit"]);
    assert_eq!(sandbox.run_json(&["watch", "check"])["topics"], json!(["stations"]));
}

#[test]
fn a_corrected_recipe_clears_a_hold_and_a_release_never_mixes_schemas() {
    let sandbox = Sandbox::new();
    let by_prefecture = STATIONS_RECIPE.replace("_(Station|GML)", r"_(?<prefecture>\d\d)");
    let files = ["N02-22_11.geojson", "N02-22_13.geojson"];
    sandbox.write_all(files.map(|name| (name.into(), build_stations(&["1"]).into_bytes())));
    sandbox.write(
        RECIPE_PATH,
        by_prefecture.replace("\"駅名\", type = \"text\"", "\"駅名\", type = \"number\""),
    );
    sandbox.assert_partial_failure(
        &["ingest", files[0], files[1]],
        &["N02_005 has \"架空0\", which is not a number"],
    );
    sandbox.write(RECIPE_PATH, &by_prefecture);
    sandbox.run_ok(&["hold", "recheck"]);

    sandbox.write(RECIPE_PATH, by_prefecture.replace("#2f7d4f", "#000001"));
    sandbox.run_ok(&["ingest", files[0]]);
    assert!(sandbox.start_server("serve").get_text("/style.json").contains("#000001"));
    sandbox.write(RECIPE_PATH, by_prefecture.replace("name = \"line\"", "name = \"route\""));
    sandbox
        .assert_partial_failure(&["ingest", files[0]], &["must bring all of its files", files[1]]);
    sandbox.run_ok(&["audit"]);
    sandbox.run_ok(&["ingest", files[0], files[1]]);
    assert_eq!(export_field_values(&sandbox, "route"), json!(["架空線", "架空線"]));
}

#[test]
fn a_file_replaces_all_features_of_its_earlier_editions() {
    let sandbox = Sandbox::new();
    let write_recipe = |extra_settings: &str| {
        let fields = "fields = [{ name = 'place', name_ja = '場所', columns = ['県'] }, { name = 'sales', name_ja = '売上', type = 'integer', columns = ['売上'] }, { name = 'code', name_ja = '番号', columns = ['番号'] }]";
        let about =
            "[about]\ntitle = 't'\ntitle_ja = 't'\ncredit = 'c'\nlicence = 'l'\ncaveat = ''";
        sandbox.write(RECIPE_PATH, format!("name = 'stations'\nzooms = [5, 9]\nnames = ['^shops_(?<year>....)']\n[features]\n{extra_settings}\n{fields}\n{about}"));
    };
    let ingest = |year, areas: &[&str]| {
        let rows = areas
            .iter()
            .zip(10..)
            .map(|(area, index)| format!("{area},\"１,200\",1.10,139.{index},35.8\n"));
        let name = format!("shops_{year}.csv");
        sandbox.write(&name, format!("県,売上,番号,経度,緯度\n{}", rows.collect::<String>()));
        sandbox.run(&["ingest", &name]).code
    };
    let all_areas = [&["東京都", "8"][..], &["112011"; 30]].concat();
    write_recipe("newest_only = true");
    assert_eq!(ingest(2023, &all_areas), 0);
    write_recipe("newest_only = true\narea = ['place']");
    assert_eq!([ingest(2023, &all_areas), ingest(2024, &all_areas[..2])], [0, 3]);
    sandbox.accept_holds();
    assert_eq!(sandbox.run_json(&["audit"])["layers"][0]["reread"], 2);
    assert_eq!([ingest(2025, &all_areas[..1]), ingest(2022, &all_areas)], [0, 0]);
    assert_eq!(
        ["area_code", "sales", "code"].map(|field| export_field_values(&sandbox, field)),
        [json!(["13000"]), json!([1200]), json!(["1.10"])]
    );
    write_recipe("area = ['place']");
    assert_eq!(ingest(2026, &all_areas[..1]), 3);
    sandbox.run_ok(&["audit"]);
}

#[test]
fn parts_are_merged_after_a_recipe_is_renamed_and_a_code_is_added() {
    let sandbox = Sandbox::new();
    let by_part = STATIONS_RECIPE.replace("_(Station|GML)", "_(?<part>[a-z]+)");
    sandbox.write("N02-22_east.geojson", build_stations(&["1"]));
    sandbox.write("N02-22_west.geojson", build_stations(&["6"]));
    sandbox.write(RECIPE_PATH, by_part.replace("\"stations\"", "\"draft\""));
    sandbox.run_ok(&["ingest", "N02-22_east.geojson"]);
    sandbox.write(RECIPE_PATH, &by_part);
    sandbox.assert_partial_failure(
        &["ingest", "N02-22_east.geojson", "N02-22_west.geojson"],
        &["\"6\""],
    );
    sandbox.write(RECIPE_PATH, by_part.replace("5 = ", "6 = \"jr\", 5 = "));
    sandbox.run_ok(&["hold", "recheck"]);
    assert_eq!(export_field_values(&sandbox, "class"), json!(["jr", "jr"]));
    sandbox.write("all.geojson", build_stations(&["1", "6"]));
    sandbox.assert_partial_failure(
        &["ingest", "all.geojson", "--as", "stations", "--edition", "2022"],
        &["features could repeat"],
    );
}

#[test]
fn codes_are_zero_padded_and_ambiguous_columns_are_rejected() {
    let sandbox = Sandbox::new();
    sandbox.write(
        RECIPE_PATH,
        STATIONS_RECIPE.replace(r#"["N02_003"]"#, r#"["N02_003"], digits = 5"#),
    );
    let header = "緯度（度）,経度（度）,N02_002,N02_004,N02_005,N02_003";
    let rows = "35.8,139.5,1,a,b,１１０１\n35.8,139.6,1,a,b,1102.0\n";
    let ingest_args = ["ingest", "a.csv", "--as", "stations", "--edition", "2025"];
    sandbox.write("a.csv", format!("{header}\n{rows}"));
    sandbox.run_ok(&ingest_args);
    assert_eq!(export_field_values(&sandbox, "line"), json!(["01101", "01102"]));

    sandbox.write("a.csv", format!("{header},n02_003\n{rows}"));
    sandbox.assert_partial_failure(&ingest_args, &["two columns n02_003"]);
    sandbox.write("tochi-data/recipes/more.toml.txt", "");
    sandbox.assert_failure(&ingest_args, &["more.toml.txt", "must end in .toml"]);
}

/// Returns the section of the site report that shows the layer `stations` at its first feature.
fn find_report_section(sandbox: &Sandbox) -> String {
    let report = sandbox.run_json(&["at", "35.8,139.5"]);
    let has_stations = |findings: &Value| {
        let mut findings = findings.as_array().into_iter().flatten();
        findings.any(|finding| finding["layer"] == "stations")
    };
    let sections = report.as_object().unwrap().iter().filter(|(_, value)| has_stations(value));
    sections.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" ")
}

fn a_user_layer_overrides_the_built_in_one_until_it_leaves_the_map(sandbox: &Sandbox) {
    let mirror = Mirror::start_empty(sandbox);
    mirror.configure(sandbox, "");
    sandbox.write("N02-22_Station.geojson", build_stations(&["4"]));
    sandbox.write(RECIPE_PATH, STATIONS_RECIPE);
    sandbox.run_ok(&["ingest", "N02-22_Station.geojson"]);
    std::fs::remove_file(sandbox.path(RECIPE_PATH)).unwrap();
    sandbox.write("N02-23_Station.geojson", build_stations(&["4", "1"]));
    sandbox
        .assert_failure(&["ingest", "N02-23_Station.geojson"], &["your recipe stations overrides"]);
    sandbox.run_ok(&["ingest", "N02-23_Station.geojson", "--as", "stations"]);
    assert_eq!(export_field_values(sandbox, "class"), json!(["other", "jr"]));
    assert_eq!(find_report_section(sandbox), "others");
    let style = sandbox.start_server("serve").get_text("/style.json");
    assert!(style.contains("\"other\"") && !style.contains("shinkansen"), "{style}");

    sandbox.run_ok(&["layer", "rollback", "stations"]);
    sandbox.run_ok(&["layer", "rollback", "stations"]);
    let station = neighbourhood::Station {
        name: "架空",
        group_code: "000001",
        line: "架空線",
        operator: "架空鉄道",
        position: [139.5, 35.8],
        codes: [1, 1],
        passengers: 900,
    };
    let file = neighbourhood::build_stations(2024, &[station]).unwrap();
    mirror.put_layer("S12-2024", ksj::OPEN_TERMS, &[(2024, &file)]);
    sandbox.run_ok(&["gather", "japan", "--source", "stations", "--enqueue-only"]);
    sandbox.run_ok(&["worker", "--until-idle"]);
    assert_eq!(export_field_values(sandbox, "passengers"), json!([900]));
    assert_eq!(find_report_section(sandbox), "neighbourhood");
    sandbox.run_ok(&["audit"]);
}

#[test]
fn a_user_recipe_of_another_name_takes_the_files_of_a_built_in_layer() {
    let sandbox = Sandbox::new();
    let list_layers = || {
        let audit = sandbox.run_json(&["audit"]);
        let layers = audit["layers"].as_array().unwrap().iter();
        layers.map(|layer| layer["name"].clone()).collect::<Value>()
    };
    sandbox.write(RECIPE_PATH, STATIONS_RECIPE.replace("\"stations\"", "\"platforms\""));
    for name in ["N02-22_Station.geojson", "P29-23_11.geojson"] {
        sandbox.write(name, build_stations(&["1"]));
    }
    sandbox.run_ok(&["ingest", "N02-22_Station.geojson"]);
    sandbox.run_ok(&["ingest", "P29-23_11.geojson", "--as", "platforms", "--edition", "2023"]);
    assert_eq!(list_layers(), json!(["platforms"]));
    sandbox.run_ok(&["ingest", "N02-22_Station.geojson", "--as", "stations"]);
    assert_eq!(list_layers(), json!(["platforms", "stations"]));
}

#[test]
fn a_recipe_downloads_a_fixed_url_whose_name_fits_its_patterns() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    mirror.configure(&sandbox, "");
    mirror.put("/own/N02-22_Station.geojson", build_stations(&["1"]));
    let write_recipe = |file_name: &str| {
        let table = format!("direct_download.url = '{}/own/{file_name}'", mirror.url);
        sandbox.write(RECIPE_PATH, STATIONS_RECIPE.replace("dataset = \"N02\"", &table));
    };
    let gather_args = ["gather", "japan", "--source", "stations"];
    write_recipe("other.geojson");
    sandbox.assert_failure(&gather_args, &["stations.toml, line 3", "must fit a pattern"]);
    write_recipe("N02-22_Station.geojson");
    sandbox.run_ok(&gather_args);
    assert_eq!(export_field_values(&sandbox, "class"), json!(["jr"]));
    assert_eq!(mirror.count_requests("/own/"), 1);
}
