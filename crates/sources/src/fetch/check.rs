//! Runs the probes of `tochi gather --check` concurrently, and reports on each publisher.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use tochi_formats::FileEntry;
use tochi_geo::Municipality;
use tochi_model::Source;

use super::{create_client, find_missing_setting, mesh_list, municipalities};
use crate::http::{
    Client, FailureKind, FetchSettings, Probe, ProbeExtent, RateLimiter, Request, RequestError,
};
use crate::layers::fetch::ksj;
use crate::probes::build_probe;
use crate::recipe::DataSource;
use crate::registry::get_registry_source;

/// The time after which the probes without a result have failed, so that the check ends within a minute.
const CHECK_TIMEOUT: Duration = Duration::from_secs(50);

/// What a run would request from the publishers.
pub struct CheckPlan {
    /// The sources and layers that the run would use, even if they lack a setting.
    pub sources: Vec<DataSource>,
    /// Those for which a missing setting is a failure.
    pub named: Vec<DataSource>,
    /// One of the gathered municipalities, if its code is known.
    pub municipality: Option<Municipality>,
    /// Whether an area must be looked up in the table of municipalities.
    pub needs_municipality_table: bool,
    /// Whether the source of that table is selected, so that another publisher's list cannot replace it.
    pub is_table_source_selected: bool,
    /// Whether a mesh must be resolved to its municipalities.
    pub needs_mesh_list: bool,
}

/// The result of `tochi gather --check`.
#[derive(Serialize)]
pub struct CheckReport {
    pub publishers: Vec<PublisherCheck>,
}

impl CheckReport {
    /// Returns the number of publishers with `status`.
    pub fn count_publishers(&self, status: CheckStatus) -> usize {
        self.publishers.iter().filter(|check| check.status == status).count()
    }
}

/// Whether a publisher answers as expected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckStatus {
    Ok,
    Failed,
    /// The run would do without it: it is not named and lacks a setting, or it fails and its fallback passes.
    Skipped,
}

/// The result for one publisher.
#[derive(Clone, Serialize)]
pub struct PublisherCheck {
    pub publisher: String,
    /// The names of the sources and layers that depend on it.
    pub sources: Vec<String>,
    pub status: CheckStatus,
    /// The requested URL, without its secrets and its query.
    pub url: Option<String>,
    pub problem: Option<FailureKind>,
    pub cause: Option<String>,
    /// What to do about the problem, or about a setting that slows the run.
    pub advice: Option<String>,
}

impl PublisherCheck {
    fn with_failure(self, error: RequestError) -> Self {
        Self {
            status: CheckStatus::Failed,
            problem: Some(error.kind),
            advice: Some(error.advice.unwrap_or(error.kind.advice()).into()),
            cause: Some(error.cause),
            ..self
        }
    }
}

/// Probes that share their request, such as those of several layers on one site.
struct ProbeGroup {
    sources: Vec<String>,
    /// There is at least one.
    probes: Vec<Probe>,
    /// The probe of the publisher that the run would turn to if this one failed.
    fallback: Option<Probe>,
    /// Whether the run loses nothing by turning to `fallback`.
    is_replaceable: bool,
}

/// The index of a group, and the number of its requests that came before this one.
type RowKey = (usize, usize);

/// Sends one request, with no retry, to each publisher of `sources`, and stores nothing.
pub fn check_publishers(settings: &FetchSettings, plan: &CheckPlan) -> CheckReport {
    let mut groups = Vec::new();
    let mut unconfigured = Vec::new();
    if plan.needs_mesh_list {
        add_to_group(&mut groups, plan, &Source::Estat.into(), mesh_list::plan_probe());
    }
    for source in &plan.sources {
        if let Some(setting) = find_missing_setting(settings, source.clone()) {
            let is_named = plan.named.iter().any(|other| other.name() == source.name());
            unconfigured.push(describe_missing_setting(source, setting, is_named));
            continue;
        }
        match plan_probes(settings, source, plan.municipality) {
            Ok(probes) => {
                for probe in probes {
                    add_to_group(&mut groups, plan, source, probe);
                }
            }
            Err(error) => unconfigured.push(describe_invalid_setting(source, &error)),
        }
    }
    let mut publishers = run_groups(settings, groups, CHECK_TIMEOUT);
    publishers.extend(unconfigured);
    CheckReport { publishers }
}

