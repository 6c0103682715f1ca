//! The `future-population` layer: the projection by mesh.

use serde_json::json;
use tochi_geo::Cell;
use tochi_sample::cells::build_population_projection;
use tochi_sample::ksj;
use tochi_sample::pack::File;

use super::get_report;
use crate::support::harness::Sandbox;
use crate::support::mirror::Mirror;

/// Each of `cells` is a mesh code with its population in 2020 and in 2050.
fn build_projection(municipality: &str, cells: &[(&str, f64, f64)]) -> File {
    let parse_code = |code: &str| Cell::from_census_code(code).unwrap();
    let rows: Vec<_> = cells
        .iter()
        .map(|&(code, base, projected)| (parse_code(code).0, base, projected))
        .collect();
    build_population_projection(municipality, parse_code(cells[0].0).1, &rows).unwrap()
}

#[test]
fn a_gathered_projection_has_each_total_and_no_suppressed_age_group() {
    let sandbox = Sandbox::new();
    let mirror = Mirror::start_empty(&sandbox);
    let cells = [
        ("5439040011", 100.0, 120.0),
        ("5439040012", 8.0, 2.0),
        ("5439040013", 6.0, 0.0),
        ("5339040011", 0.0, 10.0),
    ];
    let file = build_projection("11999", &cells);
    // The page also offers regions, whose ZIPs repeat the prefectures' files.
    let region = ("250m_mesh_2024_53_SHP.zip".to_owned(), file.1.clone());
    mirror.put_layer("mesh250r6", ksj::OPEN_TERMS, &[(2024, &file), (2024, &region)]);
    sandbox.run_ok(&["gather", "11", "--source", "future-population"]);
    assert_eq!(mirror.count_requests("_53_SHP.zip"), 0);
    let fields = "mesh_code cell_m population_2050 change_percent_2050 class";
    assert_eq!(
        sandbox.export_table("future-population", fields),
        json!([
            ["5339040011", 250, 10.0, null, "no_baseline"],
            ["5439040011", 250, 120.0, 20.0, "up_from_10"],
            ["5439040012", 250, 2.0, -75.0, "down_over_50"],
            ["5439040013", 250, 0.0, -100.0, "uninhabited"],
        ])
    );
    let fields = "mesh_code age_65_up_2050 age_65_up_percent_2050 ages_2050 ages_added_to_2050";
    assert_eq!(
        sandbox.export_table("future-population", fields),
        json!([
            ["5339040011", 4.0, 40.0, null, null],
            ["5439040011", 48.8, 40.0, "pooled_with_other_cells", null],
            ["5439040012", null, null, "suppressed", "5439040011"],
            ["5439040013", 0.0, null, null, null],
        ])
    );
    let finding = &get_report(&sandbox, "5439040012")["future_population"][0];
    assert_eq!(finding["features"][0]["values"]["population_2020"], 8.0, "{finding}");
    sandbox.run_ok(&["audit"]);
    assert_eq!(sandbox.run_json(&["watch", "check"])["findings"], json!([]));
}

#[test]
fn prefectures_are_summed_in_shared_cells_and_each_uses_its_finest_file() {
    let sandbox = Sandbox::new();
    let files = [
        build_projection("10999", &[("543904001", 50.1, 40.0), ("543904002", 30.0, 3.0)]),
        build_projection("11999", &[("543904001", 49.9, 20.2), ("543904002", 20.0, 20.0)]),
        build_projection("11999", &[("54390400", 69.9, 40.2)]),
    ];
    sandbox.write_all(files.clone());
    for (name, _) in &files {
        sandbox.run_ok(&["ingest", name]);
    }
    let fields = "mesh_code municipalities population_2020 population_2050 change_percent_2050 \
                  age_65_up_2050 class";
    assert_eq!(
        sandbox.export_table("future-population", fields),
        json!([
            ["543904001", "10999;11999", 100.0, 60.2, -39.8, 25.28, "down_over_30"],
            ["543904002", "10999;11999", 50.0, 23.0, -54.0, null, "down_over_50"],
        ])
    );
    sandbox.run_ok(&["audit"]);
}
