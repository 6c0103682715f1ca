//! The [`RegistrySource`] trait, and the types in its signatures.
//!
//! A unit is a group of files that are validated, and then admitted or put on hold, together.

mod code_list;
mod features;
mod follow_up;
mod input;
mod plan;
mod update;

use anyhow::{Result, bail};
use tochi_formats::table::dbf::DbfReader;
use tochi_formats::{FeatureSource, FileEntry};
use tochi_geo::{Bounds, Municipality};
use tochi_model::{Citation, Instant, Source};

pub use self::code_list::CodeList;
pub use self::follow_up::{Attachment, FollowUp, FollowUpState};
pub use self::input::{DetectedInput, FileProbe};
pub use self::plan::{DownloadPlan, PlanContext};
pub use self::update::{SourceUpdate, SourceWatch, UpdateState, format_names, list_prefectures};
pub(crate) use self::update::{check_files, count_days_since};
use crate::http::{Client, DownloadSpec, FetchSettings, Probe, RequestPolicy};
use crate::parse::{AddedCodes, Document, ParseResult};

/// Everything that differs between the sources of the building registry.
///
/// Only [`Self::source`] and [`Self::read`] are required. A source also needs one of the detection
/// methods for `tochi ingest`, and [`Self::plan_requests`] for `tochi gather`.
pub trait RegistrySource: Sync {
    /// Returns the source's row in the model's table, which has its name and licence.
    fn source(&self) -> Source;

    // Parsing

    /// Parses `document`. With a `window`, a file of a whole region yields only the records in that box.
    fn read(
        &self,
        document: &Document,
        window: Option<Bounds>,
        codes: &AddedCodes,
    ) -> Result<ParseResult>;

    /// Returns the version of [`Self::read`], which is a part of the key of cached parse results.
    /// Increment it whenever the same bytes would give a different result.
    fn reader_version(&self) -> u32 {
        1
    }

    /// Returns the first [`Self::reader_version`] whose facts [`Self::read`] still gives. `audit` reports a
    /// difference from the result of that version or a later one as a fault.
    fn first_compatible_reader_version(&self) -> u32 {
        self.reader_version()
    }

    /// Returns whether the result of [`Self::read`] depends on the file's name as well as its bytes.
    fn has_file_name_in_cache_key(&self) -> bool {
        false
    }

    /// Returns whether [`Self::read_windows`] is implemented.
    fn reads_windows_in_one_pass(&self) -> bool {
        false
    }

    /// Parses `document` once, and calls `visit` with the index and the result of each of `windows`.
    fn read_windows(
        &self,
        _document: &Document,
        _windows: &[Bounds],
        _visit: &mut dyn FnMut(usize, ParseResult) -> Result<()>,
    ) -> Result<()> {
        bail!("the source {} cannot parse several windows in one pass", self.source().name())
    }

    /// Returns whether two citations refer to versions of one file, so that the later replaces the earlier.
    fn is_same_file(&self, first: &Citation, second: &Citation) -> bool {
        has_same_url_or_contents(first, second)
    }

