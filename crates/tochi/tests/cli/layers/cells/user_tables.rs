//! A user's recipe with `[features.cells]`, as `docs/cells.md` gives it.

use serde_json::json;

use crate::support::harness::Sandbox;

const RECIPE_PATH: &str = "tochi-data/recipes/workers.toml";

fn get_documented_recipe() -> &'static str {
    let page = include_str!("../../../../../../docs/cells.md");
    page.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0
}

#[test]
fn a_table_without_coordinates_becomes_a_layer() {
    let sandbox = Sandbox::new();
    sandbox.write(RECIPE_PATH, get_documented_recipe());
    sandbox.write("workers_2021_10.csv", "KEY_CODE,NAME,WORKERS\n54390400,甲,60\n54390401,乙,*\n");
    sandbox.write("workers_2021_11.csv", "WORKERS,KEY_CODE\n70,54390400.0\n5,54390402\n");
    sandbox.run_ok(&["ingest", "workers_2021_10.csv", "workers_2021_11.csv"]);
    assert_eq!(
        sandbox.export_table("workers", "mesh_code workers class"),
        json!([["54390400", 130, "many"], ["54390401", null, "unknown"], ["54390402", 5, "few"]])
    );
    sandbox.run_ok(&["audit"]);

    sandbox.write("workers_2021_12.csv", "KEY_CODE,WORKERS\n54390403,-1\n");
    let expected = ["line 2", "workers is -1, expected at least 0"];
    sandbox.assert_partial_failure(&["ingest", "workers_2021_12.csv"], &expected);
}

#[test]
fn a_shape_that_is_not_at_its_code_holds_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write(RECIPE_PATH, get_documented_recipe().replace(r"\.csv", r"\.geojson"));
    let feature = json!({
        "type": "Feature",
        "properties": { "KEY_CODE": "5439040011", "WORKERS": 1 },
        "geometry": { "type": "Point", "coordinates": [139.498, 36.004] },
    });
    let collection = json!({ "type": "FeatureCollection", "features": [feature] });
    sandbox.write("workers_2021_11.geojson", collection.to_string());
    sandbox.assert_partial_failure(&["ingest", "workers_2021_11.geojson"], &["Tokyo datum"]);
}

#[test]
fn a_mistake_in_the_cell_rules_is_shown_with_its_line() {
    let sandbox = Sandbox::new();
    sandbox.write("workers_2021_10.csv", "KEY_CODE,WORKERS\n54390400,60\n");
    for (original, replacement, expected) in [
        ("counts = [\"workers\"]", "counts = [\"mesh_code\"]", "of type integer or number"),
        ("name = \"mesh_code\"", "name = \"code\"", "expected a field mesh_code of type text"),
        ("default_class = \"unknown\"", "default_class = \"none\"", "the legend lacks none"),
    ] {
        sandbox.write(RECIPE_PATH, get_documented_recipe().replace(original, replacement));
        sandbox.assert_failure(&["ingest", "workers_2021_10.csv"], &["line ", expected]);
    }
}
