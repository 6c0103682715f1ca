//! Reads a table whose rows are identified by a mesh code, as the `[features.cells]` of a recipe
//! describes it. A CSV file needs no geometry.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use tochi_formats::table::csv::{self, CsvReader};
use tochi_formats::{Feature, FeatureSource, FileEntry, Text, Value};
use tochi_geo::{Bounds, Cell, CellSize, FirstMesh, Region};
use tochi_model::Check;
use tochi_model::layer::{Drawing, MESH_CODE, TownCentroids};

use super::{compute_side_m, encode_cell, merge, replace_value};
use crate::http::{Client, DownloadSpec, Probe};
use crate::layers::fetch::{Selection, direct};
use crate::layers::fields::{FieldMapper, build_layout_error};
use crate::layers::merge::FileFeatures;
use crate::layers::reader::LayerReader;
use crate::layers::{FeatureCollector, FeatureSelection, generic};
use crate::parse::Document;
use crate::recipe::{CellLayout, FeatureLayout, FileNameInfo, Recipe};

/// The reader of a recipe that has `[features.cells]` and names no format.
pub(in crate::layers) struct CellTableReader;

impl LayerReader for CellTableReader {
    fn read_file(&self, document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
        read_cells(document, collector)
    }

    fn has_generic_format(&self) -> bool {
        true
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
        merge::merge_tables(recipe, files)
    }

    fn drawing(&self, _layout: &FeatureLayout) -> Drawing {
        Drawing::Cells
    }

    fn record_noun(&self) -> &'static str {
        "cell"
    }

    fn plan_probes(&self, recipe: &Recipe) -> Vec<Probe> {
        Vec::from_iter(direct::plan_probe(recipe))
    }

    fn list_downloads(
        &self,
        _client: &Client<'_>,
        recipe: &Recipe,
        selection: &Selection,
    ) -> Result<Vec<DownloadSpec>> {
        Ok(direct::list_downloads(recipe, selection))
    }
}

/// Validates the rows of one file, and gives them their geometry.
struct CellBuilder<'a> {
    layout: &'a CellLayout,
    name_info: FileNameInfo,
    /// Whether the file is a publisher's, and so has every cell of the region in its name, or of Japan.
    is_published: bool,
    allowed_bounds: Bounds,
    /// The size of the file's first cell.
    size: Option<CellSize>,
    meshes: BTreeMap<FirstMesh, MeshState>,
}

/// What has been read of one first-order mesh.
struct MeshState {
    partition_key: String,
    /// Whether each cell has occurred, in rows from south to north.
    is_seen: Vec<bool>,
}

/// Adds the rows of `document` to `collector` as cells.
pub(super) fn read_cells(document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
    let context = collector.context;
    let file = collector.file;
    let layout = context.get_feature_layout()?.cells.as_ref();
    let name_info = context.recipe.parse_file_name(file);
    let mut builder = CellBuilder {
        layout: layout.context("the recipe has no [features.cells]")?,
        is_published: context.recipe.is_built_in() && context.recipe.matches_file(file),
        allowed_bounds: context.get_allowed_bounds(name_info.area),
        name_info,
        size: None,
        meshes: BTreeMap::new(),
    };
    let needs_shape = false;
    let cell_count = generic::map_rows(
        collector,
        needs_shape,
        |mapper| open_rows(document, mapper, context.selection),
        |row, collector| builder.add_row(row, collector),
    )?;
    ensure!(cell_count > 0, file.error("the file has no cell").with_check(Check::Empty));
    Ok(())
}

/// Opens `document`. Where its format allows, only the columns that `mapper` uses are decoded, since
/// a table of statistics can have hundreds.
fn open_rows(
    document: &Document,
    mapper: &FieldMapper<'_>,
    selection: FeatureSelection<'_>,
) -> Result<FeatureSource<'static>> {
    match document {
        Document::Shapefile(shapefile) => {
            let table = shapefile.open_table()?;
            let names: Vec<_> =
                table.columns().iter().map(|column| Text::from(&column.name)).collect();
            mapper.require_columns(&names)?;
            let is_used: Vec<_> = names.iter().map(|name| mapper.uses_column(name)).collect();
            let is_selected = move |index: usize| is_used.get(index) == Some(&true);
            Ok((**shapefile).clone().into_features_with_columns("", is_selected))
        }
        _ if csv::has_csv_extension(document.main_file()) => {
            open_csv_rows(document.main_file(), mapper, selection)
        }
        _ => generic::open_features(document),
    }
}