fn plan_probes(
    settings: &FetchSettings,
    source: &DataSource,
    municipality: Option<Municipality>,
) -> Result<Vec<Probe>> {
    match source {
        DataSource::Registry(source) => {
            get_registry_source(*source).plan_probes(settings, municipality)
        }
        DataSource::Layer(recipe) => {
            let datasets = recipe.downloads.iter().map(|download| &download.dataset);
            let probes = datasets.map(|dataset| ksj::plan_probe(recipe, dataset));
            Ok(probes.chain(recipe.reader().plan_probes(recipe)).collect())
        }
    }
}

fn describe_missing_setting(source: &DataSource, setting: &str, is_named: bool) -> PublisherCheck {
    PublisherCheck {
        publisher: source.name().into(),
        sources: vec![source.name().into()],
        status: if is_named { CheckStatus::Failed } else { CheckStatus::Skipped },
        url: None,
        problem: Some(FailureKind::MissingSetting),
        cause: Some(format!("the setting {setting} is not set")),
        advice: Some(FailureKind::MissingSetting.advice().into()),
    }
}

fn describe_invalid_setting(source: &DataSource, error: &anyhow::Error) -> PublisherCheck {
    PublisherCheck {
        publisher: source.name().into(),
        sources: vec![source.name().into()],
        status: CheckStatus::Failed,
        url: None,
        problem: Some(FailureKind::Local),
        cause: Some(format!("{error:#}")),
        advice: None,
    }
}

/// Returns the probe of the other list of municipalities, if `source` is the one that resolves names.
fn plan_fallback_probe(source: &DataSource) -> Option<Probe> {
    let resolves_names =
        !get_registry_source(source.source()?).plan_municipality_table().is_empty();
    resolves_names.then(|| {
        let request = municipalities::build_list_request();
        build_probe(
            "国土数値情報, for the names of areas",
            request,
            ProbeExtent::Whole,
            |file| municipalities::read_municipalities(file).map(|_| None),
        )
    })
}

fn add_to_group(groups: &mut Vec<ProbeGroup>, plan: &CheckPlan, source: &DataSource, probe: Probe) {
    let get_target = |probe: &Probe| {
        probe.requests.first().map(|request| (request.endpoint.clone(), request.path.clone()))
    };
    match groups.iter_mut().find(|group| get_target(&group.probes[0]) == get_target(&probe)) {
        Some(group) => {
            group.sources.push(source.name().into());
            group.sources.dedup();
            group.probes.push(probe);
        }
        None => groups.push(ProbeGroup {
            sources: vec![source.name().into()],
            probes: vec![probe],
            fallback: plan_fallback_probe(source).filter(|_| plan.needs_municipality_table),
            is_replaceable: !plan.is_table_source_selected,
        }),
    }
}

/// Runs each group on a thread of its own, and abandons those that have not finished after `timeout`.
fn run_groups(
    settings: &FetchSettings,
    groups: Vec<ProbeGroup>,
    timeout: Duration,
) -> Vec<PublisherCheck> {
    let deadline = Instant::now() + timeout;
    let (sender, receiver) = mpsc::channel();
    for (index, group) in groups.into_iter().enumerate() {
        let settings = settings.clone();
        let sender = sender.clone();
        std::thread::spawn(move || run_group(&settings, index, group, timeout, &sender));
    }
    drop(sender);
    let mut rows = BTreeMap::new();
    while let Ok((key, row)) =
        receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()))
    {
        rows.insert(key, row);
    }
    rows.into_values().collect()
}

