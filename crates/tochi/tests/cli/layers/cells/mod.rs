//! The layers that are tables by mesh code.

mod earthquake;
mod future_population;
mod user_tables;

use serde_json::Value;
use tochi_geo::{Cell, CellSize};

use crate::support::harness::Sandbox;

fn parse_cell(code: &str) -> Cell {
    Cell::from_census_code(code).unwrap().0
}

/// Returns the report for the centre of the 250 m cell `code`.
fn get_report(sandbox: &Sandbox, code: &str) -> Value {
    let [lon, lat] = parse_cell(code).position(CellSize::QuarterKilometre, 0.5, 0.5);
    sandbox.run_json(&["at", &format!("{lat},{lon}")])
}
