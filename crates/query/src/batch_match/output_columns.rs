//! Builds the columns that `tochi match` appends: the location, the building's fields, and the layers.
//!
//! Each [`Field`] names its own column. [`LayerColumns`] are those of a layer.

use std::collections::BTreeSet;

use anyhow::Result;
use tochi_formats::Value;
use tochi_model::layer::OptionalHazard;
use tochi_model::{Field, Lang, Source};
use tochi_store::Tx;

use super::layer_columns::{LayerColumns, to_text_cell};
use crate::buildings::current;
use crate::buildings::pages::Page;
use crate::geocode::locate::LocationResult;
use crate::render::view::{ValueView, build_record_views};
use crate::site;
use crate::site_report::{Reporter, SiteReport, describe_not_assessed, describe_source_limits};

const LOCATION_HEADINGS: [&str; 8] = [
    "asset_id",
    "match",
    "match_note",
    "candidates",
    "matched_address",
    "matched_lat",
    "matched_lon",
    "municipality_code",
];

/// The maximum number of candidates that are listed for an ambiguous row.
const MAX_CANDIDATES: usize = 10;

/// The output columns of one run of `tochi match`.
pub struct OutputLayout<'a> {
    reporter: &'a Reporter<'a>,
    lang: Lang,
    /// The building's fields, with their headings.
    fields: Vec<(Field, &'static str)>,
    layers: Vec<LayerColumns<'a>>,
}

impl<'a> OutputLayout<'a> {
    /// Creates the layout, which has every column that a row can have a value for.
    pub fn new(reporter: &'a Reporter<'a>, lang: Lang) -> Self {
        let fields: Vec<_> = Field::ALL
            .into_iter()
            .filter_map(|field| Some((field, field.spec().match_column?)))
            .collect();
        let layers = LayerColumns::list_all(reporter, LOCATION_HEADINGS.len() + 2 * fields.len());
        Self { reporter, lang, fields, layers }
    }

    /// Removes the optional columns for which none of `rows` has a value, here and in `rows`.
    pub fn remove_unused_columns(&mut self, rows: &mut [Vec<Value>]) {
        // The last are removed first, so that the indexes of the others stay valid.
        for index in (0..self.layers.len()).rev() {
            let columns = &self.layers[index];
            if columns.is_optional() && !rows.iter().any(|cells| columns.has_source(cells)) {
                for cells in &mut *rows {
                    cells.drain(columns.range.clone());
                }
                self.layers.remove(index);
            }
        }
    }

    /// Returns the heading of each column.
    pub fn list_headings(&self) -> Vec<String> {
        let mut headings = Vec::from(LOCATION_HEADINGS.map(String::from));
        for &(_, heading) in &self.fields {
            headings.extend([heading.into(), format!("{heading}_source")]);
        }
        headings.extend(self.layers.iter().flat_map(LayerColumns::list_headings));
        headings
    }

    /// Returns all output cells of one row. `page` is that of the building of `report`.
    pub fn build_row(
        &self,
        result: &LocationResult,
        page: Option<&Page>,
        report: Option<&SiteReport>,
    ) -> Result<Vec<Value>> {
        let fields_end = LOCATION_HEADINGS.len() + 2 * self.fields.len();
        let column_count = self.layers.last().map_or(fields_end, |columns| columns.range.end);
        let mut cells = Vec::with_capacity(column_count);
        cells.extend(self.build_location_cells(result, report));
        if let Some(page) = page {
            let records = build_record_views(page)?;
            for &(field, _) in &self.fields {
                let claim = page.building.get_chosen_claim(field);
                let chosen =
                    claim.map(|claim| ValueView::new(page, claim, &records)).transpose()?;
                cells.extend(chosen.map_or_default(|chosen| self.build_field_cells(&chosen)));
            }
        }
        cells.resize(fields_end, Value::Null);
        if let Some(report) = report {
            for columns in &self.layers {
                columns.append_cells(report, self.lang, &mut cells);
            }
        }
        cells.resize(column_count, Value::Null);
        Ok(cells)
    }

    /// Returns the cell of a field's value and that of its source.
    fn build_field_cells(&self, chosen: &ValueView<'_>) -> [Value; 2] {
        let lang = self.lang;
        let mut source = chosen.origin.label(lang);
        if chosen.estimated {
            source = format!(
                "{}{}; {source}",
                lang.pick("estimated: ", "推定："),
                chosen.method.description(lang)
            );
        }
        [
            chosen.value.as_f64().map_or_else(|| to_text_cell(chosen.text_in(lang)), Value::from),
            to_text_cell(source),
        ]
    }

    /// Returns the cells under [`LOCATION_HEADINGS`].
    fn build_location_cells(
        &self,
        result: &LocationResult,
        report: Option<&SiteReport>,
    ) -> [Value; LOCATION_HEADINGS.len()] {
        let building = report.and_then(|report| report.building.as_ref());
        let mut candidates: Vec<_> = result.list_candidates().take(MAX_CANDIDATES + 1).collect();
        if let Some(excess) = candidates.get_mut(MAX_CANDIDATES) {
            *excess = "…".into();
        }
        let address = building
            .and_then(|building| building.address.clone())
            .or_else(|| Some(result.address.as_ref()?.address()));
        let municipality_code = report
            .and_then(|report| report.municipality_code.as_deref())
            .or_else(|| result.address.as_ref()?.city_code.as_deref());
        [
            building.map_or(Value::Null, |building| to_text_cell(building.id.to_string())),
            result.certainty.name().into(),
            result.reason_in(self.lang).into(),
            to_text_cell(candidates.join("; ")),
            address.as_deref().into(),
            report.map(|report| report.lat).into(),
            report.map(|report| report.lon).into(),
            municipality_code.into(),
        ]
    }

    /// Returns the credits and caveats that must accompany the output. `building_sources` are the
    /// sources of the buildings' own hazards and zoning.
    pub fn list_notices(
        &self,
        tx: &dyn Tx,
        building_sources: &BTreeSet<Source>,
    ) -> Result<BTreeSet<String>> {
        let is_synthetic = site::is_synthetic(tx)?;
        let mut notices: BTreeSet<_> =
            current::format_credits(tx)?.lines().map(String::from).collect();
        // A hazard that has a column says there for which rows it is not known.
        let mut not_assessed = Vec::from(OptionalHazard::ALL);
        not_assessed.retain(|&hazard| {
            self.layers.iter().all(|columns| columns.built_in.placement.assesses != Some(hazard))
        });
        notices.insert(describe_not_assessed(&not_assessed, self.lang));
        notices.extend(
            building_sources.iter().map(|&source| describe_source_limits(source, self.lang)),
        );
        if let Some(unloaded) = self.reporter.list_unloaded_layers("AREA") {
            let text = unloaded.describe(None, self.lang);
            notices.insert(format!("{text} {}", unloaded.command));
        }
        for release in self.layers.iter().filter_map(|columns| columns.layer.editions.first()) {
            let metadata = &release.manifest.spec.about;
            let credit = if is_synthetic {
                site::SYNTHETIC_CREDIT.into()
            } else {
                metadata.attribution() + &release.manifest.format_other_terms().replace('\n', " ")
            };
            notices.insert(format!(
                "{}: {} {}",
                metadata.title_in(self.lang),
                metadata.caveat_in(self.lang),
                credit.trim()
            ));
        }
        Ok(notices)
    }
}
