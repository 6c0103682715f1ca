//! Detects, downloads, reads and merges the files of map layers.
//!
//! A layer is defined by a [`Recipe`], and stored in partitions, such as one for each prefecture.
//! [`read_features`] parses a file with the reader of its format, and groups the features by partition
//! key. [`grid`] reads the layers whose partitions are rasters.

mod api_tiles;
mod borings;
mod cadastre;
mod cells;
pub(crate) mod code_lists;
pub(crate) mod detect;
pub mod fetch;
mod fields;
mod generic;
pub mod grid;
mod merge;
mod numbers;
mod reader;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use anyhow::{Context as _, Result};
use tochi_formats::{Feature, FileEntry, Text, UndeclaredCrs, Value};
use tochi_geo::{Bounds, Municipality, Region};
use tochi_model::layer::{AREA_CODE, CLASS, KIND};
use tochi_model::{Check, Diagnostic, Diagnostics, Edition, SkipReason};
use unicode_normalization::UnicodeNormalization;

use crate::parse::{
    AddedCodes, Document, MAX_OUT_OF_BOUNDS_M, RowCounts, UnlistedCodes, Violation,
};
use crate::recipe::{CLASS_TABLE, CodeTable, FeatureLayout, Recipe};
use crate::source::DetectedInput;
pub use merge::{has_all_inputs, merge_features, select_effective_inputs};

/// Spare capacity for the properties that are appended later, such as the class and the area code.
const SPARE_PROPERTY_COUNT: usize = 4;

/// The inputs of [`read_features`] other than the file.
#[derive(Clone, Copy)]
pub struct ReadContext<'a> {
    pub recipe: &'a Recipe,
    pub edition: &'a Edition,
    pub codes: &'a AddedCodes,
    /// Returns the bounding box of an area's prefecture, if boundaries are loaded.
    pub get_area_bounds: &'a (dyn Fn(Municipality) -> Option<Bounds> + Sync),
    pub selection: FeatureSelection<'a>,
    /// How to treat a file that declares no coordinate system, unless its dataset implies one.
    pub undeclared_crs: UndeclaredCrs,
}

/// Which features a reader returns.
#[derive(Clone, Copy)]
pub enum FeatureSelection<'a> {
    /// The features of every partition.
    All,
    /// No features. They are still validated and counted.
    CountOnly,
    /// The features of the partition with this key. Other rows may be skipped without validation.
    Partition(&'a str),
}

/// The result of reading one file of a layer.
pub struct ParsedLayerFile {
    /// The file's contribution to each partition, by key.
    pub partitions: BTreeMap<String, ParsedPartition>,
    pub row_counts: RowCounts,
    /// Reports the features that are far from their declared region. They remain in `partitions`.
    pub out_of_bounds: Option<Violation>,
    /// Whether the file is used only where no other dataset of the layer has data.
    pub is_fallback: bool,
}

/// The features that one file has for one partition.
#[derive(Default)]
pub struct ParsedPartition {
    /// The number of features, including those that [`FeatureSelection::CountOnly`] omits.
    pub record_count: u64,
    pub features: Vec<Feature>,
    /// The kinds (sub-layers that the recipe declares) that occur among the features.
    pub kinds: BTreeSet<String>,
    /// The regions that the file has data for.
    pub coverage: BTreeSet<Region>,
}

/// Accumulates the features and diagnostics of one file while it is read.
pub(crate) struct FeatureCollector<'a> {
    context: ReadContext<'a>,
    file: &'a FileEntry,
    partitions: BTreeMap<String, ParsedPartition>,
    /// The number of rows read, including the skipped ones.
    row_count: usize,
    diagnostics: Diagnostics,
    out_of_bounds: Diagnostic,
    unknown_codes: UnlistedCodes,
}

/// Reads one file of a layer of features. Fails if it has a code that is in no code list.
pub fn read_features(document: &Document, context: ReadContext<'_>) -> Result<ParsedLayerFile> {
    let mut collector = FeatureCollector {
        context,
        file: document.main_file(),
        partitions: BTreeMap::new(),
        row_count: 0,
        diagnostics: Diagnostics::default(),
        out_of_bounds: Diagnostic::default(),
        unknown_codes: UnlistedCodes::default(),
    };
    context.recipe.reader().read_file(document, &mut collector)?;
    collector.finish()
}

/// Reads all features of `input` without a database, and so without added codes or boundaries.
pub fn read_standalone(recipe: &Recipe, input: &DetectedInput) -> Result<ParsedLayerFile> {
    read_features(
        &input.document,
        ReadContext {
            recipe,
            edition: &input.edition,
            codes: &AddedCodes::default(),
            get_area_bounds: &|_| None,
            selection: FeatureSelection::All,
            undeclared_crs: UndeclaredCrs::Reject,
        },
    )
}

