//! Implements `tochi match`, which adds the building and the main values of the site report to each
//! row of a user's spreadsheet.

mod input_columns;
mod layer_columns;
mod missing_data;
mod output_columns;
mod row_query;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rayon::prelude::*;
use tochi_formats::table::spreadsheet::Spreadsheet;
use tochi_formats::{FileEntry, Value};
use tochi_geo::MeshCode;
use tochi_model::{Lang, Source};
use tochi_store::{Store, Tx};

pub use self::input_columns::ColumnOverrides;
use self::input_columns::InputColumns;
pub use self::missing_data::MissingData;
use self::output_columns::OutputLayout;
use self::row_query::QueryReader;
use crate::geocode::locate::{Certainty, LocationQuery, LocationResult, Locator};
use crate::layers::reader::LayerReader;
use crate::site_report::Reporter;

/// The number of rows in one parallel task, which has its own transaction and gazetteer.
const ROWS_PER_TASK: usize = 1000;

/// A user's spreadsheet with its detected input columns.
pub struct BatchMatcher {
    sheet: Spreadsheet,
    columns: InputColumns,
}

/// The results for all rows of a spreadsheet.
pub struct MatchResults {
    /// The number of rows that were resolved with each certainty.
    pub counts: BTreeMap<Certainty, u64>,
    pub missing: MissingData,
    headings: Vec<String>,
    rows: Vec<Vec<Value>>,
    /// The credit and the caveat of each loaded layer and source.
    pub notices: BTreeSet<String>,
}

/// A row's query, or its final result if the row is invalid.
struct InputRow {
    index: usize,
    query: Result<LocationQuery, Box<LocationResult>>,
}

/// The results of one parallel task.
#[derive(Default)]
struct TaskResults {
    rows: Vec<OutputRow>,
    missing: MissingData,
    /// The sources of the buildings' own hazards and zoning.
    building_sources: BTreeSet<Source>,
}

struct OutputRow {
    index: usize,
    certainty: Certainty,
    cells: Vec<Value>,
}

impl BatchMatcher {
    /// Reads the worksheet `sheet_name` of `entry`, or else the first one that has input columns.
    pub fn read(
        entry: &FileEntry,
        sheet_name: Option<&str>,
        overrides: &ColumnOverrides,
    ) -> Result<Self> {
        if let Some(sheet) = Spreadsheet::read(entry, sheet_name, |headings| {
            overrides.count_input_columns(headings)
        })? && let Some(columns) =
            overrides.detect_columns(&sheet.header).map_err(|error| entry.error(error))?
        {
            return Ok(Self { sheet, columns });
        }
        let requested: Vec<_> = overrides
            .id
            .iter()
            .chain(&overrides.address)
            .chain(&overrides.name)
            .map(String::as_str)
            .collect();
        let cause = if requested.is_empty() {
            "the file has no column such as 住所, address, 建物名, name, 緯度 and 経度, or asset_id; say which with --address, --name or --id".into()
        } else {
            format!(
                "no header row with the columns {} is among the first rows",
                requested.join(", ")
            )
        };
        Err(entry.error(cause).into())
    }

    /// Returns the headings of the columns that locate a row.
    pub fn list_input_headings(&self) -> Vec<&str> {
        self.columns.indexes().map(|index| self.sheet.header[index].as_str()).collect()
    }

    /// Locates every row in parallel, and builds its output cells in `lang`.
    pub fn match_rows(&self, store: &Store, lang: Lang) -> Result<MatchResults> {
        let layer_reader = LayerReader::new(&store.layers);
        let reporter = store.db.read(|tx| Reporter::new(tx, &layer_reader))?;
        let mut layout = OutputLayout::new(&reporter, lang);
        let query_reader = QueryReader::new(&self.columns, &self.sheet.preamble);
        let mut input_rows: Vec<_> = self
            .sheet
            .rows
            .iter()
            .enumerate()
            .map(|(index, row)| InputRow { index, query: query_reader.parse_query(row) })
            .collect();
        // Rows with similar addresses are mostly near each other, so sorting them improves cache hits.
        input_rows.sort_by_cached_key(|row| {
            let query = row.query.as_ref().ok()?;
            Some((
                query.point.map(|point| MeshCode::containing(point).key()),
                query.address.clone(),
            ))
        });
        let task_results = input_rows
            .into_par_iter()
            .chunks(ROWS_PER_TASK)
            .map(|rows| store.db.read(|tx| match_task_rows(tx, &reporter, &layout, rows)))
            .collect::<Result<Vec<_>>>()?;

        let mut missing = MissingData::default();
        let mut output_rows = Vec::new();
        let mut building_sources = BTreeSet::new();
        for task in task_results {
            output_rows.extend(task.rows);
            building_sources.extend(task.building_sources);
            for (area, sources) in task.missing.by_area {
                missing.add_sources(&area, sources);
            }
        }
        output_rows.sort_unstable_by_key(|row| row.index);
        let mut counts = BTreeMap::new();
        for row in &output_rows {
            *counts.entry(row.certainty).or_default() += 1;
        }
        let mut rows: Vec<_> = output_rows.into_iter().map(|row| row.cells).collect();
        layout.remove_unused_columns(&mut rows);
        Ok(MatchResults {
            counts,
            missing,
            headings: layout.list_headings(),
            rows,
            notices: store.db.read(|tx| layout.list_notices(tx, &building_sources))?,
        })
    }

    /// Returns the user's spreadsheet with the columns of `results` appended. A heading that already
    /// exists gets the prefix `tochi_`.
    pub fn append_results(self, results: MatchResults) -> Spreadsheet {
        let mut sheet = self.sheet;
        for mut heading in results.headings {
            while sheet.header.iter().any(|existing| existing.eq_ignore_ascii_case(&heading)) {
                heading.insert_str(0, "tochi_");
            }
            sheet.header.push(heading);
        }
        for (row, cells) in sheet.rows.iter_mut().zip(results.rows) {
            row.extend(cells);
        }
        Spreadsheet { notes: Vec::from_iter(results.notices), ..sheet }
    }
}

/// Matches the rows of one task, and returns their output with the data that is missing for them.
fn match_task_rows(
    tx: &dyn Tx,
    reporter: &Reporter<'_>,
    layout: &OutputLayout<'_>,
    input_rows: Vec<InputRow>,
) -> Result<TaskResults> {
    let mut locator = Locator::new(tx)?;
    let mut task = TaskResults::default();
    for InputRow { index, query } in input_rows {
        let (mut result, input_address) = match query {
            Ok(query) => (locator.locate(&query)?, query.address),
            Err(result) => (*result, String::new()),
        };
        let subject = result.subject.take();
        let page = subject.as_ref().map(|subject| Reporter::load_page(tx, subject));
        let page = page.transpose()?.flatten();
        let point = subject.as_ref().map(|subject| subject.point);
        let report = subject
            .map(|subject| reporter.build_findings(tx, subject, page.as_ref()))
            .transpose()?;
        let findings = report.iter().flat_map(|report| report.hazards.iter().chain(&report.zoning));
        let features = findings.flat_map(|finding| &finding.features);
        task.building_sources.extend(features.filter_map(|feature| feature.source));
        task.missing.record_row(&input_address, &result, point, report.as_ref());
        let cells = layout.build_row(&result, page.as_ref(), report.as_ref())?;
        task.rows.push(OutputRow { index, certainty: result.certainty, cells });
    }
    Ok(task)
}
