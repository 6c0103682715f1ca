//! Buildings from PLATEAU, Japan's 3D city models, in CityGML 2.0 and 3.0 with the extension i-UR.

mod attributes;
mod catalog;
mod citygml;
mod code_lists;
mod datasets;
mod geometry;
mod hazards;
mod paths;
mod record;
mod survey;
mod unknown_values;
mod updates;
mod zoning;

use std::time::Duration;

use anyhow::{Result, anyhow};
use tochi_geo::{Bounds, Municipality, Shape};
use tochi_model::{Citation, Instant, Record, SkipReason, Source};

use self::citygml::CITYGML_NAMESPACE_PREFIX;
use self::code_lists::CodeLists;
pub use self::code_lists::attach_code_lists;
pub use self::paths::{is_companion, is_in_buildings_directory};
use self::record::CODED_FIELDS;
use crate::http::{Client, FetchSettings, Probe, RequestPolicy};
use crate::parse::{AddedCodes, Document, ParseResult};
use crate::probes;
use crate::source::{
    CodeList, DetectedInput, DownloadPlan, KeyCollisionCheck, MAP_BYTES_PER_FOOTPRINT, PlanContext,
    RegistrySource, SourceUpdate, SourceWatch, UpdateState,
};

pub struct Plateau;

impl RegistrySource for Plateau {
    fn source(&self) -> Source {
        Source::Plateau
    }

    fn read(
        &self,
        document: &Document,
        _: Option<Bounds>,
        codes: &AddedCodes,
    ) -> Result<ParseResult> {
        read_buildings(document, codes)
    }

    fn reader_version(&self) -> u32 {
        2
    }

    fn first_compatible_reader_version(&self) -> u32 {
        1
    }

    /// A mesh file is the same with and without its code lists.
    fn is_same_file(&self, first: &Citation, second: &Citation) -> bool {
        first.url == second.url || first.list_hashes().first() == second.list_hashes().first()
    }

    fn list_code_lists(&self) -> Vec<CodeList> {
        CODED_FIELDS.iter().map(record::CodedField::to_code_list).collect()
    }

    fn matches_document(&self, document: &Document) -> bool {
        document.as_single_file().is_some_and(paths::has_buildings_file_name)
    }

    fn matches_xml_head(&self, head: &str) -> bool {
        head.contains("CityModel") && head.contains(CITYGML_NAMESPACE_PREFIX)
    }

    fn accepts_override(&self, document: &Document, is_only_file: bool) -> bool {
        is_only_file && document.as_single_file().is_some()
    }

    fn annotate_input(&self, input: &mut DetectedInput, is_named_directly: bool) {
        let file = input.document.main_file();
        input.edition = paths::parse_edition_from_name(file).unwrap_or_default();
        input.mesh = paths::parse_mesh_from_name(file.name());
        input.municipality = paths::parse_municipality_from_name(file);
        let Some(dataset) = paths::find_dataset_root(file) else { return };
        input.unit_path = dataset.path.into();
        // A directory that is not named like a dataset is the user's, and its name is private.
        if file.zip().is_some() || input.municipality.is_some() {
            input.unit_name = dataset.name.into();
        }
        // A mesh (grid square) can have several files, so a file that is named alone may not be complete.
        input.is_complete =
            input.mesh.is_some() && input.municipality.is_some() && !is_named_directly;
    }

    fn rejects_empty_input(&self) -> bool {
        true
    }

    fn accepts_complete_flag(&self) -> bool {
        true
    }

    fn key_collision_check(&self) -> KeyCollisionCheck {
        KeyCollisionCheck::AcrossFiles
    }

    fn plan_requests(&self, context: &PlanContext<'_>, plan: &mut DownloadPlan) -> Result<()> {
        let selection = datasets::select_datasets(context.client, context.extents, context.years);
        for municipality in selection.unsurveyed {
            plan.diagnostics.add("municipalities that PLATEAU has not surveyed", municipality);
        }
        for (municipality, years) in &selection.other_years {
            let years: Vec<_> = years.iter().map(u16::to_string).collect();
            let years = years.join(", ");
            // Like a named layer, PLATEAU fails if it is all that was requested.
            if context.selected == [Source::Plateau] {
                let error = anyhow!(
                    "{municipality} has no dataset within --edition; PLATEAU has its datasets of {years}"
                );
                plan.add_error(Source::Plateau.name(), &error);
            } else {
                let message = "municipalities whose PLATEAU datasets are not within --edition";
                plan.diagnostics.add(message, format_args!("{municipality} has {years}"));
            }
        }
        for error in &selection.errors {
            plan.add_error(Source::Plateau.name(), error);
        }
        plan.batches.extend(selection.batches.into_iter().map(|(batch, _)| batch));
        for (area, _) in context.extents {
            plan.watches.push(SourceWatch::Plateau { area: area.clone(), seen: None });
        }
        Ok(())
    }

    fn plan_probes(
        &self,
        _: &FetchSettings,
        municipality: Option<Municipality>,
    ) -> Result<Vec<Probe>> {
        let municipalities = probes::list_sample_municipalities(municipality)?;
        let requests = municipalities.iter().map(catalog::build_catalog_request);
        Ok(vec![probes::expect_plateau_catalog(requests)])
    }

    fn request_policy<'a>(&self, _settings: &'a FetchSettings) -> RequestPolicy<'a> {
        RequestPolicy::with_interval(Duration::from_millis(100))
    }

    fn check_updates(
        &self,
        client: &Client<'_>,
        state: &dyn UpdateState,
        watches: Vec<(SourceWatch, Instant)>,
    ) -> Result<Vec<SourceUpdate>> {
        updates::check_datasets(client, state, watches)
    }

    fn record_noun(&self) -> &'static str {
        "building"
    }

    fn estimate_map_bytes_per_record(&self) -> Option<u64> {
        Some(MAP_BYTES_PER_FOOTPRINT)
    }
}

fn read_buildings(document: &Document, codes: &AddedCodes) -> Result<ParseResult> {
    let mut xml = citygml::open_city_model(document.main_file())?;
    let lists = CodeLists::new(document);
    let mut result = ParseResult::default();
    citygml::for_each_building(&mut xml, &lists, |parts| {
        result.rows_read += 1;
        let record = record::build_record(parts, codes, &mut result);
        result.records.extend(record);
    })?;
    xml.finish()?;
    lists.report_errors(&mut result.diagnostics);
    deduplicate_keys(&mut result);
    Ok(result)
}

/// Drops duplicates, and adds a suffix to the keys of other buildings that share an ID. The
/// suffixes go from west to east, so that they do not depend on the order in the file.
fn deduplicate_keys(ParseResult { records, diagnostics, .. }: &mut ParseResult) {
    let get_centroid = |record: &Record| record.shape().map(Shape::centroid);
    records.sort_by(|left, right| {
        left.key.cmp(&right.key).then_with(|| get_centroid(left).cmp(&get_centroid(right)))
    });
    records.dedup_by(|duplicate, first| {
        let is_duplicate = survey::merge_duplicate(duplicate, first, diagnostics);
        if is_duplicate {
            let reason = SkipReason::new("buildings", "an exact repeat of another");
            diagnostics.add_skipped(reason, &duplicate.key);
        }
        is_duplicate
    });
    for same_key in records.chunk_by_mut(|left, right| left.key == right.key) {
        for (record, number) in same_key.iter_mut().zip(1..).skip(1) {
            diagnostics.add("buildings whose ID another has too, kept with a suffix", &record.key);
            record.key = format!("{}~{number}", record.key);
        }
    }
}
