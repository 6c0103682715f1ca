//! Writes the 100 m land-use grid (dataset L03-b), in the published layout of each year. One download
//! covers a first-order mesh, a JIS X 0410 grid square of 800 × 800 cells.

use anyhow::Result;
use rayon::prelude::*;
use tochi_geo::{Cell, CellSize, Datum, FirstMesh};

use crate::Ring;
use crate::noise::noise;
use crate::pack::{self, File};

/// The years of the published editions.
pub const YEARS: [u16; 9] = [1976, 1987, 1991, 1997, 2006, 2009, 2014, 2016, 2021];
const CELL_SIZE: CellSize = CellSize::HundredMetres;

/// A land-use class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LandCover {
    Paddy,
    Field,
    Forest,
    Wasteland,
    Buildings,
    Road,
    Railway,
    Other,
    River,
    Beach,
    Sea,
    GolfCourse,
}

impl LandCover {
    pub const ALL: [Self; 12] = {
        use LandCover::{
            Beach, Buildings, Field, Forest, GolfCourse, Other, Paddy, Railway, River, Road, Sea,
            Wasteland,
        };
        [
            Paddy, Field, Forest, Wasteland, Buildings, Road, Railway, Other, River, Beach, Sea,
            GolfCourse,
        ]
    };

    /// Returns the code of the class in the edition of `year`.
    pub fn code(self, year: u16) -> &'static str {
        // The codes are in the order of the variants.
        let codes = match year {
            ..=1976 => ["1", "2", "5", "6", "7", "9", "9", "A", "C", "E", "F", "A"],
            1977..=1987 => ["1", "2", "5", "6", "7", "9", "9", "A", "B", "E", "F", "A"],
            1988..=2006 => ["1", "2", "5", "6", "7", "9", "9", "A", "B", "E", "F", "G"],
            _ => [
                "0100", "0200", "0500", "0600", "0700", "0901", "0902", "1000", "1100", "1400",
                "1500", "1600",
            ],
        };
        codes[self as usize]
    }
}

/// Returns the datum of the edition of `year`. The first four exist only in the Tokyo datum.
pub fn get_datum(year: u16) -> Datum {
    if year < 2006 { Datum::Tokyo } else { Datum::Jgd }
}

/// Returns the cells of `mesh` within `columns` and `rows`, sorted by code as in published files.
pub fn list_cells(
    mesh: FirstMesh,
    columns: std::ops::Range<u16>,
    rows: std::ops::Range<u16>,
) -> Vec<Cell> {
    let mut cells: Vec<_> = rows
        .flat_map(|row| columns.clone().map(move |column| Cell { mesh, column, row }))
        .collect();
    cells.sort_by_cached_key(|cell| cell.code(CELL_SIZE));
    cells
}

/// Returns the four corners of `cell`, clockwise from the south-west.
pub fn get_outline(cell: Cell) -> Ring {
    [[0.0, 0.0], [0.0, 1.0], [1.0, 1.0], [1.0, 0.0]]
        .map(|[east, north]| cell.position(CELL_SIZE, east, north))
        .to_vec()
}

/// Gives each of `cells` a class code: large regions, patches a few cells wide, and some single cells.
pub fn assign_classes(seed: u64, year: u16, cells: Vec<Cell>) -> Vec<(Cell, &'static str)> {
    // Each class has its own noise field, and the highest score wins. The bias sets its frequency.
    const CLASS_BIAS: [f64; 12] =
        [0.3, 0.25, 0.7, -0.15, 0.5, -0.25, -0.35, 0.1, 0.0, -0.45, 0.0, -0.3];
    let pick_cover = |cell: Cell| {
        let (x, y) = (f64::from(cell.column), f64::from(cell.row));
        let score = |cover: LandCover| {
            let sample_noise = |octave: u64, scale: f64| {
                noise(seed * 64 + cover as u64 * 4 + octave, x / scale, y / scale)
            };
            CLASS_BIAS[cover as usize]
                + sample_noise(0, 60.0)
                + 0.75 * sample_noise(1, 5.0)
                + 0.1 * sample_noise(2, 1.0)
        };
        LandCover::ALL
            .map(|cover| (score(cover), cover))
            .into_iter()
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(LandCover::Sea, |best| best.1)
    };
    cells.into_par_iter().map(|cell| (cell, pick_cover(cell).code(year))).collect()
}

/// Returns the files in the ZIP of one mesh.
pub fn build_members(year: u16, mesh: FirstMesh, cells: &[(Cell, &str)]) -> Result<Vec<File>> {
    let suffix = match year {
        ..2006 => "_LandUseSubdivisionMesh",
        2006 => "-jgd_LandUseSubdivisionMesh",
        _ => "",
    };
    let columns: &[_] = match year {
        ..=2006 => &[("L03b_001", 10), ("L03b_002", 4)],
        2007..=2014 => &[("メッシュ", 10), ("土地利用種", 4)],
        2015..=2016 => &[("メッシュ", 10), ("土地利用種", 4), ("撮影年月日", 8)],
        _ => &[("L03b_001", 10), ("L03b_002", 4), ("L03b_003", 8)],
    };
    let stem = format!("L03-b-{:02}_{mesh}", year % 100);
    let rows = cells.iter().map(|&(cell, code)| {
        (
            get_outline(cell),
            vec![cell.code(CELL_SIZE).to_string(), code.into(), format!("{year}0401")],
        )
    });
    let mut members =
        vec![(format!("KS-META-{stem}.xml"), b"<metadata>synthetic</metadata>".to_vec())];
    // The 1976 edition has no `.prj` file.
    members.extend(pack::build_shapefile(
        &(stem + suffix),
        (year != 1976).then(|| get_datum(year)),
        columns,
        rows,
    )?);
    Ok(members)
}

/// Returns the ZIP of one mesh, under its published name.
pub fn build_zip_archive(year: u16, mesh: FirstMesh, cells: &[(Cell, &str)]) -> Result<File> {
    let suffix = match year {
        ..2006 => "",
        2006..2021 => "-jgd",
        _ => "-jgd2011",
    };
    Ok((
        format!("L03-b-{:02}_{mesh}{suffix}_GML.zip", year % 100),
        pack::build_zip(build_members(year, mesh, cells)?)?,
    ))
}
