//! The operator's own spreadsheet, with a TOML file beside it that maps fields to columns.
//!
//! Only the columns that the mapping marks as public are published. A column that the
//! mapping does not name is never read.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use tochi_formats::FileEntry;
use tochi_formats::table::csv::MAX_HEADER_SEARCH_ROWS;
use tochi_formats::table::text_table;
use tochi_geo::Bounds;
use tochi_model::{Check, Citation, Field, Source};

use crate::parse::{AddedCodes, Document, ParseResult};
use crate::source::{
    DetectedInput, EditionPolicy, FileProbe, RegistrySource, has_same_url_or_contents,
};
use crate::tables::{
    self, Column, create_header_predicate, normalize_heading, read_building_entries,
};

/// There is no field for an owner or a tenant, so no column of personal names can be made public.
const MAPPABLE_FIELDS: [Field; 9] = [
    Field::Name,
    Field::Address,
    Field::Use,
    Field::Structure,
    Field::HeightM,
    Field::FloorsAbove,
    Field::FloorsBelow,
    Field::Built,
    Field::FloorAreaM2,
];
/// The suffixes of a house that is named after its resident, as in 山田邸.
const PERSONAL_NAME_SUFFIXES: [&str; 6] = ["邸", "様", "氏", "さん", "宅", "方"];
/// The units that may follow a mapped heading, as in 延床面積(坪).
const HEADING_UNIT_SUFFIXES: [&str; 10] =
    ["", "(m)", "(cm)", "(mm)", "(m2)", "(千m2)", "(坪)", "(階)", "(年)", "(年月)"];
const MAPPING_EXTENSION: &str = "toml";
/// Notepad appends `.txt` to a file's name, and Windows hides it.
const MISNAMED_MAPPING_EXTENSION: &str = "toml.txt";

pub struct OperatorSheet;

impl RegistrySource for OperatorSheet {
    fn source(&self) -> Source {
        Source::Own
    }

    fn read(&self, document: &Document, _: Option<Bounds>, _: &AddedCodes) -> Result<ParseResult> {
        let [sheet, mapping] = document.as_pair()?;
        read_sheet(sheet, &ColumnMapping::read(mapping)?)
    }

    fn reader_version(&self) -> u32 {
        tables::READER_VERSION
    }

    /// A spreadsheet is cited by its label, and its format may change, so the extension is ignored.
    fn is_same_file(&self, first: &Citation, second: &Citation) -> bool {
        has_same_url_or_contents(first, second) || get_file_stem(first) == get_file_stem(second)
    }

    fn detect_for_ingest(&self, probe: &FileProbe<'_>) -> Result<Option<Document>> {
        if !tables::has_table_extension(probe.file) {
            return Ok(None);
        }
        if let Some(mapping) = probe.file.find_sibling(MAPPING_EXTENSION) {
            // The file's name may identify a person, so citations show the label instead.
            let label = ColumnMapping::read(&mapping)?.label;
            let pair = [probe.file.clone(), mapping].map(|file| file.with_location_stem(&label));
            return Ok(Some(Document::Group(pair.into())));
        }
        if let Some(misnamed) = probe.file.find_sibling(MISNAMED_MAPPING_EXTENSION) {
            bail!(misnamed.error("a mapping's name must end in .toml"));
        }
        Ok(None)
    }

    fn annotate_input(&self, input: &mut DetectedInput, _is_named_directly: bool) {
        input.is_complete = true;
    }

    fn edition_policy(&self) -> EditionPolicy {
        EditionPolicy::InheritLatest
    }

    fn validate_selection(&self, _named: &[Source]) -> Result<()> {
        bail!("your own sheet has no publisher; load it with `tochi ingest`")
    }
}

fn get_file_stem(citation: &Citation) -> Option<&str> {
    citation.location().split('.').next()
}

/// Returns whether a column mapping, even a misnamed one, is beside `sheet`.
pub(super) fn has_mapping_file(sheet: &FileEntry) -> bool {
    [MAPPING_EXTENSION, MISNAMED_MAPPING_EXTENSION]
        .into_iter()
        .any(|extension| sheet.find_sibling(extension).is_some())
}

