//! Reads and merges e-Stat's census tables for the standard grid (mesh, JIS X 0410). A cell's geometry
//! is computed from its code.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, bail, ensure};
use tochi_formats::table::csv::{CsvReader, CsvRow};
use tochi_formats::{Feature, FileEntry, Text, Value};
use tochi_geo::{Cell, CellSize, Municipality, Region};
use tochi_model::Check;
use tochi_model::layer::{CLASS, Drawing, MESH_CODE, TownCentroids};

use super::merge::{combine_cells, select_best};
use super::{compute_side_m, encode_cell};
use crate::http::{Client, DownloadSpec, Probe};
use crate::layers::fetch::{Selection, SelectionAxis, census};
use crate::layers::fields::build_layout_error;
use crate::layers::merge::FileFeatures;
use crate::layers::reader::LayerReader;
use crate::layers::{FeatureCollector, ReadContext, build_properties, numbers, to_text_value};
use crate::parse::{Document, is_same_heading};
use crate::recipe::{ColumnNames, FeatureLayout, FileLayout, Recipe};

const KEY_COLUMN: &str = "KEY_CODE";
const COUNT_FIELDS: [&str; 7] =
    ["population", "men", "women", "households", "age_0_14", "age_15_64", "age_65_up"];
const DENSITY_FIELD: &str = "people_per_km2";
/// The class of a cell whose total population is suppressed for privacy.
const SUPPRESSED_CLASS: &str = "hidden";
/// Lists the prefectures whose residents a cell counts. It is null for a file of a whole mesh.
const PREFECTURES_FIELD: &str = "prefectures";
/// The position of the table ID in a file name such as `tblT001142Q5339.txt`.
const TABLE_ID_RANGE: Range<usize> = 3..10;

pub(in crate::layers) struct PopulationReader;

impl LayerReader for PopulationReader {
    fn read_file(&self, _document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
        read_table(collector)
    }

    fn matches_file_name(&self, recipe: &Recipe, file: &FileEntry) -> bool {
        recipe.matches_file(file)
            && ["txt", "csv", "tsv"].iter().any(|extension| file.has_extension(extension))
    }

    fn merges_partitions(&self) -> bool {
        true
    }

    fn merge_files(
        &self,
        recipe: &Recipe,
        files: Vec<FileFeatures<'_>>,
        _town_centroids: &TownCentroids,
    ) -> Vec<Feature> {
        merge_cells(recipe, files)
    }

    fn drawing(&self, _layout: &FeatureLayout) -> Drawing {
        Drawing::Cells
    }

    fn record_noun(&self) -> &'static str {
        "cell"
    }

    fn selection_axis(&self) -> Option<SelectionAxis> {
        Some(SelectionAxis::Mesh)
    }

    fn plan_probes(&self, recipe: &Recipe) -> Vec<Probe> {
        vec![census::plan_probe(recipe)]
    }

    fn list_downloads(
        &self,
        client: &Client<'_>,
        recipe: &Recipe,
        selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        census::list_tables(client, recipe, selection)
    }
}

/// Reads one table. Its name gives the census, the cell size, and the mesh or prefecture.
fn read_table(collector: &mut FeatureCollector<'_>) -> Result<()> {
    let file = collector.file;
    let recipe = collector.context.recipe;
    let name_info = recipe.parse_file_name(file);
    let (layout, column_numbers) = find_table_layout(collector.context, file)?;
    let rows =
        CsvReader::open(file, |names| names.iter().any(|name| is_same_heading(name, KEY_COLUMN)))?;
    let Some(rows) = rows else {
        bail!(build_layout_error(file, format!("the file has no column {KEY_COLUMN}")))
    };
    let find_column =
        |name: &str| rows.column_names().iter().position(|heading| is_same_heading(heading, name));
    // For privacy, a cell with few residents has its details added to those of another cell.
    let [key_column, secrecy_column, added_to_column, added_from_column] =
        [KEY_COLUMN, "HTKSYORI", "HTKSAKI", "GASSAN"].map(find_column);
    let count_columns = find_count_columns(file, column_numbers, find_column)?;
    // An unknown table is accepted only if its row of labels starts with the total population.
    let mut is_census = layout.edition.is_some();
    let mut seen_codes = BTreeSet::new();

    rows.for_each(|cells| {
        let code = cells.get_code(key_column)?;
        // The row of labels precedes the cells, and has no code.
        if code.is_empty() && seen_codes.is_empty() {
            is_census = is_total_population_label(&cells.get_text(count_columns[0])?);
            return Ok(());
        }
        ensure!(
            is_census,
            build_layout_error(
                file,
                "no row of labels says that its first column is the total population"
            )
        );
        let build_error = |cause: String, check| cells.error(cause).with_check(check);
        let Some((cell, size)) = Cell::from_census_code(&code)
            .filter(|&(_, size)| Some(size) == parse_cell_size(&name_info.parts))
        else {
            bail!(build_error(
                format!(
                    "{code:?} is not the code of a cell of the size that the file's name gives"
                ),
                Check::Code
            ))
        };
        ensure!(
            seen_codes.insert(cell.code(size)),
            build_error(format!("the cell {code} is there twice"), Check::Count)
        );
        let mut values = build_properties([
            (MESH_CODE, to_text_value(&code)),
            ("cell_m", compute_side_m(size).into()),
        ]);
        for (field, column) in COUNT_FIELDS.into_iter().zip(count_columns) {
            values.push((Text::const_new(field), parse_count(cells, column)?));
        }
        let secrecy_code = Some(cells.get_code(secrecy_column)?).filter(|code| !code.is_empty());
        let details = secrecy_code.and_then(|code| {
            collector.context.decode_code(
                "secrecy",
                &code,
                cells.location(),
                &mut collector.unknown_codes,
            )
        });
        values.extend(build_properties([
            ("details", details.into()),
            ("details_added_to", to_text_value(&cells.get_code(added_to_column)?)),
            ("details_include", to_text_value(&cells.get_code(added_from_column)?)),
            (
                PREFECTURES_FIELD,
                name_info.area.map(Municipality::prefecture_code).as_deref().into(),
            ),
        ]));
        let mut feature = Feature {
            geometry: encode_cell(cell, size),
            properties: values,
            location: cells.location(),
            ..Feature::default()
        };
        classify_by_density(recipe, &mut feature);
        if name_info.mesh.is_some_and(|mesh| mesh != cell.mesh) {
            bail!(build_error(
                format!("the cell {code} is not in the mesh that the file's name gives"),
                Check::Area
            ));
        }
        collector.check_bounds(collector.context.get_allowed_bounds(name_info.area), &feature);
        collector.add_feature(
            &cell.mesh.to_string(),
            name_info.mesh.map(Region::Mesh).or(name_info.area.map(Region::Code)),
            None,
            feature,
        );
        Ok(())
    })?;
    ensure!(!seen_codes.is_empty(), file.error("the file has no cell").with_check(Check::Empty));
    Ok(())
}

