//! Buildings and venues from OpenStreetMap, in PBF or XML.

mod elements;
mod pbf;
mod requests;
mod tags;
mod window;
mod windowed;
mod xml;

use anyhow::{Result, ensure};
use tochi_geo::{Bounds, Municipality};
use tochi_model::Source;

use crate::http::{FetchSettings, Probe, RequestPolicy};
use crate::parse::{AddedCodes, Document, ParseResult};
use crate::probes;
use crate::source::{
    DownloadPlan, EditionPolicy, KeyCollisionCheck, MAP_BYTES_PER_FOOTPRINT, PlanContext,
    RegistrySource,
};

/// The number of leading bytes of a PBF file that contain the type of its first block.
const PBF_HEAD_BYTES: u64 = 32;
const PBF_HEADER_TYPE: &str = "OSMHeader";

pub struct OpenStreetMap;

impl RegistrySource for OpenStreetMap {
    fn source(&self) -> Source {
        Source::Osm
    }

    fn read(
        &self,
        document: &Document,
        window: Option<Bounds>,
        _: &AddedCodes,
    ) -> Result<ParseResult> {
        let file = document.main_file();
        let head = file.read_head(PBF_HEAD_BYTES)?;
        let is_pbf =
            head.windows(PBF_HEADER_TYPE.len()).any(|bytes| bytes == PBF_HEADER_TYPE.as_bytes());
        ensure!(
            is_pbf || !file.has_extension("pbf"),
            file.error("the file is not an OpenStreetMap PBF file")
        );
        let elements = if is_pbf { pbf::read(file, window)? } else { xml::read(file)? };
        Ok(elements::assemble_records(file, elements, window))
    }

    fn reads_windows_in_one_pass(&self) -> bool {
        true
    }

    fn read_windows(
        &self,
        document: &Document,
        windows: &[Bounds],
        visit: &mut dyn FnMut(usize, ParseResult) -> Result<()>,
    ) -> Result<()> {
        windowed::read_windows(document.main_file(), windows, visit)
    }

    fn matches_document(&self, document: &Document) -> bool {
        document
            .as_single_file()
            .is_some_and(|file| file.has_extension("osm") || file.has_extension("pbf"))
    }

    fn matches_xml_head(&self, head: &str) -> bool {
        head.contains("<osm ") || head.contains("<osm>")
    }

    fn accepts_override(&self, document: &Document, is_only_file: bool) -> bool {
        is_only_file && document.as_single_file().is_some()
    }

    fn rejects_empty_input(&self) -> bool {
        true
    }

    fn accepts_complete_flag(&self) -> bool {
        true
    }

    fn key_collision_check(&self) -> KeyCollisionCheck {
        KeyCollisionCheck::DraftKeys
    }

    fn edition_policy(&self) -> EditionPolicy {
        EditionPolicy::ResolveTimestamp
    }

    fn plan_requests(&self, context: &PlanContext<'_>, plan: &mut DownloadPlan) -> Result<()> {
        requests::plan_downloads(context, plan);
        Ok(())
    }

    fn request_policy<'a>(&self, _settings: &'a FetchSettings) -> RequestPolicy<'a> {
        requests::get_request_policy()
    }

    /// The size of the areas is unknown before their boundaries are loaded, and an extract is also the
    /// fallback of a query, so both publishers are tested.
    fn plan_probes(
        &self,
        settings: &FetchSettings,
        municipality: Option<Municipality>,
    ) -> Result<Vec<Probe>> {
        let mut planned = Vec::new();
        if settings.overpass_most_km2.0 > 0 {
            let query = requests::plan_overpass_query(probes::get_sample_bounds());
            planned.push(probes::expect_records("Overpass", &Self, [query]));
        }
        let region = requests::get_region(probes::list_sample_municipalities(municipality)?[0]);
        let request = requests::build_extract_request(region);
        planned.push(probes::expect_signature("Geofabrik", request, PBF_HEADER_TYPE));
        Ok(planned)
    }

    /// Overpass allows each client one query at a time.
    fn downloads_serially(&self) -> bool {
        true
    }

    fn record_noun(&self) -> &'static str {
        "building"
    }

    fn estimate_map_bytes_per_record(&self) -> Option<u64> {
        Some(MAP_BYTES_PER_FOOTPRINT)
    }
}
