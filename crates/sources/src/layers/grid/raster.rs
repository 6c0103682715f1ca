//! Collects the rows of one file of a grid layer into a raster.

use std::fmt::Display;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use tochi_formats::FileEntry;
use tochi_geo::{Cell, FirstMesh};
use tochi_model::{Check, Diagnostic, Diagnostics, InputError, SkipReason};
use tochi_tiles::grid::{Category, Raster};

use crate::parse::{AddedCodes, RowCounts, UnlistedCodes};
use crate::recipe::GridLayout;

/// Marks a cell that has a row but no data, while a file is being read.
pub(super) const OUTSIDE_SURVEY: u8 = u8::MAX;

/// Maps the codes of one edition to cell values, fast enough for millions of rows.
pub(super) struct RasterBuilder<'a> {
    pub grid: &'a GridLayout,
    pub mesh: FirstMesh,
    code_list_name: String,
    /// The cell value of each code, by [`pack_code`].
    values_by_code: FxHashMap<u64, u8>,
    unknown_codes: UnlistedCodes,
    raster: Raster,
    row_count: usize,
    repeats: Diagnostic,
    unsurveyed: Diagnostic,
}

/// Packs `code` and its length into an integer, which is unique for up to seven bytes.
#[inline]
fn pack_code(code: &[u8]) -> u64 {
    code.iter()
        .take(7)
        .fold(code.len() as u64, |key, byte| key << 8 | u64::from(byte.to_ascii_uppercase()))
}

impl<'a> RasterBuilder<'a> {
    /// Creates a builder whose cell values index `categories`, starting at 1.
    pub fn new(
        grid: &'a GridLayout,
        mesh: FirstMesh,
        categories: &[Category],
        codes: &AddedCodes,
        code_list_name: String,
    ) -> Self {
        let classified = categories.iter().map(|category| &category.code).zip(1..OUTSIDE_SURVEY);
        // An operator can add a code with the meaning "unknown", which then counts as no data.
        let added_codes = codes.list_codes(&code_list_name);
        let without_class = added_codes.filter(|(_, class)| class.is_none()).map(|(code, _)| code);
        let no_data = without_class.chain(&grid.no_data).map(|code| (code, OUTSIDE_SURVEY));
        let values_by_code = no_data
            .chain(classified)
            .map(|(code, value)| (pack_code(code.as_bytes()), value))
            .collect();
        Self {
            grid,
            mesh,
            code_list_name,
            values_by_code,
            unknown_codes: UnlistedCodes::default(),
            raster: Raster::empty(grid.cell),
            row_count: 0,
            repeats: Diagnostic::default(),
            unsurveyed: Diagnostic::default(),
        }
    }

    /// Returns the cell value of `code`. An unknown one is recorded with `location`, and has no data.
    #[inline]
    pub fn look_up_code(&mut self, code: &[u8], location: impl Display) -> u8 {
        match self.values_by_code.get(&pack_code(code)) {
            Some(&value) => value,
            None => self.record_unknown_code(code, location),
        }
    }

    #[cold]
    fn record_unknown_code(&mut self, code: &[u8], location: impl Display) -> u8 {
        self.unknown_codes.add(&self.code_list_name, &code.escape_ascii().to_string(), location);
        OUTSIDE_SURVEY
    }

    /// Sets the cell with `mesh_code` to `value`, and returns it. `build_error` adds the row's location.
    #[inline]
    pub fn add_cell(
        &mut self,
        mesh_code: &[u8],
        value: u8,
        build_error: impl FnOnce(String) -> InputError,
    ) -> Result<Cell, InputError> {
        let size = self.grid.cell;
        let mesh = self.mesh;
        let code = mesh_code.escape_ascii();
        let Some(cell) = Cell::parse(mesh_code, size).filter(|cell| cell.mesh == mesh) else {
            let cause = format!(
                "\"{code}\" is not the code of a {size} cell in mesh {mesh}, where the shapes lie"
            );
            return Err(build_error(cause).with_check(Check::Area));
        };
        let index = self.raster.cell_index(cell);
        match std::mem::replace(&mut self.raster.cells[index], value) {
            0 if value == OUTSIDE_SURVEY => self.unsurveyed.add(code),
            0 => {}
            earlier if earlier == value => self.repeats.add(code),
            _ => return Err(build_error(format!("cell {code} already has another code"))),
        }
        self.row_count += 1;
        Ok(cell)
    }

    /// Returns the raster, in which 0 means no data. Fails if `file` had an unknown code or no row.
    pub fn finish(self, file: &FileEntry) -> Result<(Raster, RowCounts)> {
        let Self { unknown_codes, mut raster, row_count, repeats, unsurveyed, .. } = self;
        unknown_codes.ensure_empty()?;
        ensure!(row_count > 0, file.error("the table has no rows").with_check(Check::Empty));
        for cell in &mut raster.cells {
            *cell = if *cell == OUTSIDE_SURVEY { 0 } else { *cell };
        }
        let mut diagnostics = Diagnostics::default();
        diagnostics.extend_skipped(
            SkipReason::new("cells", "outside the survey, or of no known class"),
            unsurveyed,
        );
        diagnostics.extend_skipped(SkipReason::new("cells", "an exact repeat of another"), repeats);
        let stored_count = raster.count_cells_with_data() as usize;
        let row_counts = RowCounts::validate_counts(file, row_count, stored_count, diagnostics)?;
        Ok((raster, row_counts))
    }
}