/// Returns the layout that the name of `file` selects, with the column number of each count. Fails if
/// the layout is of another census than the edition.
fn find_table_layout<'a>(
    context: ReadContext<'a>,
    file: &FileEntry,
) -> Result<(&'a FileLayout, &'a BTreeMap<String, ColumnNames>)> {
    let Some((layout, column_numbers)) = context
        .recipe
        .find_file_layout(file)
        .and_then(|layout| Some((layout, layout.columns.as_ref()?)))
    else {
        bail!(build_layout_error(
            file,
            "the file name must be as published, such as tblT001142Q5339.txt"
        ))
    };
    if let Some((census, given)) = layout.edition.zip(context.edition.year()) {
        ensure!(
            census == given,
            file.error(format!(
                "the file is of the census of {census}, but --edition says {given}"
            ))
        );
    }
    Ok((layout, column_numbers))
}

/// Returns the column index of each of [`COUNT_FIELDS`]. A column's name is the table ID from the file
/// name, followed by its number.
fn find_count_columns(
    file: &FileEntry,
    column_numbers: &BTreeMap<String, ColumnNames>,
    find_column: impl Fn(&str) -> Option<usize>,
) -> Result<[Option<usize>; COUNT_FIELDS.len()]> {
    let table_id = file.name().get(TABLE_ID_RANGE).unwrap_or_default();
    let mut columns = [None; COUNT_FIELDS.len()];
    for (column, field) in columns.iter_mut().zip(COUNT_FIELDS) {
        let Some(name) = column_numbers
            .get(field)
            .and_then(|names| names.0.first())
            .map(|number| format!("{table_id}{number}"))
        else {
            continue;
        };
        *column =
            Some(find_column(&name).ok_or_else(|| {
                build_layout_error(file, format!("the file has no column {name}"))
            })?);
    }
    Ok(columns)
}

/// Returns whether `label` is the heading of the total population, ignoring spaces and punctuation.
fn is_total_population_label(label: &str) -> bool {
    label.chars().filter(|character| character.is_alphanumeric()).eq("人口総数".chars())
}

/// Parses a non-negative count. A suppressed count becomes null, and not 0.
fn parse_count(cells: &CsvRow<'_>, column: Option<usize>) -> Result<Value> {
    let text = cells.get_text(column)?;
    match numbers::parse_number(&text).map(numbers::to_number_value) {
        Some(count @ Value::Int(0..)) => Ok(count),
        _ if ["", "*"].contains(&&*text) => Ok(Value::Null),
        _ => bail!(cells.error(format!("{text:?} is not a count")).with_check(Check::Column)),
    }
}

/// Returns the cell size that the `part` group of the file name stands for.
fn parse_cell_size(parts: &str) -> Option<CellSize> {
    match parts {
        "/s" => Some(CellSize::Kilometre),
        "/h" => Some(CellSize::HalfKilometre),
        "/q" => Some(CellSize::QuarterKilometre),
        _ => None,
    }
}

/// Sets the density and the class of `cell`. Density makes cells of different sizes comparable.
fn classify_by_density(recipe: &Recipe, cell: &mut Feature) {
    let km2 = cell.bounds().size_m().iter().product::<f64>() / 1e6;
    let density =
        Value::from(cell.get_number("population").map(|people| (people / km2).round() as i64));
    let class = recipe
        .features
        .iter()
        .flat_map(|layout| &layout.class)
        .find_map(|class| class.find_band(&density));
    cell.properties.retain(|(name, _)| name != DENSITY_FIELD && name != CLASS);
    cell.properties.extend(build_properties([
        (DENSITY_FIELD, density),
        (CLASS, class.unwrap_or(SUPPRESSED_CLASS).into()),
    ]));
}

/// Merges the `files` of one first-order mesh. A cell on a border is the sum of its prefectures' parts.
fn merge_cells(recipe: &Recipe, files: Vec<FileFeatures<'_>>) -> Vec<Feature> {
    let files_by_prefecture = files.into_iter().map(|(_, cells)| {
        (cells.first().and_then(|cell| cell.get_text(PREFECTURES_FIELD)).map(Text::from), cells)
    });
    let parts = select_best(files_by_prefecture);
    let mut cells = combine_cells(parts, |name| COUNT_FIELDS.contains(&name));
    for cell in &mut cells {
        if cell.get_text(PREFECTURES_FIELD).is_some_and(|codes| codes.contains(';')) {
            classify_by_density(recipe, cell);
        }
    }
    cells
}
