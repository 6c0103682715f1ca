//! Detects, parses and downloads the files of each data source. This crate runs no SQL, and writes
//! no building and no release.
//!
//! Terms that all modules use:
//!
//! | Term | Meaning |
//! |---|---|
//! | registry source | A source of records about buildings and addresses: a [`RegistrySource`] |
//! | layer | A map dataset beside the registry, such as flood zones, which a TOML [`Recipe`] defines |
//! | record, fact | One row or object of a registry source, and one of its field values |
//! | unit | The files that are validated, and then admitted or put on hold, together |
//! | edition | The date or year of a dataset's version |
//! | partition | The part of a layer that is stored and replaced as a whole, such as one prefecture |
//! | mesh | A square of Japan's standard grid (JIS X 0410) |
//! | watch | The stored description of an earlier download, which update checks repeat |
//!
//! Modules import only from those listed above them:
//!
//! | Module | Contents |
//! |---|---|
//! | `area`, `parse` | Areas to gather; the input and output types of every parser |
//! | `tables` | The parser for tables that list buildings by name and address |
//! | `recipe` | The TOML recipes that define layers |
//! | `http` | Fetch settings, requests and the HTTP client |
//! | `source` | The [`RegistrySource`] trait and the types in its signatures |
//! | `probes` | The requests of `tochi gather --check`, and what each response must contain |
//! | `registry` | One module for each registry source, and the catalog of all of them |
//! | [`layers`] | The parsers, download listings and update checks of layers |
//! | `fetch`, `detect` | Operations over all sources: planning downloads, and detecting local files |

mod area;
mod detect;
mod fetch;
mod http;
pub mod layers;
mod parse;
mod probes;
mod recipe;
mod registry;
mod source;
mod tables;

pub use area::{Area, AreaExtents, AreaPart, AreaQuery, group_by_second_mesh};
pub use detect::{
    DatasetSummary, DetectionError, DetectionResult, Inputs, describe_datasets, detect_inputs,
};
pub use fetch::{
    CheckPlan, CheckReport, CheckStatus, PublisherCheck, check_publishers, create_client,
    fetch_mesh_municipalities, fetch_municipalities, fetch_official_codes, find_code_list,
    find_missing_setting, list_code_lists, list_documents, plan_area_downloads, plan_boundaries,
    plan_follow_up, plan_municipality_table, plan_separate_downloads, split_off_later_runs,
    validate_source_selection,
};
pub use http::{
    CachedDownload, Client, DownloadBatch, DownloadSpec, Endpoint, FailureKind, FetchResponse,
    FetchSettings, HttpAgent, PartialFile, Probe, RateLimiter, Request, RequestError, Validators,
    WebhookError, validate_proxy_variables,
};
pub use parse::{
    AddedCodes, CodeMeaning, Document, MAX_OUT_OF_BOUNDS_M, ParseResult, RowCounts, UnlistedCodes,
    Violation, Violations,
};
pub use recipe::{DataSource, Recipe, RecipeCatalog, generate_recipe_template};
pub use registry::{get_reader_version, get_registry_source, plan_reverse_lookup, read_records};
pub use source::{
    Attachment, CodeList, DetectedInput, DownloadPlan, EditionPolicy, FollowUp, FollowUpState,
    KeyCollisionCheck, PlanContext, RegistrySource, SourceUpdate, SourceWatch, UpdateState,
    format_names, list_prefectures,
};
