//! The `population` layer: census statistics by mesh.

use serde_json::{Value, json};
use tochi_sample::estat;

use crate::support::harness::{Sandbox, get_shared_path, is_within_10_cm, run_tool};
use crate::support::mirror::Mirror;

#[test]
#[ignore = "needs ../shared/data"]
fn real_tables_have_the_expected_totals_and_official_cell_geometry() {
    let sandbox = Sandbox::new();
    let get_table_paths = |table: &str| {
        ["5239", "5240", "5339"]
            .map(|mesh| get_shared_path(&format!("data/meshstats/tbl{table}S{mesh}.zip")))
    };
    let ingest = |files: &[String], extra_args: &[&str]| {
        sandbox.run(
            &[&["ingest"], extra_args, &files.iter().map(String::as_str).collect::<Vec<_>>()]
                .concat(),
        )
    };
    let undated_output = ingest(&get_table_paths("T000146"), &[]);
    assert!(undated_output.code == 1 && undated_output.stderr.contains("--edition"));
    let hiroshima = [get_shared_path("data/meshstats/tblT001101H34.csv")];
    assert_eq!(
        [
            ingest(&get_table_paths("T000146"), &["--edition", "1995"]),
            ingest(&[get_table_paths("T001100"), get_table_paths("T000846")].concat(), &[]),
            ingest(&hiroshima, &[])
        ]
        .map(|output| output.code),
        [0; 3]
    );
    assert_eq!(
        ["1995", "2015", "2020"]
            .map(|year| sandbox.count_and_sum_field(&format!("population@{year}"), "population")),
        [
            (1220 + 500 + 4479, 1_720_048 + 146_931 + 26_588_294),
            (1401 + 651 + 4707, 1_654_596 + 126_140 + 29_333_587),
            (1395 + 651 + 4691 + 13975, 1_604_177 + 115_588 + 30_215_026 + 2_799_702),
        ]
    );
    let cells = sandbox.export_features("population@2020");
    let suppressed_cells: Vec<_> = cells
        .iter()
        .map(|cell| &cell["properties"])
        .filter(|cell| cell["details"] == "hidden")
        .collect();
    assert_eq!(suppressed_cells.len(), 135 + 91 + 157 + 4134);
    assert!(suppressed_cells.iter().all(|cell| cell["age_65_up"].is_null()
        && cell["population"].as_u64() > Some(0)
        && cell["details_added_to"].is_string()));

    let official =
        format!("/vsizip/{}/MESH05240.shp", get_shared_path("data/meshstats/SDDSWS5240.zip"));
    let official: Value = serde_json::from_str(&run_tool(
        "ogr2ogr",
        &["-f", "GeoJSON", "/vsistdout/", &official],
        &sandbox,
    ))
    .unwrap();
    let matching_cells = official["features"].as_array().unwrap().iter().filter(|square| {
        cells.iter().any(|cell| {
            cell["properties"]["mesh_code"] == square["properties"]["KEY_CODE"]
                && is_within_10_cm(&cell["geometry"], &square["geometry"])
        })
    });
    assert_eq!(matching_cells.count(), 651);
    sandbox.run_ok(&["audit"]);
}

#[test]
fn prefecture_tables_are_summed_in_shared_cells_until_a_mesh_table_replaces_them() {
    let sandbox = Sandbox::new();
    let files = [
        estat::build_census_table("tblT001141H11", &[(543_904_001, 100), (543_904_002, 3)]),
        estat::build_census_table("tblT001141H10", &[(543_904_001, 50), (543_904_002, 40)]),
        estat::build_census_table("tblT001140S10", &[(54_390_400, 90)]),
    ];
    sandbox.write_all(files.map(Result::unwrap));
    for name in ["tblT001141H11.zip", "tblT001141H10.zip", "tblT001140S10.zip"] {
        sandbox.run_ok(&["ingest", name]);
    }
    let fields = "mesh_code cell_m population age_65_up prefectures";
    assert_eq!(
        sandbox.export_table("population", fields),
        json!([["543904001", 500, 150, 30, "10;11"], ["543904002", 500, 43, null, "10;11"]])
    );
    assert_eq!(sandbox.get_coverage("population"), json!([[null, null, ["10", "11"]]]));

    let mirror = Mirror::start_empty(&sandbox);
    let format_link = |mesh| {
        format!(
            r#"<a href="/gis/statmap-search/data?statsId=T001142&amp;code={mesh}&amp;downloadType=2">"#
        )
    };
    for (page, detail) in [(1, format_link(5339)), (2, format_link(5439)), (3, String::new())] {
        mirror
            .put(&format!("/search_detail?page={page}&"), json!({ "detail": detail }).to_string());
    }
    mirror.put(
        "statsId=T001142&code=5439",
        estat::build_census_table("tblT001142Q5439", &[(5_439_040_011, 150), (5_439_040_024, 43)])
            .unwrap()
            .1,
    );
    sandbox.run_ok(&["gather", "54390400", "--source", "population"]);
    assert_eq!(
        sandbox.export_table("population", fields),
        json!([["5439040011", 250, 150, 30, null], ["5439040024", 250, 43, 8, null]])
    );
    sandbox.run_ok(&["audit"]);
    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"], json!([]));

    sandbox
        .write_all([estat::build_census_table("tblT001142Q5339", &[(5_339_351_972, 10)]).unwrap()]);
    sandbox.assert_partial_failure(
        &["ingest", "tblT001142Q5339.zip"],
        &["line 3", "\"5339351972\" is not the code of a cell"],
    );
}