/// The contents of the TOML file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ColumnMapping {
    /// The name under which the spreadsheet is cited, instead of its file name.
    label: String,
    /// The heading of each field's column.
    columns: BTreeMap<Field, String>,
    /// The fields that may be published.
    #[serde(default)]
    public: Vec<Field>,
}

impl ColumnMapping {
    /// Parses and validates `file`.
    fn read(file: &FileEntry) -> Result<Self> {
        let text = text_table::read_text(file)?;
        let mapping: Self = toml::from_str(&text).map_err(|error| file.error(error))?;
        let is_label_character =
            |character: char| character.is_alphanumeric() || "-_".contains(character);
        ensure!(
            !mapping.label.is_empty() && mapping.label.chars().all(is_label_character),
            file.error("the label must be of letters, digits, - and _")
        );
        if let Some(field) =
            mapping.columns.keys().chain(&mapping.public).find(|field| {
                !MAPPABLE_FIELDS.contains(field) || !mapping.columns.contains_key(field)
            })
        {
            bail!(file.error(format!(
                "{} is not among its columns, which can be {}",
                field.name(),
                MAPPABLE_FIELDS.map(Field::name).join(", ")
            )));
        }
        ensure!(
            [Field::Name, Field::Address].iter().all(|field| mapping.columns.contains_key(field)),
            file.error("[columns] must have name and address, which rows are matched by")
        );
        Ok(mapping)
    }

    /// Returns the field whose mapped heading is `heading`, optionally followed by a unit.
    fn find_field(&self, heading: &str) -> Option<Field> {
        let heading = heading.to_lowercase();
        let is_match = |mapped: &str| {
            heading
                .strip_prefix(&normalize_heading(mapped).to_lowercase())
                .is_some_and(|suffix| HEADING_UNIT_SUFFIXES.contains(&suffix))
        };
        self.columns.iter().find(|(_, mapped)| is_match(mapped)).map(|(&field, _)| field)
    }
}

fn read_sheet(sheet: &FileEntry, mapping: &ColumnMapping) -> Result<ParseResult> {
    let classify_heading = |heading: &str| {
        mapping.find_field(heading).map(|field| match field {
            Field::Name => Column::Name,
            Field::Address => Column::Address,
            other => Column::Field(other),
        })
    };
    let tables = text_table::read_tables(sheet, create_header_predicate(&classify_heading))?;
    for (&field, heading) in &mapping.columns {
        let has_column = tables
            .iter()
            .flat_map(|table| table.iter().take(MAX_HEADER_SEARCH_ROWS))
            .flat_map(|(_, cells)| cells)
            .any(|cell| mapping.find_field(&normalize_heading(cell)) == Some(field));
        ensure!(
            has_column,
            sheet
                .error(format!("the sheet has no column {heading}, which its mapping names"))
                .with_check(Check::Column)
        );
    }

    let mut result = ParseResult::default();
    for entry in read_building_entries(&tables, &classify_heading, &mut result).unwrap_or_default()
    {
        // 住宅 (housing) ends in 宅, but is not a person's name.
        let is_personal_name =
            PERSONAL_NAME_SUFFIXES.iter().any(|suffix| entry.name.ends_with(suffix))
                && !entry.name.ends_with("住宅");
        let entry_id = entry.compute_id();
        if is_personal_name && mapping.public.contains(&Field::Name) {
            result.diagnostics.add("names kept private: they may be a person's", &entry_id);
        }
        let id = format!("{}/{entry_id}", mapping.label);
        result.records.push(entry.into_record(Source::Own, &id, |field| {
            mapping.public.contains(&field) && !(field == Field::Name && is_personal_name)
        }));
    }
    let cause = "the sheet has no row with a name; to withdraw all values, keep the rows and set `public = []`";
    ensure!(!result.records.is_empty(), sheet.error(cause).with_check(Check::Empty));
    result.row_count = result.records.len();
    Ok(result)
}