    /// Opens `inputs`, of which there is at least one, as features for `tochi tiles` and
    /// `tochi convert`. By default each record that has a shape is a feature.
    fn open_features(
        &'static self,
        inputs: Vec<DetectedInput>,
    ) -> Result<Vec<FeatureSource<'static>>> {
        Ok(vec![features::open_records_as_features(self, inputs)])
    }

    /// Returns the official code lists that the parser validates codes against.
    fn list_code_lists(&self) -> Vec<CodeList> {
        Vec::new()
    }

    // Detection, in the order in which the methods are tried

    /// Returns whether `document` belongs to this source, by its name or its header row.
    fn matches_document(&self, _document: &Document) -> bool {
        false
    }

    /// Returns whether a Shapefile with the columns of `table` belongs to this source.
    fn matches_dbf_columns(&self, _table: &DbfReader<'_>) -> bool {
        false
    }

    /// Returns whether an XML file that starts with `head` belongs to this source.
    fn matches_xml_head(&self, _head: &str) -> bool {
        false
    }

    /// Returns whether `--as` can assign an otherwise unrecognized `document` to this source.
    /// `is_only_file` is true if the input path contains no other file.
    fn accepts_override(&self, _document: &Document, _is_only_file: bool) -> bool {
        false
    }

    /// Returns the document whose main file is `probe.file`, if it belongs to this source. Only
    /// `tochi ingest` calls this, so `tochi tiles` and `tochi convert` read the file as an ordinary table.
    fn detect_for_ingest(&self, _probe: &FileProbe<'_>) -> Result<Option<Document>> {
        Ok(None)
    }

    /// Fills in what the path of a detected document says about its unit, edition and extent.
    /// `is_named_directly` is true if the user named the file itself, not its directory or ZIP.
    fn annotate_input(&self, _input: &mut DetectedInput, _is_named_directly: bool) {}

    // Validation

    /// Returns whether a unit without any record is put on hold. Other sources can legitimately have
    /// nothing for an area, or check this in their parser.
    fn rejects_empty_input(&self) -> bool {
        false
    }

    /// Returns whether `--complete` makes this source's files withdraw the records that they lack.
    fn accepts_complete_flag(&self) -> bool {
        false
    }

    /// Returns which collisions of record keys to look for before a unit is admitted.
    fn key_collision_check(&self) -> KeyCollisionCheck {
        KeyCollisionCheck::None
    }

    /// Returns how the edition of an ingested file depends on the stored editions.
    fn edition_policy(&self) -> EditionPolicy {
        EditionPolicy::AsDetected
    }

    // Download planning, in the order of the steps of `tochi gather`

    /// Fails if this source is in `named`, the value of `--source`, but cannot be gathered that way.
    fn validate_selection(&self, _named: &[Source]) -> Result<()> {
        Ok(())
    }

    /// Returns the name of a setting that downloading needs and that `settings` lacks.
    fn find_missing_setting(&self, _settings: &FetchSettings) -> Option<&'static str> {
        None
    }

    /// Returns the downloads that are needed to resolve the names of areas.
    fn plan_municipality_table(&self) -> Vec<DownloadSpec> {
        Vec::new()
    }

    /// Returns the downloads of the boundaries of `municipality`, which has its code of the census. This
    /// is called even if the source is not selected, since other sources are requested by boundary.
    fn plan_boundaries(&self, _municipality: Municipality) -> Vec<DownloadSpec> {
        Vec::new()
    }

    /// Returns the downloads of the addresses of `municipalities`, which are sorted and distinct. They
    /// are admitted with the boundaries.
    fn plan_addresses(
        &self,
        _client: &Client<'_>,
        _municipalities: &[Municipality],
    ) -> Vec<DownloadSpec> {
        Vec::new()
    }

    /// Adds this source's downloads for the gathered areas to `plan`. A publisher's failure goes into
    /// `plan.errors`, so that it does not stop the other sources.
    fn plan_requests(&self, _context: &PlanContext<'_>, _plan: &mut DownloadPlan) -> Result<()> {
        Ok(())
    }

    /// Like [`Self::plan_requests`], but called only after the buildings are published. It suits a
    /// source whose listing takes minutes.
    fn plan_separate_requests(
        &self,
        _context: &PlanContext<'_>,
        _plan: &mut DownloadPlan,
    ) -> Result<()> {
        Ok(())
    }

    /// Returns whether requests are made for published buildings, after all other downloads.
    fn follows_buildings(&self) -> bool {
        false
    }

    // Downloading

    /// Returns the request interval and the authentication for this source's publisher.
    fn request_policy<'a>(&self, _settings: &'a FetchSettings) -> RequestPolicy<'a> {
        RequestPolicy::default()
    }

    /// Returns the small requests by which `tochi gather --check` tests this source's publishers.
    /// `municipality` is one of the gathered ones, if its code is known without a download.
    fn plan_probes(
        &self,
        _settings: &FetchSettings,
        _municipality: Option<Municipality>,
    ) -> Result<Vec<Probe>> {
        Ok(Vec::new())
    }

    /// Returns whether this source's downloads run one at a time, in a slot that no other source uses. That
    /// suits a slow service, or one that allows each client only one request at a time.
    fn downloads_serially(&self) -> bool {
        false
    }

    /// Returns whether `response` has all data of the item that it is named after. This is called only for a
    /// download with a [`DownloadSpec::batch_request`].
    fn contains_item(&self, _response: &FileEntry) -> bool {
        true
    }

    /// Returns what else to download after `response` has been received for `spec`.
    fn plan_follow_up(
        &self,
        _spec: &DownloadSpec,
        _response: &FileEntry,
        _state: &mut FollowUpState,
    ) -> Result<FollowUp> {
        Ok(FollowUp::default())
    }

    /// Returns whether `member` of a downloaded ZIP is the main file of a document.
    fn is_document_member(&self, _member: &FileEntry) -> bool {
        true
    }

    /// Returns whether the second payload of a document is a photo, which goes to the photo store.
    fn has_photo_payload(&self) -> bool {
        false
    }

    // Update checks

    /// Returns what has changed at the publisher since each of `watches` was saved, the latest being
    /// last. By default this revalidates each watched file.
    fn check_updates(
        &self,
        client: &Client<'_>,
        state: &dyn UpdateState,
        watches: Vec<(SourceWatch, Instant)>,
    ) -> Result<Vec<SourceUpdate>> {
        check_files(self.source(), self.refresh_interval_days(), client, state, watches)
    }

    /// Returns after how many days a download that cannot be revalidated is offered again.
    fn refresh_interval_days(&self) -> i64 {
        30
    }

    /// Returns whether the publisher can withdraw a whole unit, as in [`DownloadPlan::withdrawn_units`].
    fn can_withdraw_units(&self) -> bool {
        false
    }

    // Reporting

    /// Returns the singular noun for a record in the summary of a run.
    fn record_noun(&self) -> &'static str {
        "row"
    }

    /// Returns whether each request is a unit, so that a report merges successful units into one row.
    fn has_many_small_units(&self) -> bool {
        false
    }

    /// Estimates the database size of one record, including its building and the building's published
    /// document, on SQLite if `is_embedded` and otherwise on PostgreSQL.
    fn estimate_database_bytes_per_record(&self, is_embedded: bool) -> u64 {
        if is_embedded { 1700 } else { 2900 }
    }

    /// Estimates the size of one record in the partitions and the archive of the `buildings` layer.
    /// Returns `None` if the records are not drawn there.
    fn estimate_map_bytes_per_record(&self) -> Option<u64> {
        None
    }
}

/// The default of [`RegistrySource::is_same_file`].
pub(crate) fn has_same_url_or_contents(first: &Citation, second: &Citation) -> bool {
    first.url == second.url || first.list_hashes() == second.list_hashes()
}

/// The result of [`RegistrySource::estimate_map_bytes_per_record`] for a source of footprints.
pub(crate) const MAP_BYTES_PER_FOOTPRINT: u64 = 400;

/// The ways in which two buildings can get the same record key, of which only one would be published.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyCollisionCheck {
    None,
    /// Two files of one unit can use the same ID for different buildings.
    AcrossFiles,
    /// An OpenStreetMap editor numbers objects that are not yet uploaded from -1 in every file.
    DraftKeys,
}

/// How the edition of an ingested file is determined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EditionPolicy {
    /// From `--edition`, the file's name or its contents.
    AsDetected,
    /// Editions are timestamps, so a date in `--edition` stands for the stored edition of that date.
    ResolveTimestamp,
    /// An undated file takes the latest stored edition of the same file.
    InheritLatest,
}
