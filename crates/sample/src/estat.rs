//! Writes census boundaries and grid square (mesh) tables in the formats of e-Stat, Japan's statistics
//! portal.

use anyhow::Result;
use tochi_geo::Datum;

use crate::Ring;
use crate::pack::{self, File};

/// The `HCODE` of an ordinary area, as opposed to a water surface.
const LAND_AREA_CODE: &str = "8101";
/// The number of value columns in a census table.
const VALUE_COLUMN_COUNT: usize = 50;
/// The details of a cell with fewer people than this are suppressed.
const MIN_DISCLOSED_POPULATION: u32 = 5;

/// A census small area (小地域).
pub struct Area {
    pub code: String,
    pub city: String,
    pub name: String,
    pub boundary: Ring,
}

/// Returns the files of the Shapefile `stem`, such as `r2ka11999`.
pub fn build_shapefile(stem: &str, areas: &[Area]) -> Result<Vec<File>> {
    let columns = [("KEY_CODE", 11), ("CITY_NAME", 24), ("S_NAME", 96), ("HCODE", 4)];
    let row = |area: &Area| {
        (
            area.boundary.clone(),
            vec![area.code.clone(), area.city.clone(), area.name.clone(), LAND_AREA_CODE.into()],
        )
    };
    pack::build_shapefile(stem, Some(Datum::Jgd), &columns, areas.iter().map(row))
}

/// Returns a zipped table of the 2020 census, such as `tblT001142Q5339`. Each of `cells` is a mesh
/// code and a population. The details of a cell with fewer than five people are suppressed.
pub fn build_census_table(stem: &str, cells: &[(u64, u32)]) -> Result<File> {
    let table_id = stem.get(3..10).unwrap_or_default();
    let names: Vec<_> =
        (1..=VALUE_COLUMN_COUNT).map(|number| format!("{table_id}{number:03}")).collect();
    let rows = cells.iter().map(|&(code, population)| {
        let is_suppressed = population < MIN_DISCLOSED_POPULATION;
        // Columns 1 to 3 are the total, male and female population, and column 34 is the households.
        let format_value = |column_number| match column_number {
            1 => population.to_string(),
            2 => (population / 2).to_string(),
            3 => (population - population / 2).to_string(),
            34 => population.div_ceil(2).to_string(),
            _ if is_suppressed => "*".into(),
            _ => (population / 5).to_string(),
        };
        let suppression_code = if is_suppressed { 2 } else { 0 };
        let values: Vec<_> = (1..=VALUE_COLUMN_COUNT).map(format_value).collect();
        format!("{code},{suppression_code},,,{}\r\n", values.join(","))
    });
    let text = format!(
        "KEY_CODE,HTKSYORI,HTKSAKI,GASSAN,{}\r\n,,,,　人口（総数）{}\r\n{}",
        names.join(","),
        ",　架空".repeat(VALUE_COLUMN_COUNT - 1),
        rows.collect::<String>()
    );
    Ok((
        format!("{stem}.zip"),
        pack::build_zip([(format!("{stem}.txt"), pack::encode_cp932(&text))])?,
    ))
}
