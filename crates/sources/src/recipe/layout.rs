//! The tables of a [`Recipe`](super::Recipe) that describe the layout of the input files.

use std::collections::BTreeMap;

use serde::Deserialize;
use tochi_formats::Value;
use tochi_geo::{AreaList, CellSize, Datum, Municipality};
use tochi_model::layer::ClassThresholds;

use super::field_layout::{ColumnNames, FieldConditions, FieldLayout, FieldType};
use super::name_pattern::FileNamePattern;

/// The name of the code table that the `codes` of `[features.class]` are moved to.
pub(crate) const CLASS_TABLE: &str = "classes";

/// The columns of some fields, by the first year that they apply to and then by field name.
pub(crate) type ColumnsByYear = BTreeMap<u16, BTreeMap<String, ColumnNames>>;

/// The numbers that a class or a code assigns to fields, by class or code and then by field name.
pub(crate) type AssignedNumbers = BTreeMap<String, BTreeMap<String, f64>>;

/// The `[grid]` table. A cell's code is in one of `code_columns`, or else belongs to the largest of
/// `area_columns`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GridLayout {
    /// The start of a file name, up to the year.
    pub prefix: String,
    pub cell: CellSize,
    /// The possible names of the column with the cell's mesh code.
    pub mesh_columns: Vec<String>,
    #[serde(default)]
    pub code_columns: Vec<String>,
    /// Maps the name of a column with an area to the code that the area is of.
    #[serde(default)]
    pub area_columns: BTreeMap<String, String>,
    /// The codes of cells that were not surveyed.
    #[serde(default)]
    pub no_data: Vec<String>,
    /// The name of the publisher's page for a code table is this prefix and the table's name.
    pub code_list: Option<String>,
    pub editions: BTreeMap<u16, EditionLayout>,
    /// The code tables by name. Each maps the published codes to classes.
    pub tables: BTreeMap<String, BTreeMap<String, String>>,
}

/// One year of a grid.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EditionLayout {
    /// The name of the code table.
    pub table: String,
    /// The datums in which the year is published.
    pub datums: Vec<Datum>,
}

/// The `[features]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FeatureLayout {
    /// The format with a dedicated reader. `None` stands for the generic ones, such as Shapefile and CSV.
    pub reader: Option<LayerFormat>,
    /// The version of the reader's rules, or `None` for the first. An audit reads a release by the rules
    /// that built it.
    pub reader_version: Option<u32>,
    /// Whether the layer has no editions, so that it keeps only the newest data of each region.
    #[serde(default)]
    pub newest_only: bool,
    /// Files from before this year are overlaid, and the newer one wins where they overlap.
    pub whole_from: Option<u16>,
    /// Whether partitions and coverage are by municipality instead of by prefecture.
    #[serde(default)]
    pub by_municipality: bool,
    /// A file is ignored if its name contains one of these strings.
    #[serde(default)]
    pub skip: Vec<String>,
    /// The fields with a municipality code or a prefecture name. The first with a value is used.
    #[serde(default)]
    pub area: Vec<String>,
    /// The field that repeats the edition's year. A mismatch reveals that the columns have moved.
    pub year: Option<String>,
    /// The strings by which the publisher marks a missing value.
    #[serde(default)]
    pub empty: Vec<String>,
    /// The values of columns for which a row is skipped.
    #[serde(default)]
    pub leave_out: FieldConditions,
    /// The values of fields for which a row is skipped.
    #[serde(default)]
    pub leave_out_if: FieldConditions,
    pub fields: Vec<FieldLayout>,
    /// Overrides the columns of some fields, from the year of the key onwards.
    #[serde(default)]
    pub columns: ColumnsByYear,
    /// Maps a column of the digits 0 and 1 to the name of each digit, from the left.
    #[serde(default)]
    pub flags: BTreeMap<String, Vec<String>>,
    pub class: Option<ClassLayout>,
    /// Makes each row a cell of the standard grid, which its mesh code identifies.
    pub cells: Option<super::CellLayout>,
    #[serde(default)]
    pub tables: BTreeMap<String, CodeTable>,
}

/// A file format that has a dedicated reader. Detection tries the formats in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LayerFormat {
    Cadastre,
    Borings,
    Liquefaction,
    Population,
    Transactions,
    Jshis,
}

/// A `[[files]]` entry: the layout of the files whose names match one of `names`.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent key of the recipe")]
pub(crate) struct FileLayout {
    pub names: Vec<FileNamePattern>,
    /// The sub-layer, one of the `kinds` in `[about]`, that these files belong to.
    pub kind: Option<String>,
    /// The year of files whose names have none.
    pub edition: Option<u16>,
    /// Whether these files need no year, because their publisher does not date them.
    #[serde(default)]
    pub undated: bool,
    /// Whether these files are used only where no other file of their kind has data.
    #[serde(default)]
    pub fallback: bool,
    /// Whether each file with one of `names` has the features of all of Japan.
    #[serde(default)]
    pub nationwide: bool,
    /// Whether a file without features is valid, as a map tile of the sea is.
    #[serde(default)]
    pub may_be_empty: bool,
    /// Overrides the coordinate system that the files declare.
    pub crs: Option<String>,
    /// The names of the ZIPs in which `crs` has the Tokyo datum.
    #[serde(default)]
    pub tokyo_datum_zips: Vec<FileNamePattern>,
    /// Overrides the columns of all fields. A field that is not listed has no value.
    pub columns: Option<BTreeMap<String, ColumnNames>>,
    /// Overrides some of `columns`, from the year of the key onwards.
    #[serde(default)]
    pub columns_from: ColumnsByYear,
    /// The code table that gives the class.
    pub table: Option<String>,
    pub divide: Option<Division>,
}