impl<'a> ReadContext<'a> {
    fn get_feature_layout(&self) -> Result<&'a FeatureLayout> {
        let layout = self.recipe.features.as_ref();
        layout
            .with_context(|| format!("the layer {} is a grid, expected features", self.recipe.name))
    }

    /// Returns the meaning of `code` in the recipe's `table` or in the added codes. A code that is in
    /// neither is recorded in `unknown_codes`.
    fn decode_code(
        &self,
        table: &str,
        code: &str,
        location: impl Display,
        unknown_codes: &mut UnlistedCodes,
    ) -> Option<&'a str> {
        let CodeTable { codes, unlisted, .. } = self.recipe.features.as_ref()?.tables.get(table)?;
        if let Some(meaning) =
            codes.get(code).or_else(|| codes.get(&code.nfkc().collect::<String>()))
        {
            return Some(meaning);
        }
        let list_name = self.recipe.format_code_list_name(table);
        if let Some(added) = self.codes.get(&list_name, code) {
            return added.as_deref();
        }
        let meaning = unlisted.get(code);
        if meaning.is_none() {
            unknown_codes.add(&list_name, code, location);
        }
        meaning.map(String::as_str)
    }

    /// Appends the class to the properties of `feature`, and sets the fields that the class determines.
    fn classify_feature(
        &self,
        feature: &mut Feature,
        table: &str,
        unknown_codes: &mut UnlistedCodes,
    ) {
        let Some(FeatureLayout { class: Some(layout), tables, .. }) = &self.recipe.features else {
            return;
        };
        let (class, code_numbers) = match feature.get(&layout.field) {
            None | Some(Value::Null) => (layout.if_null.as_deref(), None),
            // Without thresholds in `from`, the value is a code.
            Some(value) if layout.from.0.is_empty() => {
                let code = value.to_string();
                let class = self.decode_code(table, &code, feature.location, unknown_codes);
                (class, tables.get(table).and_then(|table| table.values.get(&code)))
            }
            Some(value) => (layout.find_band(value), None),
        };
        let assigned_numbers = code_numbers.or_else(|| layout.values.get(class?));
        for (field, &number) in assigned_numbers.into_iter().flatten() {
            for (_, value) in feature.properties.iter_mut().filter(|(name, _)| name == field) {
                *value = number.into();
            }
        }
        feature.properties.push((Text::const_new(CLASS), class.into()));
    }

    /// Returns the box that a feature of `area` must intersect.
    fn get_allowed_bounds(&self, area: Option<Municipality>) -> Bounds {
        area.and_then(self.get_area_bounds).unwrap_or(Bounds::JAPAN).buffer(MAX_OUT_OF_BOUNDS_M)
    }
}

impl FeatureCollector<'_> {
    /// Verifies the codes and the row counts, and returns the collected features.
    fn finish(self) -> Result<ParsedLayerFile> {
        self.unknown_codes.ensure_empty()?;
        let stored_count =
            self.partitions.values().map(|partition| partition.record_count as usize).sum();
        let row_counts =
            RowCounts::validate_counts(self.file, self.row_count, stored_count, self.diagnostics)?;
        let cause = "features lie over 1 km outside Japan, their prefecture or their mesh, or in another area than the file's name gives";
        let file_layout = self.context.recipe.find_file_layout(self.file);
        Ok(ParsedLayerFile {
            partitions: self.partitions,
            row_counts,
            out_of_bounds: (self.out_of_bounds.count > 0)
                .then(|| Violation::new(Check::Area, cause, self.out_of_bounds)),
            is_fallback: file_layout.is_some_and(|layout| layout.fallback),
        })
    }

    /// Returns whether the caller has requested the partition `key`.
    fn is_selected(&self, key: &str) -> bool {
        !matches!(self.context.selection, FeatureSelection::Partition(selected_key) if selected_key != key)
    }

    fn classify_feature(&mut self, feature: &mut Feature) {
        self.context.classify_feature(feature, CLASS_TABLE, &mut self.unknown_codes);
    }

    /// Records `feature` as out of bounds unless it intersects `allowed_bounds`.
    fn check_bounds(&mut self, allowed_bounds: Bounds, feature: &Feature) {
        if !allowed_bounds.intersects(feature.bounds()) {
            self.out_of_bounds.add(format_args!("{}, {}", self.file, feature.location));
        }
    }

    fn skip_row(&mut self, reason: SkipReason<'_>, example: impl Display) {
        self.row_count += 1;
        self.diagnostics.add_skipped(reason, example);
    }

    /// Adds `feature` to the partition `key`. `covered_region` joins the partition's coverage, and `area`
    /// becomes the feature's area code.
    fn add_feature(
        &mut self,
        key: &str,
        covered_region: Option<Region>,
        area: Option<Municipality>,
        mut feature: Feature,
    ) {
        if !self.is_selected(key) {
            return;
        }
        let partition = match self.partitions.get_mut(key) {
            Some(partition) => partition,
            None => self.partitions.entry(key.into()).or_default(),
        };
        let has_kinds = !self.context.recipe.about.kinds.is_empty();
        if let Some(kind) = feature.get_text(KIND)
            && has_kinds
            && !partition.kinds.contains(kind)
        {
            partition.kinds.insert(kind.into());
        }
        partition.coverage.extend(covered_region);
        partition.record_count += 1;
        self.row_count += 1;
        if !matches!(self.context.selection, FeatureSelection::CountOnly) {
            feature.properties.extend(area.map(|area| {
                (Text::const_new(AREA_CODE), Value::Text(compact_str::format_compact!("{area}")))
            }));
            partition.features.push(feature);
        }
    }
}

/// Converts `values` to properties, with spare capacity for the fields that are appended later.
fn build_properties<const N: usize>(values: [(&'static str, Value); N]) -> Vec<(Text, Value)> {
    let mut properties = Vec::with_capacity(N + SPARE_PROPERTY_COUNT);
    properties.extend(values.map(|(name, value)| (Text::const_new(name), value)));
    properties
}

/// Converts `text` to a value. An empty string becomes null.
fn to_text_value(text: &str) -> Value {
    if text.is_empty() { Value::Null } else { text.into() }
}

/// Parses a municipality or prefecture code that may have lost its leading zero or gained `.0`.
fn parse_area_code(text: &str) -> Option<Municipality> {
    // A spreadsheet drops a leading zero, and a data frame adds a fraction.
    let digits = text.strip_suffix(".0").unwrap_or(text);
    let padding = if digits.chars().count() == 4 { "0" } else { "" };
    Municipality::parse_or_prefecture(&padding.chars().chain(digits.nfkc()).collect::<Text>()).ok()
}
