//! Matches a spreadsheet against the building registry, and downloads the data that its rows need.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use anyhow::Result;
use tochi_model::Lang;
use tochi_query::batch_match::{BatchMatcher, MatchResults, MissingData};
use tochi_query::site;
use tochi_sources::{DataSource, find_missing_setting};
use tochi_store::{Location, Store};

use super::launch::Launcher;
use super::{GatherRequest, Run};
use crate::db::runs::RunOptions;
use crate::report::RunReport;

/// The maximum number of download rounds. Each enables the next: addresses give municipalities, their
/// buildings give positions, and positions select the files of the layers.
const MAX_GATHER_ROUNDS: usize = 3;
/// The number of digits in the code of a third-order mesh (a 1 km grid square).
const MESH_CODE_LENGTH: usize = 8;

/// The arguments of one `tochi gather`. `Display` prints the command line.
pub struct GatherCommand {
    areas: Vec<String>,
    sources: Vec<String>,
}

impl Display for GatherCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tochi gather {} --source {}", self.areas.join(" "), self.sources.join(","))
    }
}

/// What would download the data that some rows need.
#[derive(Default)]
pub struct GatherPlan {
    pub commands: Vec<GatherCommand>,
    /// A message for each source that cannot be gathered until a setting is given.
    pub missing_settings: BTreeSet<String>,
}

/// A step of [`match_rows`] that the caller may display.
#[derive(Clone, Copy)]
pub enum GatherEvent<'a> {
    Started(&'a GatherCommand),
    Finished(&'a Result<RunReport>),
}

/// The result of [`match_rows`].
pub struct MatchOutcome {
    pub results: MatchResults,
    /// What is still missing, apart from what has just been gathered. It is empty for the demo.
    pub remaining: GatherPlan,
    /// Whether any gather failed, or had a failed or held unit or a dead letter.
    pub has_gather_failures: bool,
}

/// Matches the rows of `matcher` against the store at `location`. If `should_gather`, this downloads the
/// data that they need, and matches them again.
///
/// `create_launcher` fails if the download settings are invalid. It is not called for the demo's store
/// without `should_gather`, since nothing is downloaded or suggested then.
pub fn match_rows<'a>(
    location: &Location,
    create_launcher: impl Fn() -> Result<Launcher<'a>>,
    matcher: &BatchMatcher,
    lang: Lang,
    should_gather: bool,
    on_event: &dyn Fn(GatherEvent<'_>),
) -> Result<MatchOutcome> {
    let launcher = should_gather.then(&create_launcher).transpose()?;
    let store = if should_gather { Store::create(location)? } else { Store::open(location)? };
    let mut results = matcher.match_rows(&store, lang)?;
    let mut requested = MissingData::default();
    let mut has_gather_failures = false;

    if let Some(launcher) = &launcher {
        for _ in 0..MAX_GATHER_ROUNDS {
            let plan = plan_gathers(launcher, &requested.take_new(&results.missing))?;
            if plan.commands.is_empty() {
                break;
            }
            for command in &plan.commands {
                on_event(GatherEvent::Started(command));
                let request = create_request(launcher, command)?;
                let result =
                    launcher.execute(&launcher.create_store()?, |context| request.run(context));
                on_event(GatherEvent::Finished(&result));
                has_gather_failures |= !result.as_ref().is_ok_and(is_complete_success);
            }
            results = matcher.match_rows(&store, lang)?;
        }
    }

    let remaining = if store.db.read(site::is_synthetic)? {
        GatherPlan::default()
    } else {
        plan_gathers(&create_launcher()?, &requested.take_new(&results.missing))?
    };
    Ok(MatchOutcome { results, remaining, has_gather_failures })
}

/// Groups the areas of `missing` into as few commands as possible.
fn plan_gathers(launcher: &Launcher<'_>, missing: &MissingData) -> Result<GatherPlan> {
    let mut plan = GatherPlan::default();
    let mut areas_by_group = BTreeMap::<_, Vec<_>>::new();
    for (area, names) in &missing.by_area {
        let mut sources = Vec::new();
        for name in names {
            let source = DataSource::parse(name, launcher.recipes)?;
            if let Some(setting) = find_missing_setting(launcher.fetch_settings, source) {
                let message = format!("{name} needs the setting {setting}, under [publishers]");
                plan.missing_settings.insert(message);
            } else {
                sources.push(name.clone());
            }
        }
        if !sources.is_empty() {
            // `gather` resolves mesh codes and municipality codes differently, so they are not mixed.
            let is_mesh = area.len() == MESH_CODE_LENGTH;
            areas_by_group.entry((sources, is_mesh)).or_default().push(area.clone());
        }
    }
    for ((sources, _), areas) in areas_by_group {
        plan.commands.push(GatherCommand { areas, sources });
    }
    Ok(plan)
}

fn create_request(launcher: &Launcher<'_>, command: &GatherCommand) -> Result<GatherRequest> {
    let sources = command.sources.iter().map(|name| DataSource::parse(name, launcher.recipes));
    Ok(GatherRequest {
        areas: command.areas.clone(),
        excluded_areas: Vec::new(),
        groups: Vec::new(),
        includes_all: false,
        sources: sources.collect::<Result<_>>()?,
        years: None,
        run_options: RunOptions::default(),
    })
}

fn is_complete_success(report: &RunReport) -> bool {
    report.count_failures() == 0
        && report.dead_letters.is_empty()
        && report.units.iter().all(|unit| unit.holds.is_empty())
}
