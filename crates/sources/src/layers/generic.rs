//! Reads a layer's file in a generic format (Shapefile, GeoJSON, CSV and others), with the columns that
//! the layer's [`Recipe`] names.

use anyhow::{Result, bail, ensure};
use tochi_formats::vector::csv;
use tochi_formats::{
    Feature, FeatureSource, FeatureTable, FileEntry, Format, Text, UndeclaredCrs, Value,
};
use tochi_geo::{Bounds, Municipality, Region};
use tochi_model::layer::PartitionKey;
use tochi_model::{Check, Diagnostic, Diagnostics, SkipReason};
use tochi_tiles::features::RecordEncoder;

use super::fetch::{Selection, direct};
use super::fields::{FieldMapper, ValueProblems, build_layout_error};
use super::reader::LayerReader;
use super::{FeatureCollector, parse_area_code};
use crate::http::{Client, DownloadSpec, Probe};
use crate::parse::{Document, MAX_OUT_OF_BOUNDS_M};
use crate::recipe::{FeatureLayout, FileNameInfo, Recipe};

/// The latitude that a nationwide file spans at least. Naha and Sapporo are 16.8 degrees apart.
const MIN_NATIONWIDE_DEGREES: f64 = 15.0;

/// The reader of every layer whose recipe names no format.
pub(super) struct GenericReader;

impl LayerReader for GenericReader {
    fn read_file(&self, document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
        read_features(document, collector)
    }

