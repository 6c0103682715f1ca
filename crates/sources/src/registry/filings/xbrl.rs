//! Parses the tables of properties in an annual report. XBRL has them only as HTML in text blocks.

use std::collections::BTreeMap;

use anyhow::Result;
use tochi_address::build_name_key;
use tochi_formats::FileEntry;
use tochi_formats::table::text_table;
use tochi_formats::xml::XmlReader;
use tochi_model::{Edition, Field, Source, Value};

use crate::parse::ParseResult;
use crate::tables::{classify_heading, compute_short_hash, read_building_entries};

const PROPERTY_TEXT_BLOCKS: [&str; 3] = [
    "ComponentsOfRealEstateInvestmentsTextBlock",
    "MajorComponentsOfOtherInvestmentsTextBlock",
    "MajorFacilitiesTextBlock",
];

/// Returns one record of `source` for each property in the XBRL instance `file`.
pub fn read_filing(source: Source, file: &FileEntry) -> Result<ParseResult> {
    let mut xml = XmlReader::open(file)?;
    // The "document and entity information" elements, by their names without the suffix `DEI`.
    let mut metadata = BTreeMap::new();
    let mut tables = Vec::new();
    while xml.enter_child()? {
        if PROPERTY_TEXT_BLOCKS.contains(&xml.name()) {
            let html = xml.read_text()?;
            tables.extend(text_table::parse_html_tables(&html).map_err(|error| xml.error(error))?);
        } else if let Some(name) = xml.name().strip_suffix("DEI").map(String::from) {
            metadata.insert(name, xml.read_text()?);
        } else {
            xml.skip_element()?;
        }
    }
    xml.finish()?;
    let find_metadata = |names: &[&str]| {
        names.iter().find_map(|&name| metadata.get(name).filter(|text| !text.is_empty()))
    };
    let filer_code = find_metadata(&["FundCode", "EDINETCode"]).ok_or_else(|| {
        file.error("the report does not name its filer in FundCode or EDINETCode")
    })?;
    let period_end: Option<Edition> =
        find_metadata(&["CurrentPeriodEndDate", "CurrentFiscalYearEndDate"])
            .and_then(|date| date.parse().ok());
    let is_correction = find_metadata(&["AmendmentFlag"]).is_some_and(|flag| flag == "true");
    let edition = match period_end {
        // The time of day orders a correction just after its report, whichever is read first.
        Some(date) if is_correction => Edition::from_stored(&format!("{date}T00:00:00Z")),
        date => date.unwrap_or_default(),
    };
    // A correction may have only the rows that it corrects.
    let mut result = ParseResult { edition, is_partial: is_correction, ..ParseResult::default() };

    let entries =
        read_building_entries(&tables, &classify_heading, &mut result).unwrap_or_default();
    if entries.is_empty() {
        let reason = "filings without a table of properties that tochi can read";
        result.diagnostics.add(reason, file.name());
    }
    let filer_name = find_metadata(&["FundNameInJapanese", "FilerNameInJapanese"]);
    let name_keys: Vec<_> = entries.iter().map(|entry| build_name_key(&entry.name)).collect();
    for (mut entry, name_key) in entries.into_iter().zip(&name_keys) {
        // A unique name is the whole ID, so that a correction of the address replaces the row.
        let is_unique = name_keys.iter().filter(|&other| other == name_key).count() == 1;
        let entry_id = if is_unique { compute_short_hash(name_key) } else { entry.compute_id() };
        entry.facts.extend(filer_name.map(|name| (Field::ReportedBy, Value::Text(name.clone()))));
        result
            .records
            .push(entry.into_record(source, &format!("{filer_code}/{entry_id}"), |_| true));
    }
    result.row_count = result.records.len();
    Ok(result)
}
