//! Writes tables by grid square (mesh): the earthquake data of J-SHIS, and the population projection of
//! National Land Numerical Information (国土数値情報).

use anyhow::{Context, Result};
use tochi_geo::{Cell, CellSize, Datum, Municipality};

use crate::ksj;
use crate::pack::{self, File};

const JSHIS_CELL_SIZE: CellSize = CellSize::QuarterKilometre;
/// The age groups of a cell with fewer people than this are suppressed.
const MIN_DISCLOSED_POPULATION: f64 = 5.0;
/// The column prefix of each age group (0 to 14, 15 to 64, from 65, from 75), and its share.
const AGE_GROUPS: [(&str, f64); 4] = [("PTA", 0.1), ("PTB", 0.5), ("PTC", 0.4), ("PTD", 0.25)];
const PROJECTION_COLUMN_WIDTH: u8 = 12;

/// Returns the zipped hazard map of one first-order mesh. Each of `cells` is a cell of 250 m and its
/// 30-year probability of intensity 6 Lower. The other intensities have powers of that probability.
pub fn build_hazard_map(year: u16, cells: &[(Cell, f64)]) -> Result<File> {
    let rows = cells.iter().map(|&(cell, probability)| {
        let values = [0.125, 0.5, 1.0, 2.0].map(|power| format!("{:.6e}", probability.powf(power)));
        (cell, format!("{}, 6.0", values.join(", ")))
    });
    let header = "# CODE, T30_I45_PS, T30_I50_PS, T30_I55_PS, T30_I60_PS, T30_P03_SI";
    build_jshis_table(&format!("P-Y{year}-MAP-AVR-TTL_MTTL"), header, rows.collect())
}

/// Returns the zipped surface ground data of one first-order mesh. Each of `cells` is a cell of 250 m,
/// its landform code, and its AVS30 in m/s. Code 0 is the sea, whose numbers are written as 0.
pub fn build_surface_ground(cells: &[(Cell, u8, f64)]) -> Result<File> {
    let rows = cells.iter().map(|&(cell, landform, avs30)| {
        // The amplification is relative to bedrock of 400 m/s.
        let [avs30, amplification] =
            if landform == 0 { [0.0; 2] } else { [avs30, (400.0 / avs30).powf(0.852)] };
        (cell, format!("{landform:2},{avs30:6.1},{amplification:7.4},-,0"))
    });
    let header =
        "#\r\n# VER. = 1.0\r\n# SYNTHETIC\r\n#\r\n# CODE, JCODE, AVS, ARV, AVS_EB, AVS_REF";
    build_jshis_table("Z-V4-JAPAN-AMP-VS400_M250", header, rows.collect())
}

/// Returns the ZIP of `dataset` for the mesh of the first of `rows`. A row is a cell and its values.
fn build_jshis_table(dataset: &str, header: &str, rows: Vec<(Cell, String)>) -> Result<File> {
    let (first_cell, _) = rows.first().context("a table needs at least one cell")?;
    let stem = format!("{dataset}-{}", first_cell.mesh);
    let lines = rows
        .into_iter()
        .map(|(cell, values)| format!("{}, {values}\r\n", cell.code(JSHIS_CELL_SIZE)));
    let text = format!("{header}\r\n{}", lines.collect::<Vec<_>>().concat());
    Ok((format!("{stem}.zip"), pack::build_zip([(format!("{stem}/{stem}.csv"), text.into())])?))
}

/// Returns the zipped projection of the prefecture of `municipality`. Each of `cells` is a cell of `size`
/// with its population in 2020 and in 2050, between and after which the change is linear. In a year with
/// fewer than five people, a cell's age groups are suppressed and added to those of the first cell.
pub fn build_population_projection(
    municipality: &str,
    size: CellSize,
    cells: &[(Cell, f64, f64)],
) -> Result<File> {
    let prefecture = municipality.parse::<Municipality>()?.prefecture_code();
    let size_name = match size {
        CellSize::Kilometre => "1km",
        CellSize::HalfKilometre => "500m",
        _ => "250m",
    };
    let mut names = Vec::from(["MESH_ID", "SHICODE", "PTN_2020"].map(String::from));
    let mut rows: Vec<_> = cells
        .iter()
        .map(|&(cell, base, _)| {
            let values =
                vec![cell.code(size).to_string(), municipality.into(), format!("{base:.4}")];
            (cell.vertices(size).to_vec(), values)
        })
        .collect();
    let recipient = cells.first().context("a projection needs at least one cell")?.0.code(size);
    for year in (2025..=2070_u16).step_by(5) {
        names.extend([format!("HITOKU{year}"), format!("GASSAN{year}"), format!("PTN_{year}")]);
        names.extend(AGE_GROUPS.map(|(prefix, _)| format!("{prefix}_{year}")));
        let elapsed = f64::from(year - 2020) / 30.0;
        let totals: Vec<_> = cells
            .iter()
            .map(|&(_, base, projected)| (base + (projected - base) * elapsed).max(0.0))
            .collect();
        let is_suppressed = |total: f64| total > 0.0 && total < MIN_DISCLOSED_POPULATION;
        let moved: f64 = totals[1..].iter().filter(|&&total| is_suppressed(total)).sum();
        for (index, ((_, values), total)) in rows.iter_mut().zip(totals).enumerate() {
            let (mark, added_to, disclosed) = match index {
                0 if moved > 0.0 => ("@", String::new(), total + moved),
                1.. if is_suppressed(total) => ("*", recipient.to_string(), 0.0),
                _ => ("", String::new(), total),
            };
            values.extend([mark.into(), added_to, format!("{total:.4}")]);
            values.extend(AGE_GROUPS.map(|(_, share)| format!("{:.4}", disclosed * share)));
        }
    }
    let stem = format!("{size_name}_mesh_2024_{prefecture}");
    let columns: Vec<_> = names.iter().map(|name| (&**name, PROJECTION_COLUMN_WIDTH)).collect();
    let shapefile = pack::build_shapefile(&stem, Some(Datum::Jgd), &columns, rows);
    ksj::build_zip_archive(&format!("{stem}_SHP"), [shapefile])
}