/// A unit conversion that divides `fields` in the rows that match `when`.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Division {
    pub fields: Vec<String>,
    pub by: f64,
    /// The name of an earlier field, and the value that it must have.
    pub when: [String; 2],
}

/// A `[[downloads]]` entry: one dataset of 国土数値情報.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DatasetLayout {
    /// The dataset's ID, such as `A31b`.
    pub dataset: String,
    /// If two files have the same region and year, the one that matches the earlier pattern is used.
    pub(crate) names: Vec<FileNamePattern>,
    /// The names of the dataset's ZIPs that are never fetched, such as those in another format.
    #[serde(default)]
    pub(crate) other_names: Vec<FileNamePattern>,
    /// Whether the dataset is by default fetched only for the prefectures that the others lack.
    #[serde(default)]
    pub(crate) fallback: bool,
    /// Whether the dataset's ZIP files also contain other layers.
    #[serde(default)]
    pub(crate) has_others: bool,
    /// Whether a ZIP may have no file of the layer, because its area has no such zone.
    #[serde(default)]
    pub(crate) may_lack_layer: bool,
}

/// The `[direct_download]` table: the files that a publisher keeps at fixed URLs.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DirectDownload {
    /// The name of the setting with the base URL. Only a built-in recipe has one.
    pub endpoint: Option<String>,
    /// The URL, or the path below `endpoint`. It can contain `{prefecture}`.
    pub url: String,
}

impl DirectDownload {
    /// In `url`, stands for the two digits of a prefecture's code.
    const PREFECTURE_PLACEHOLDER: &str = "{prefecture}";

    /// Returns whether each prefecture has its own file.
    pub fn is_by_prefecture(&self) -> bool {
        self.url.contains(Self::PREFECTURE_PLACEHOLDER)
    }

    /// Returns the URL of the file that has the prefecture `code`, and that file's name.
    pub fn format_url(&self, code: &str) -> (String, String) {
        let url = self.url.replace(Self::PREFECTURE_PLACEHOLDER, code);
        let path = url.split(['?', '#']).next().unwrap_or_default();
        let file_name = path.rsplit('/').next().unwrap_or_default().to_owned();
        (url, file_name)
    }
}

/// A `[[restrictions]]` entry: the terms of local files, for which there is no publisher's page.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Restriction {
    /// The last year that the terms apply to.
    pub until: Option<u16>,
    /// The prefectures and municipalities that the terms apply to. `None` means all.
    pub areas: Option<String>,
    pub terms: String,
}

/// The `[features.class]` table, which maps `field` to a class of the legend by `codes` or by `from`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClassLayout {
    pub field: String,
    /// Parsing moves these to the table [`CLASS_TABLE`].
    #[serde(default)]
    pub codes: BTreeMap<String, String>,
    /// The class of a feature for which `field` is null.
    pub if_null: Option<String>,
    /// The lowest value of each class.
    #[serde(default)]
    pub from: ClassThresholds,
    /// For each class, the numbers that it assigns to other fields.
    #[serde(default)]
    pub values: AssignedNumbers,
}

/// A mapping from the publisher's codes to their meanings.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CodeTable {
    /// The name of the official list's page at 国土数値情報.
    pub page: Option<String>,
    pub codes: BTreeMap<String, String>,
    /// The codes that files have and the official list lacks. A meaning that an operator has given to
    /// one of them takes precedence.
    #[serde(default)]
    pub unlisted: BTreeMap<String, String>,
    /// For some codes, the numbers that replace those of their class.
    #[serde(default)]
    pub values: AssignedNumbers,
}

impl Restriction {
    /// Returns whether the terms apply to a file. An unknown `area` matches, and an undated file has
    /// no year that `until` could include.
    pub fn applies_to(&self, year: Option<u16>, area: Option<Municipality>) -> bool {
        let overlaps_area = |text: &String| {
            text.parse().is_ok_and(|AreaList(restricted_areas)| {
                restricted_areas
                    .iter()
                    .any(|restricted| area.is_none_or(|area| restricted.overlaps(area)))
            })
        };
        self.until.is_none_or(|until| year.is_some_and(|year| year <= until))
            && self.areas.as_ref().is_none_or(overlaps_area)
    }
}

impl FileLayout {
    /// Returns the name of the code table that gives the class.
    pub fn class_table(&self) -> &str {
        self.table.as_deref().unwrap_or(CLASS_TABLE)
    }