/// Runs the probes of `group`, and then those that their response or their failure leads to. Each row is
/// first sent as a timeout, which its result replaces.
fn run_group(
    settings: &FetchSettings,
    index: usize,
    ProbeGroup { sources, mut probes, mut fallback, is_replaceable }: ProbeGroup,
    timeout: Duration,
    sender: &Sender<(RowKey, PublisherCheck)>,
) {
    let client = create_client(settings, NoRateLimit);
    let mut replaced_row = None;
    for depth in 0.. {
        let Some(probe) = probes.first() else { return };
        let request = probe.requests.first();
        let mut row = PublisherCheck {
            publisher: probe.publisher.into(),
            sources: sources.clone(),
            status: CheckStatus::Ok,
            url: request.and_then(|request| settings.get_display_url(request).ok()),
            problem: None,
            cause: None,
            advice: request.and_then(|request| client.find_warning(request)).map(String::from),
        };
        let cause = format!("there is no response within {} s", timeout.as_secs());
        let timed_out = row.clone().with_failure(RequestError::new(FailureKind::Network, cause));
        // Sending fails only after the deadline.
        drop(sender.send(((index, depth), timed_out)));
        probes = match run_probes(&client, &probes) {
            Ok(next_probes) => {
                if let Some((key, row)) = replaced_row.take() {
                    drop(
                        sender.send((key, PublisherCheck { status: CheckStatus::Skipped, ..row })),
                    );
                }
                next_probes
            }
            Err(error) => {
                row = row.with_failure(error.downcast().unwrap_or_else(|error: anyhow::Error| {
                    let cause = settings.redact_secrets(format!("{error:#}"));
                    RequestError::new(FailureKind::Format, cause)
                }));
                if row.problem == Some(FailureKind::Network)
                    && let Some(setting) = request.and_then(|request| request.endpoint.as_deref())
                    && settings.is_endpoint_overridden(setting)
                {
                    row.advice = Some(format!(
                        "check the connection, and the URL that you have set in {setting}, under [publishers]"
                    ));
                }
                replaced_row = is_replaceable.then(|| ((index, depth), row.clone()));
                fallback.take().into_iter().collect()
            }
        };
        drop(sender.send(((index, depth), row)));
    }
}

/// Sends the request that `probes` share, and returns the probes that their tests lead to.
fn run_probes(client: &Client<'_>, probes: &[Probe]) -> Result<Vec<Probe>> {
    let Probe { requests, alternative_form, extent, .. } = &probes[0];
    let file = match fetch_first_existing(client, requests, *extent) {
        Err(error) if alternative_form.is_some() && RequestError::is_bad_request(&error) => {
            fetch_first_existing(client, alternative_form.as_slice(), *extent)?
        }
        result => result?,
    };
    probes.iter().filter_map(|probe| (probe.validate)(&file).transpose()).collect()
}

fn fetch_first_existing(
    client: &Client<'_>,
    requests: &[Request],
    extent: ProbeExtent,
) -> Result<FileEntry> {
    for request in requests {
        if let Some(file) = client.get_once(request, extent)? {
            return Ok(file);
        }
    }
    let request = requests.last().context("the probe has no request")?;
    Err(client.describe_missing_file(request))
}

/// Allows each request. The shared limits are in the database, which a check does not write to.
struct NoRateLimit;

impl RateLimiter for NoRateLimit {
    fn try_acquire(&self, _bucket: &str, _interval: Duration) -> Result<Option<Duration>> {
        Ok(None)
    }

    fn delay(&self, _bucket: &str, _duration: Duration) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;
    use crate::probes::expect_signature;

    #[test]
    fn a_publisher_that_never_responds_fails_at_the_deadline() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/a.zip", listener.local_addr().unwrap());
        let probe = expect_signature("Silent", Request::from_url(Source::Abr, &url, "a.zip"), "PK");
        let group = ProbeGroup {
            sources: vec!["abr".into()],
            probes: vec![probe],
            fallback: None,
            is_replaceable: false,
        };
        let rows = run_groups(&FetchSettings::default(), vec![group], Duration::from_secs(1));
        assert_eq!(rows[0].status, CheckStatus::Failed);
        assert_eq!(rows[0].cause.as_deref(), Some("there is no response within 1 s"));
    }
}
