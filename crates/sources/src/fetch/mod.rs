//! Download operations over all sources. Each dispatches to the registry source or the layer concerned.

mod check;
mod code_lists;
mod mesh_list;
mod municipalities;
mod plan;

use anyhow::{Result, ensure};
use tochi_formats::FileEntry;

pub use self::check::{CheckPlan, CheckReport, CheckStatus, PublisherCheck, check_publishers};
pub use self::code_lists::{fetch_official_codes, find_code_list, list_code_lists};
pub use self::mesh_list::fetch_mesh_municipalities;
pub use self::municipalities::fetch_municipalities;
pub use self::plan::{
    plan_area_downloads, plan_boundaries, plan_municipality_table, plan_separate_downloads,
    split_off_later_runs, validate_source_selection,
};
use crate::http::{Client, DownloadSpec, FetchSettings, RateLimiter, Request, RequestPolicy};
use crate::layers::detect::{find_duplicate_paths, is_layer_file, is_package};
use crate::layers::fetch::{ksj, reinfolib};
use crate::recipe::DataSource;
use crate::registry::get_registry_source;
use crate::source::{FollowUp, FollowUpState};

/// The number of ZIP members that an error message names.
const MAX_LISTED_MEMBERS: usize = 20;

/// Creates an HTTP client that applies each publisher's [`RequestPolicy`].
pub fn create_client<'a>(
    settings: &'a FetchSettings,
    rate_limiter: impl RateLimiter + 'a,
) -> Client<'a> {
    Client::new(settings, Box::new(rate_limiter), get_request_policy)
}

fn get_request_policy<'a>(settings: &'a FetchSettings, request: &Request) -> RequestPolicy<'a> {
    if let Some(source) = request.source.source() {
        return get_registry_source(source).request_policy(settings);
    }
    if request.endpoint.as_deref() == Some(reinfolib::URL_SETTING) {
        return reinfolib::get_request_policy(settings);
    }
    if request.endpoint.as_deref() == Some("ksj_url") {
        return ksj::get_request_policy();
    }
    RequestPolicy::default()
}

/// Returns the name of a setting that `settings` lacks, and without which `source` cannot be downloaded.
pub fn find_missing_setting(
    settings: &FetchSettings,
    source: impl Into<DataSource>,
) -> Option<&'static str> {
    match source.into() {
        DataSource::Registry(source) => get_registry_source(source).find_missing_setting(settings),
        DataSource::Layer(recipe) => recipe.reader().find_missing_setting(settings),
    }
}

/// Returns what else to download after `response` has been received for `spec`.
pub fn plan_follow_up(
    spec: &DownloadSpec,
    response: &FileEntry,
    state: &mut FollowUpState,
) -> Result<FollowUp> {
    match spec.request.source.source() {
        Some(source) => get_registry_source(source).plan_follow_up(spec, response, state),
        None => Ok(FollowUp::default()),
    }
}

/// Returns the location of each document of `source` in `response`, which may be a ZIP.
pub fn list_documents(response: &FileEntry, source: &DataSource) -> Result<Vec<String>> {
    if !response.has_extension("zip") || is_package(response) {
        return Ok(vec![response.location().into()]);
    }
    let mut members = response.clone().expand_zips()?;
    let names: Vec<_> = members.iter().take(MAX_LISTED_MEMBERS).map(FileEntry::name).collect();
    let names = names.join(", ");
    members.retain(|member| match source {
        DataSource::Layer(recipe) if recipe.is_grid() => member.has_extension("shp"),
        DataSource::Layer(recipe) => is_layer_file(recipe, member),
        DataSource::Registry(source) => get_registry_source(*source).is_document_member(member),
    });
    ensure!(
        !members.is_empty()
            || source.recipe().is_some_and(|recipe| recipe.may_lack_files(response.name())),
        response.error(format!("the ZIP holds no file of {}, only {names}", source.name()))
    );
    if let Some(recipe) = source.recipe() {
        let duplicates = find_duplicate_paths(members.iter().map(|member| (&**recipe, member)));
        members.retain(|member| !duplicates.contains(member.path()));
    }
    Ok(members.iter().map(|member| member.location().into()).collect())
}