    /// Returns the possible names of the column of `field` in the edition `year`, or `None` if these
    /// files have the fields' own columns.
    pub fn get_column_names(&self, field: &str, year: u16) -> Option<&[String]> {
        let columns = self.columns.as_ref()?;
        let names = find_override(&self.columns_from, field, year).or_else(|| columns.get(field));
        Some(names.map_or(&[], |names| &names.0))
    }

    /// Returns whether this layout reads `fields` from a file of `year` as `earlier` did.
    pub fn is_compatible_with(&self, earlier: &Self, fields: &[FieldLayout], year: u16) -> bool {
        let has_same_columns = |field: &FieldLayout| {
            self.get_column_names(&field.name, year) == earlier.get_column_names(&field.name, year)
        };
        (&self.kind, &self.crs, &self.tokyo_datum_zips, &self.table, &self.divide)
            == (
                &earlier.kind,
                &earlier.crs,
                &earlier.tokyo_datum_zips,
                &earlier.table,
                &earlier.divide,
            )
            && fields.iter().all(has_same_columns)
    }
}

/// Returns the latest entry for `field` that applies to `year`.
fn find_override<'a>(
    columns: &'a ColumnsByYear,
    field: &str,
    year: u16,
) -> Option<&'a ColumnNames> {
    columns.range(..=year).rev().find_map(|(_, columns)| columns.get(field))
}

impl ClassLayout {
    /// Returns the class whose threshold in `from` is the highest that `value` reaches.
    pub fn find_band(&self, value: &Value) -> Option<&str> {
        self.from.classify(value.as_f64()?)
    }

    /// Returns whether any class assigns a number to `field`.
    pub fn provides_field(&self, field: &str) -> bool {
        self.values.values().any(|values| values.contains_key(field))
    }
}

impl FeatureLayout {
    /// Returns whether this layout reads a file of `year` as `earlier` did. Labels, the columns of
    /// other years and added codes may differ.
    pub fn is_compatible_with(&self, earlier: &Self, year: u16) -> bool {
        let [current, previous] = [self, earlier].map(|layout| {
            let fields = layout.fields.iter().map(|field| {
                (
                    &field.name,
                    field.kind,
                    field.history_from,
                    field.digits,
                    &field.table,
                    field.columns_per_year.map(|step| (step, field.since)),
                    &field.flag_columns,
                    field.characters,
                    &field.null_if,
                    (year >= field.since).then(|| layout.get_column_names(field, year)),
                )
            });
            let class = layout
                .class
                .as_ref()
                .map(|class| (&class.field, &class.if_null, &class.from, &class.values));
            let fields: Vec<_> = fields.collect();
            let exclusions = (&layout.leave_out, &layout.leave_out_if);
            (fields, &layout.area, &layout.empty, exclusions, &layout.flags, class)
        });
        let keeps_codes = earlier.tables.iter().all(|(name, table)| {
            let current = self.tables.get(name);
            table.codes.iter().all(|(code, meaning)| {
                current.is_some_and(|current| {
                    current.codes.get(code) == Some(meaning)
                        && current.values.get(code) == table.values.get(code)
                })
            }) && table.unlisted.iter().all(|(code, meaning)| {
                current.and_then(|current| current.unlisted.get(code)) == Some(meaning)
            })
        });
        current == previous && keeps_codes
    }

    /// Returns the possible names of the column of `field` in the edition `year`.
    pub fn get_column_names<'a>(&'a self, field: &'a FieldLayout, year: u16) -> &'a [String] {
        &find_override(&self.columns, &field.name, year).unwrap_or(&field.columns).0
    }

    /// Returns whether `field` takes its value from the file's year or the class, and has no column.
    pub fn is_derived(&self, field: &FieldLayout) -> bool {
        field.kind == Some(FieldType::Edition)
            || self.class.as_ref().is_some_and(|class| class.provides_field(&field.name))
            || self.cells.as_ref().is_some_and(|cells| cells.provides_field(&field.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_layout(digits: u32) -> Result<FeatureLayout, toml::de::Error> {
        toml::from_str(&format!(
            "leave_out = {{ state = '9' }}\nfields = [{{ name = 'a', name_ja = 'a', digits = {digits} }}]"
        ))
    }

    #[test]
    fn leave_out_matches_both_numbers_and_text() {
        let layout = parse_layout(2).unwrap();
        let is_left_out =
            |value: Value| layout.leave_out.find_match(&[("state".into(), value)]).is_some();
        let values = [" 9".into(), Value::Int(9), Value::Int(1), Value::Null];
        assert_eq!(values.map(is_left_out), [true, true, false, false]);
    }

    #[test]
    fn digits_are_bounded_and_affect_compatibility() {
        let [two, same, five] = [2, 2, 5].map(|digits| parse_layout(digits).unwrap());
        assert!(two.is_compatible_with(&same, 2024) && !two.is_compatible_with(&five, 2024));
        assert!(parse_layout(70_000).is_err());
    }
}
