//! Reads the worksheets of an xlsx workbook, within the size limits.

use std::collections::{BTreeMap, HashMap};
use std::io::Cursor;
use std::sync::Arc;

use anyhow::{Result, ensure};
use calamine::{Data, DataType, Reader, SheetType, Xlsx};

use super::TextTable;
use super::cell::{Cell, format_date};
use super::limits::{BYTES_PER_CELL, check_cell_count, read_bytes};
use super::number_format::NumberFormat;
use crate::{FileEntry, Text};

const MAX_UNCOMPRESSED_BYTES: u64 = 1 << 30;
/// The units that a workbook may show only through a cell's number format. Without 坪 (tsubo, about
/// 3.3 m²), an area would be read as square metres.
const NUMBER_FORMAT_UNITS: [&str; 1] = ["坪"];

/// A row's 1-based number, and its cells up to the last that has a value.
pub(crate) type WorksheetRow = (u64, Vec<Cell>);

pub(crate) struct Worksheet {
    pub name: String,
    pub rows: Vec<WorksheetRow>,
}

/// Reads every worksheet of `entry`. The value of a merged range is repeated in each of its cells.
pub(crate) fn read_worksheets(entry: &FileEntry) -> Result<Vec<Worksheet>> {
    Ok(parse_worksheets(read_workbook_bytes(entry)?).map_err(|error| entry.error(error))?)
}

/// Reads every worksheet of `entry` as text from which quantities are parsed. A number is bare, except
/// for one of [`NUMBER_FORMAT_UNITS`] that its format displays, and a date has no time.
pub(super) fn read_quantity_tables(entry: &FileEntry) -> Result<Vec<TextTable>> {
    let format_quantity = |cell: &Cell| match (&cell.value, &cell.format) {
        (Data::DateTime(time), _) => format_date(time),
        (Data::Float(number), Some(format)) => {
            let unit = NUMBER_FORMAT_UNITS.into_iter().find(|&unit| format.code.contains(unit));
            format!("{number}{}", unit.unwrap_or_default())
        }
        (value, _) => value.to_string(),
    };
    let format_row =
        |(line, cells): WorksheetRow| (line, cells.iter().map(format_quantity).collect());
    let sheets = read_worksheets(entry)?.into_iter();
    Ok(sheets.map(|sheet| sheet.rows.into_iter().map(format_row).collect()).collect())
}

/// Returns the trimmed text of `cells`, as candidates for column names.
pub(crate) fn format_headings(cells: &[Cell]) -> Vec<Text> {
    cells.iter().map(|cell| cell.format_text().trim().into()).collect()
}

/// Reads an xlsx file and decompresses each member once to verify it, because `calamine` enforces
/// neither a member's declared size nor any limit.
fn read_workbook_bytes(entry: &FileEntry) -> Result<Vec<u8>> {
    let bytes = read_bytes(entry)?;
    let mut uncompressed_bytes = 0u64;
    for member in entry.clone().list_members()? {
        uncompressed_bytes = uncompressed_bytes.saturating_add(member.size());
        ensure!(
            uncompressed_bytes <= MAX_UNCOMPRESSED_BYTES,
            entry.error("the uncompressed workbook exceeds the limit of 1 GiB")
        );
        std::io::copy(&mut member.open()?, &mut std::io::sink())
            .map_err(|error| member.error(error))?;
    }
    Ok(bytes)
}

fn parse_worksheets(bytes: Vec<u8>) -> Result<Vec<Worksheet>> {
    let mut workbook = Xlsx::new(Cursor::new(bytes))?;
    let mut sheets = Vec::new();
    let mut cell_count = 0;
    let mut formats_by_style = HashMap::new();
    // A sheet that consists of a chart has no cells to read.
    let worksheets =
        workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names: Vec<_> = worksheets.map(|sheet| sheet.name.clone()).collect();
    for name in names {
        // Read cell by cell: with one outlying cell, a dense range would have billions of cells.
        let mut rows = BTreeMap::<u32, Vec<Cell>>::new();
        let mut set_cell =
            |rows: &mut BTreeMap<u32, Vec<Cell>>, (row, column): (u32, u32), cell: Cell| {
                let cells = rows.entry(row).or_default();
                // Count the padding before the cell, the cell itself, and its text.
                cell_count += (column as usize + 1).saturating_sub(cells.len()).max(1);
                cell_count += cell.value.get_string().map_or(0, str::len) / BYTES_PER_CELL;
                check_cell_count(cell_count)?;
                cells.resize(cells.len().max(column as usize + 1), Cell::default());
                cells[column as usize] = cell;
                anyhow::Ok(())
            };
        let mut cells = workbook.worksheet_cells_reader(&name)?;
        while let Some((cell, style)) = cells.next_cell_with_style_id()? {
            let value = Data::from(cell.get_value().clone());
            let parse_format = || {
                let format = cells.styles().get(style)?.number_format.as_ref()?;
                Some(Arc::new(NumberFormat::new(&format.format_code)))
            };
            let format = match value {
                Data::Empty => continue,
                Data::Float(_) => {
                    formats_by_style.entry(style).or_insert_with(parse_format).clone()
                }
                _ => None,
            };
            set_cell(&mut rows, cell.get_position(), Cell { value, format })?;
        }
        drop(cells);
        for merged in workbook.merge_cells_by_sheet_name(&name)? {
            let (first_row, first_column) = merged.start;
            let (last_row, last_column) = merged.end;
            let top_left = rows.get(&first_row).and_then(|cells| cells.get(first_column as usize));
            let Some(cell) = top_left.filter(|cell| !cell.format_value().is_empty()).cloned()
            else {
                continue;
            };
            for row in first_row..=last_row {
                (first_column..=last_column)
                    .try_for_each(|column| set_cell(&mut rows, (row, column), cell.clone()))?;
            }
        }
        let rows = rows.into_iter().map(|(row, cells)| (u64::from(row) + 1, cells)).collect();
        sheets.push(Worksheet { name, rows });
    }
    Ok(sheets)
}
