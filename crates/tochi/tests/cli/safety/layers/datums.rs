//! A file that declares no coordinate system is not assumed to use JGD.

use serde_json::Value;
use tochi_geo::Datum;
use tochi_sample::pack;

use crate::support::engine::on_both_engines;
use crate::support::harness::{Sandbox, build_rectangle};

on_both_engines! {
    ingest_rejects_a_shapefile_without_a_prj_unless_its_dataset_or_recipe_sets_the_crs,
}

fn write_shapefile(sandbox: &Sandbox, stem: &str, outline: Vec<[f64; 2]>) {
    let row = (outline, vec!["11".to_owned(), "0.3m未満".to_owned()]);
    sandbox.write_all(
        pack::build_shapefile(stem, None, &[("A49_002", 8), ("A49_003", 16)], [row]).unwrap(),
    );
}

#[test]
fn a_shapefile_in_japan_without_a_prj_needs_crs() {
    let sandbox = Sandbox::new();
    write_shapefile(&sandbox, "lots", build_rectangle(0.0, 0.0, 10.0, 10.0));
    sandbox
        .assert_failure(&["convert", "lots.shp", "-o", "-"], &["lots.shp", "feature 1", "--crs"]);
    sandbox.assert_failure(&["tiles", "lots.shp", "-o", "out.pmtiles"], &["lots.shp", "--crs"]);
    assert!(sandbox.run_ok(&["inspect", "lots.shp"]).contains("A49_003"));

    let converted = sandbox.run_ok(&["convert", "lots.shp", "--crs", "tokyo", "-o", "-"]);
    let feature: Value = serde_json::from_str(&converted).unwrap();
    let lon = feature["geometry"]["coordinates"][0][0][0].as_f64().unwrap();
    assert!((lon - Datum::Tokyo.to_jgd([139.5, 36.0])[0]).abs() < 0.0002, "{lon}");

    write_shapefile(&sandbox, "paris", vec![[2.3, 48.8], [2.4, 48.8], [2.4, 48.9]]);
    sandbox.run_ok(&["convert", "paris.shp", "-o", "-"]);
}

#[test]
fn a_csv_file_that_mentions_a_datum_needs_crs() {
    let sandbox = Sandbox::new();
    for text in ["地点一覧（日本測地系）\nlat,lon\n36,139.5\n", "lat,lon,測地系\n36,139.5,不明\n"]
    {
        sandbox.write("points.csv", text);
        sandbox.assert_failure(&["convert", "points.csv", "-o", "-"], &["points.csv", "--crs"]);
        sandbox.run_ok(&["convert", "points.csv", "--crs", "tokyo", "-o", "-"]);
    }
}

fn ingest_rejects_a_shapefile_without_a_prj_unless_its_dataset_or_recipe_sets_the_crs(
    sandbox: &Sandbox,
) {
    let recipe = r#"name = "lots"
        zooms = [8, 10]
        files = [{ names = ['^lots_(?<year>\d{4})\.'] }]
        features = { fields = [{ name = "code", name_ja = "コード", columns = ["A49_002"] }] }
        about = { title = "Lots", title_ja = "区画", credit = "ours", licence = "ours", caveat = "none" }"#;
    sandbox.write("tochi-data/recipes/lots.toml", recipe);
    write_shapefile(sandbox, "town", build_rectangle(0.0, 0.0, 10.0, 10.0));
    write_shapefile(sandbox, "lots_2024", build_rectangle(0.0, 0.0, 10.0, 10.0));
    sandbox.assert_failure(
        &["ingest", "lots_2024.shp"],
        &["lots_2024.shp", "--crs", "the recipe's `crs`"],
    );
    sandbox.assert_failure(
        &["ingest", "town.shp", "--as", "storm-surge", "--edition", "2024"],
        &["--crs"],
    );
    sandbox
        .write("tochi-data/recipes/lots.toml", recipe.replace("{ names", "{ crs = 'tokyo', names"));
    sandbox.run_ok(&["ingest", "lots_2024.shp"]);

    write_shapefile(sandbox, "A49-24_11", build_rectangle(0.0, 0.0, 10.0, 10.0));
    sandbox.run_ok(&["ingest", "A49-24_11.shp"]);
    sandbox.run_ok(&["convert", "A49-24_11.shp", "-o", "-"]);
    sandbox.run_ok(&["audit"]);
}