/// Opens the rows of a CSV file that may belong to `selection`, as features without geometry.
fn open_csv_rows(
    file: &FileEntry,
    mapper: &FieldMapper<'_>,
    selection: FeatureSelection<'_>,
) -> Result<FeatureSource<'static>> {
    let is_header =
        |names: &[Text]| names.len() > 1 && mapper.find_field_column(MESH_CODE, names).is_some();
    let Some(rows) = CsvReader::open(file, is_header)? else {
        bail!(build_layout_error(file, format!("no header row has the column of {MESH_CODE}")))
    };
    let names = rows.column_names();
    mapper.require_columns(names)?;
    let code_column = mapper.find_field_column(MESH_CODE, names);
    let columns: Vec<_> =
        names.iter().cloned().enumerate().filter(|(_, name)| mapper.uses_column(name)).collect();
    // A partition's key is the code of its first-order mesh, with which its cells' codes start.
    let code_prefix = match selection {
        FeatureSelection::Partition(key) => key.to_owned(),
        FeatureSelection::All | FeatureSelection::CountOnly => String::new(),
    };
    Ok(FeatureSource::new("", file.to_string(), file.size(), move |sink| {
        rows.for_each(|row| {
            let code = row.get_code(code_column)?;
            if !code.starts_with(&code_prefix) {
                return Ok(());
            }
            let mut properties = Vec::with_capacity(columns.len());
            for (index, name) in &columns {
                let column = Some(*index);
                let text = if column == code_column { code.clone() } else { row.get_text(column)? };
                properties.push((name.clone(), Value::from(&*text)));
            }
            sink.push(Feature { properties, location: row.location(), ..Feature::default() })
        })
    }))
}

impl CellBuilder<'_> {
    fn add_row(&mut self, mut row: Feature, collector: &mut FeatureCollector<'_>) -> Result<()> {
        let file = collector.file;
        let location = row.location;
        let build_error =
            |cause: String, check| file.error(cause).with_location(location).with_check(check);
        let code = Text::from(row.get_text(MESH_CODE).unwrap_or_default());
        let Some((cell, size)) = Cell::from_census_code(&code) else {
            let cause = format!("{code:?} is not the code of a cell of 1 km, 500 m or 250 m");
            bail!(build_error(cause, Check::Code))
        };
        if *self.size.get_or_insert(size) != size {
            let cause = format!("the cell {code} differs in size from the file's first cell");
            bail!(build_error(cause, Check::Code));
        }
        if let Some(mesh) = self.name_info.mesh.filter(|&mesh| mesh != cell.mesh) {
            let cause = format!("the cell {code} is not in {mesh}, which the file's name gives");
            bail!(build_error(cause, Check::Area));
        }
        let side = size.cells_per_side();
        let mesh = self.meshes.entry(cell.mesh).or_insert_with(|| MeshState {
            partition_key: cell.mesh.to_string(),
            is_seen: vec![false; side * side],
        });
        let is_seen = &mut mesh.is_seen[usize::from(cell.row) * side + usize::from(cell.column)];
        if std::mem::replace(is_seen, true) {
            bail!(build_error(format!("the cell {code} occurs twice"), Check::Count));
        }
        if !collector.is_selected(&mesh.partition_key) {
            return Ok(());
        }

        let published_center = (!row.geometry.is_empty()).then(|| row.bounds().center());
        row.geometry = encode_cell(cell, size);
        if published_center.is_some_and(|center| !row.bounds().contains(center)) {
            let cause = format!(
                "the shape of the cell {code} is not where its code puts it; the code may be in the Tokyo datum"
            );
            bail!(build_error(cause, Check::Area));
        }
        apply_masks(self.layout, &mut row);
        if let Some(cause) = find_invalid_number(self.layout, &row) {
            bail!(build_error(cause, Check::Column));
        }
        replace_value(&mut row, CellLayout::SIZE_FIELD, compute_side_m(size).into());
        collector.check_bounds(self.allowed_bounds, &row);
        let covered_region = match self.name_info {
            FileNameInfo { mesh: Some(mesh), .. } => Some(Region::Mesh(mesh)),
            FileNameInfo { area: Some(area), .. } => Some(Region::Code(area)),
            _ => self.is_published.then_some(Region::Mesh(cell.mesh)),
        };
        collector.add_feature(&mesh.partition_key, covered_region, None, row);
        Ok(())
    }
}

/// Sets the fields of each mask that `row` matches to null.
fn apply_masks(layout: &CellLayout, row: &mut Feature) {
    for mask in &layout.masks {
        let [field, expected] = &mask.when;
        let is_match = match row.get(field) {
            Some(Value::Text(text)) => text == expected,
            value => {
                value.and_then(Value::as_f64).is_some_and(|number| expected.parse() == Ok(number))
            }
        };
        if is_match {
            for name in &mask.fields {
                replace_value(row, name, Value::Null);
            }
        }
    }
}

/// Describes the first number of `row` that is outside its valid range.
fn find_invalid_number(layout: &CellLayout, row: &Feature) -> Option<String> {
    let ranges = layout.ranges.iter().map(|range| (&range.fields, range.min, range.max));
    ranges.chain([(&layout.counts, 0.0, f64::INFINITY)]).find_map(|(fields, min, max)| {
        fields.iter().find_map(|name| {
            let number = row.get_number(name).filter(|number| !(min..=max).contains(number))?;
            let bound =
                if number < min { format!("at least {min}") } else { format!("at most {max}") };
            Some(format!("{name} is {number}, expected {bound}"))
        })
    })
}
