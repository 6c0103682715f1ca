//! Parses detected files to summarize their contents for `tochi inspect`. Nothing is stored.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;
use tochi_geo::{Bounds, Datum, Shape};
use tochi_model::{Diagnostics, Edition, Lang, Record, Source};

use crate::layers::grid::GridFile;
use crate::parse::AddedCodes;
use crate::recipe::{DataSource, Recipe};
use crate::registry::read_records;
use crate::source::DetectedInput;

/// The contents of one unit: the files that `tochi ingest` would admit together.
#[derive(Serialize)]
pub struct DatasetSummary {
    pub name: String,
    pub source: String,
    pub edition: Option<Edition>,
    pub files: u64,
    /// The number of buildings, areas, or cells with data.
    pub records: u64,
    /// The datum of `bounds` for a grid. Other bounds are in JGD.
    pub datum: Option<Datum>,
    pub bounds: Option<[f64; 4]>,
    /// The number of records that have each field, or of cells that have each code.
    pub counts: BTreeMap<String, u64>,
    pub notes: Vec<String>,
}

/// The statistics of one file, or their sum over a unit.
struct FileStatistics {
    /// The edition in the contents of the first file.
    edition: Edition,
    file_count: u64,
    record_count: u64,
    datum: Option<Datum>,
    bounds: Bounds,
    counts: BTreeMap<String, u64>,
    diagnostics: Diagnostics,
}

impl FileStatistics {
    fn merge(&mut self, other: Self) {
        self.file_count += other.file_count;
        self.record_count += other.record_count;
        self.bounds = self.bounds.union(other.bounds);
        self.diagnostics.merge(other.diagnostics);
        for (name, count) in other.counts {
            *self.counts.entry(name).or_default() += count;
        }
    }
}

/// Returns one summary for each unit among `inputs`. `edition` overrides the detected editions, and
/// `on_read` is called after each file.
pub fn describe_datasets(
    inputs: &[DetectedInput],
    edition: Option<&Edition>,
    on_read: impl Fn(&DetectedInput) + Sync,
) -> Result<Vec<DatasetSummary>> {
    let all_statistics: Vec<_> = inputs
        .par_iter()
        .with_max_len(1)
        .map(|input| {
            let statistics = match &input.source {
                DataSource::Registry(source) => compute_record_statistics(*source, input)?,
                DataSource::Layer(recipe) => compute_grid_statistics(recipe, input, edition)?,
            };
            on_read(input);
            Ok(statistics)
        })
        .collect::<Result<_>>()?;
    let mut units = BTreeMap::<_, (&DetectedInput, FileStatistics)>::new();
    for (input, statistics) in inputs.iter().zip(all_statistics) {
        match units.entry(&input.unit_path) {
            Entry::Occupied(mut unit) => unit.get_mut().1.merge(statistics),
            Entry::Vacant(unit) => drop(unit.insert((input, statistics))),
        }
    }
    let summaries = units.into_values().map(|(first, total)| DatasetSummary {
        name: first.unit_name.clone(),
        source: first.source.name().into(),
        edition: [edition, Some(&first.edition), Some(&total.edition)]
            .into_iter()
            .flatten()
            .find(|edition| edition.is_dated())
            .cloned(),
        files: total.file_count,
        records: total.record_count,
        datum: total.datum,
        bounds: (total.bounds != Bounds::EMPTY).then(|| total.bounds.to_degrees()),
        counts: total.counts,
        notes: total.diagnostics.format_lines().collect(),
    });
    Ok(summaries.collect())
}

fn compute_record_statistics(source: Source, input: &DetectedInput) -> Result<FileStatistics> {
    let result = read_records(source, &input.document, None, &AddedCodes::default())?;
    let mut field_counts = BTreeMap::<_, u64>::new();
    for fact in result.records.iter().flat_map(|record| &record.facts) {
        *field_counts.entry(fact.field).or_default() += 1;
    }
    let shapes = result.records.iter().filter_map(Record::shape);
    Ok(FileStatistics {
        file_count: 1,
        record_count: result.count_records() as u64,
        datum: None,
        bounds: shapes.map(Shape::bounds).fold(Bounds::EMPTY, Bounds::union),
        counts: field_counts
            .into_iter()
            .map(|(field, count)| (field.label(Lang::En).to_owned(), count))
            .collect(),
        edition: result.edition,
        diagnostics: result.diagnostics,
    })
}

fn compute_grid_statistics(
    recipe: &Recipe,
    input: &DetectedInput,
    edition: Option<&Edition>,
) -> Result<FileStatistics> {
    // A file without a year is decoded with the newest code table.
    let newest_year = recipe.grid()?.editions.keys().last().copied();
    let fallback_edition =
        if input.edition.is_dated() { None } else { newest_year.map(Edition::from_year) };
    let codes = AddedCodes::default();
    let file =
        GridFile::open(recipe, &input.document, edition.or(fallback_edition.as_ref()), &codes)?;
    let (raster, _row_counts) = file.read_raster()?;
    let mut histogram = [0; u8::MAX as usize + 1];
    for value in raster.cells {
        histogram[usize::from(value)] += 1;
    }
    // The value 0 is a cell without data.
    let category_counts = &histogram[1..];
    let categories = file.list_categories()?.into_iter().zip(category_counts);
    Ok(FileStatistics {
        edition: Edition::default(),
        file_count: 1,
        record_count: category_counts.iter().sum(),
        datum: Some(file.datum),
        bounds: match input.document.as_shapefile() {
            Ok(shapefile) => Bounds::from_degrees(shapefile.read_bounds()?),
            Err(_) => Bounds::from_degrees(file.mesh.to_degrees()),
        },
        counts: categories
            .filter(|&(_, &count)| count > 0)
            .map(|(category, &count)| (format!("{} {}", category.code, category.class), count))
            .collect(),
        diagnostics: Diagnostics::default(),
    })
}