    fn has_generic_format(&self) -> bool {
        true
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

/// Rows that one thread has converted to the recipe's fields.
#[derive(Default)]
struct Batch {
    features: Vec<Feature>,
    row_count: usize,
    columns: Vec<Text>,
    skipped: Diagnostics,
    problems: ValueProblems,
}

/// Adds the features of `document` to `collector`.
fn read_features(document: &Document, collector: &mut FeatureCollector<'_>) -> Result<()> {
    let file = collector.file;
    let recipe = collector.context.recipe;
    let layout = collector.context.get_feature_layout()?;
    let file_layout = recipe.find_file_layout(file);
    let kind = file_layout.and_then(|file_layout| file_layout.kind.as_deref());
    let name_info = recipe.parse_file_name(file);
    let is_named_nationwide = recipe.is_nationwide_file(file.name());
    let mut extent = Bounds::EMPTY;
    let needs_shape = true;
    let feature_count = map_rows(
        collector,
        needs_shape,
        |_| open_features(document),
        |feature, collector| {
            if is_named_nationwide {
                extent = extent.union(feature.bounds());
            }
            add_feature(feature, layout, kind, &name_info, collector)
        },
    )?;
    if feature_count == 0 {
        // A download may hold an empty file for a kind that it lacks.
        let may_be_empty = file_layout.is_some_and(|file_layout| file_layout.may_be_empty)
            || kind.is_some() && file.zip().is_some();
        ensure!(
            may_be_empty,
            file.error("the file has no feature with a shape").with_check(Check::Empty)
        );
        collector.diagnostics.add("files with no feature", file);
    }
    // A file outside the publisher's ZIP may be an excerpt that has kept its name.
    let mut container_names = file.location().rsplit('/').skip(1);
    let is_in_nationwide_zip = container_names.any(|name| recipe.is_nationwide_file(name));
    let [_, south, _, north] = extent.to_degrees();
    if is_in_nationwide_zip || is_named_nationwide && north - south >= MIN_NATIONWIDE_DEGREES {
        for partition in collector.partitions.values_mut() {
            partition.coverage.extend(Municipality::prefectures().map(Region::Code));
        }
    }
    Ok(())
}

/// Converts the rows of the source that `open` returns in parallel, and passes them to `add_row` in file
/// order. Returns their number. If `needs_shape`, a row without a valid geometry is skipped.
pub(super) fn map_rows<'c>(
    collector: &mut FeatureCollector<'c>,
    needs_shape: bool,
    open: impl FnOnce(&FieldMapper<'_>) -> Result<FeatureSource<'static>>,
    mut add_row: impl FnMut(Feature, &mut FeatureCollector<'c>) -> Result<()> + Send,
) -> Result<usize> {
    let context = collector.context;
    let file = collector.file;
    let recipe = context.recipe;
    let layout = context.get_feature_layout()?;
    let Some(file_layout) = recipe.find_file_layout(file) else {
        bail!(build_layout_error(
            file,
            format!("the file name matches no pattern of the recipe of {}", recipe.name)
        ))
    };
    let mapper = FieldMapper::new(context, file_layout, file)?;
    let mut source = open(&mapper)?;
    source.crs = file_layout.parse_crs(file)?;
    source.undeclared_crs = if recipe.is_published_in_jgd(file) {
        UndeclaredCrs::AssumeJgd
    } else {
        context.undeclared_crs
    };

    let convert = |encoder: &mut RecordEncoder, mut features: Vec<Feature>| {
        let mut batch = Batch { row_count: features.len(), ..Batch::default() };
        for row in &features {
            add_columns(&mut batch.columns, row.properties.iter().map(|(name, _)| name));
        }
        features.retain(|row| {
            if let Some((column, value)) = layout.leave_out.find_match(&row.properties) {
                let cause = format!("{column} is {value}");
                batch.skipped.add_skipped(SkipReason::new("features", &cause), row.location);
                return false;
            }
            if needs_shape && let Err(reason) = encoder.load_geometry(&row.geometry) {
                batch.skipped.add_skipped(reason, row.location);
                return false;
            }
            true
        });
        mapper.convert_rows(&mut features, &batch.columns, &mut batch.problems)?;
        features.retain(|feature| {
            let Some((field, value)) = layout.leave_out_if.find_match(&feature.properties) else {
                return true;
            };
            let cause = format!("{field} is {value}");
            batch.skipped.add_skipped(SkipReason::new("features", &cause), feature.location);
            false
        });
        Ok(Batch { features, ..batch })
    };
    let mut columns = Vec::new();
    let mut feature_count = 0;
    let mut history_mismatches = Diagnostic::default();
    let diagnostics = source.map_batches(convert, |batch, _| {
        add_columns(&mut columns, batch.columns.iter());
        feature_count += batch.features.len();
        collector.row_count += batch.row_count - batch.features.len();
        collector.diagnostics.merge(batch.skipped);
        collector.unknown_codes.merge(batch.problems.unknown_codes);
        history_mismatches.merge(batch.problems.history_mismatches);
        batch.features.into_iter().try_for_each(|feature| add_row(feature, collector))
    })?;
    collector.diagnostics.merge(diagnostics);
    if feature_count > 0 {
        mapper.require_columns(&columns)?;
        mapper.check_history(history_mismatches, feature_count, &mut collector.diagnostics)?;
    }
    Ok(feature_count)
}

pub(super) fn open_features(document: &Document) -> Result<FeatureSource<'static>> {
    let file = document.main_file();
    Ok(match document {
        Document::Shapefile(shapefile) => (**shapefile).clone().into_features(""),
        Document::Group(files) => {
            csv::read_untyped_features("", file.clone(), files.get(1).cloned())
        }
        Document::File(_) if Format::from_path(file.name().as_ref()) == Some(Format::Csv) => {
            csv::read_untyped_features("", file.clone(), None)
        }
        Document::File(_) => {
            let (mut sources, _unrecognized) = tochi_formats::open_feature_sources(
                vec![file.clone()],
                &mut Diagnostics::default(),
            )?;
            FeatureTable::drop_attribute_tables(&mut sources, &mut Diagnostics::default());
            let [source] = <[_; 1]>::try_from(sources).map_err(|sources| {
                file.error(format!("the file has {} tables of features, expected 1", sources.len()))
            })?;
            source
        }
    })
}

/// Appends the new `names` to `known`. Checking the same index first avoids a search for most rows.
fn add_columns<'a>(known: &mut Vec<Text>, names: impl Iterator<Item = &'a Text>) {
    for (index, name) in names.enumerate() {
        if known.get(index) != Some(name) && !known.contains(name) {
            known.push(name.clone());
        }
    }
}

/// Determines the region and the partition key of `feature`, checks its position, and adds it.
fn add_feature(
    feature: Feature,
    layout: &FeatureLayout,
    kind: Option<&str>,
    name_info: &FileNameInfo,
    collector: &mut FeatureCollector<'_>,
) -> Result<()> {
    let file = collector.file;
    let area = find_area(layout, &feature, file)?.or(name_info.area);
    ensure!(
        area.is_some() || layout.area.is_empty(),
        file.error("neither the feature nor the file name gives a prefecture")
            .with_location(feature.location)
            .with_check(Check::Area)
    );
    // A feature outside the area in the file name gets empty bounds, so that it is always reported.
    let allowed_bounds = match (name_info.mesh, name_info.area.zip(area)) {
        (_, Some((file_area, area))) if !file_area.overlaps(area) => Bounds::EMPTY,
        (Some(mesh), _) => Bounds::from_degrees(mesh.to_degrees()).buffer(MAX_OUT_OF_BOUNDS_M),
        _ => collector.context.get_allowed_bounds(area),
    };
    collector.check_bounds(allowed_bounds, &feature);

    let region_code = if layout.by_municipality {
        name_info.area.filter(|file_area| !file_area.is_prefecture()).or(area)
    } else {
        area.map(Municipality::prefecture)
    };
    let region = name_info.mesh.map(Region::Mesh).or(region_code.map(Region::Code));
    let region_segment = match region {
        Some(Region::Mesh(mesh)) => mesh.to_string(),
        Some(region) => region.to_string(),
        None => PartitionKey::NATIONWIDE.into(),
    };
    // With `whole_from`, all files of a region are overlaid in one partition.
    let parts = if layout.whole_from.is_some() { "" } else { &name_info.parts };
    let kind_prefix = kind.into_iter().flat_map(|kind| [kind, "/"]);
    let key: String = kind_prefix.chain([&*region_segment, parts]).collect();
    collector.add_feature(&key, region, area, feature);
    Ok(())
}

/// Returns the municipality or prefecture in the first of the recipe's `area` fields that has a value.
fn find_area(
    layout: &FeatureLayout,
    feature: &Feature,
    file: &FileEntry,
) -> Result<Option<Municipality>> {
    let Some(value) = layout
        .area
        .iter()
        .find_map(|field| feature.get(field).filter(|value| **value != Value::Null))
    else {
        return Ok(None);
    };
    let text = value.to_string();
    let area = parse_area_code(&text).or_else(|| {
        Municipality::prefectures().find(|prefecture| prefecture.prefecture_name() == text)
    });
    ensure!(
        area.is_some(),
        file.error(format!("{text:?} is neither a municipality's code nor a prefecture"))
            .with_location(feature.location)
            .with_check(Check::Code)
    );
    Ok(area)
}
