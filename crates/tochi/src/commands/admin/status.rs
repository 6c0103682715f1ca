//! The command `status`.

use std::fmt::{self, Display};

use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;
use tochi_pipeline::admin::inventory::{self, DamagedLayer};
use tochi_pipeline::admin::status::{self, JobCounts, Status};
use tochi_query::coverage::MunicipalityCounts;
use tochi_store::{Location, Store, StoreKind};

use crate::app::App;
use crate::output::lines::{HoldLine, JobLine, ReleaseLine};
use crate::output::stderr::print_message;
use crate::output::text::format_count;

#[derive(Serialize)]
struct StatusOutput {
    #[serde(flatten)]
    status: Status,
    /// `None` if the object store of the layers could not be checked.
    damaged_layers: Option<Vec<DamagedLayer>>,
}

/// Prints the status of the store.
pub fn run(app: &App) -> Result<()> {
    let status = app.open_store()?.db.read(status::get_status)?;
    let damaged_layers =
        if status.layers.is_empty() { Ok(Vec::new()) } else { find_damaged_layers(&app.location) };
    if let Err(error) = &damaged_layers {
        print_message(format_args!("the layers' files were not checked: {error:#}"));
    }
    let output = StatusOutput { status, damaged_layers: damaged_layers.ok() };
    app.console.print_result(&output, &output)
}

/// Opens the object store of the layers separately, since `status` also works where it is not configured.
fn find_damaged_layers(location: &Location) -> Result<Vec<DamagedLayer>> {
    let location = Location { store_kinds: &[StoreKind::Layers], ..location.clone() };
    inventory::find_damaged_layers(&Store::open_paired(&location)?)
}

impl Display for StatusOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = &self.status;
        let buildings = format_count(status.building_count, "building");
        writeln!(f, "The registry has {buildings}, and its feed ends at {}.", status.cursor)?;
        for area in &status.areas {
            writeln!(f, "  {}", format_area(area))?;
        }
        for release in &status.layers {
            writeln!(f, "{}", ReleaseLine(release))?;
        }
        for DamagedLayer { name, cause } in self.damaged_layers.iter().flatten() {
            writeln!(f, "{name} is damaged: {cause}")?;
        }
        for hold in &status.holds {
            writeln!(f, "{}", HoldLine { hold, shows_id: true })?;
        }
        for notice in &status.notices {
            writeln!(f, "{notice}")?;
        }
        for missing in &status.missing_sources {
            let mesh_count = missing.meshes.unwrap_or_default();
            writeln!(
                f,
                "{} is missing in {mesh_count} {}: {} failed or was held on {}",
                missing.source.name(),
                if mesh_count == 1 { "mesh" } else { "meshes" },
                missing.unit,
                missing.failed_at
            )?;
        }
        if !status.outdated_sources.is_empty() {
            let sources = status.outdated_sources.iter().map(|outdated| {
                let files = format_count(outdated.file_count as u64, "file");
                format!("{} ({files})", outdated.source.name())
            });
            writeln!(
                f,
                "Parsed by an earlier version: {}. `tochi reparse` updates them from the stored files.",
                sources.collect::<Vec<_>>().join(", ")
            )?;
        }
        let JobCounts { pending, leased, dead } = status.jobs;
        writeln!(f, "Jobs: {pending} pending, {leased} under way, {dead} dead.")?;
        status.dead_letters.iter().try_for_each(|job| writeln!(f, "  {}", JobLine(job)))
    }
}

fn format_area(area: &MunicipalityCounts) -> String {
    let code_and_name: Vec<_> =
        [&area.municipality, &area.name].into_iter().flatten().cloned().collect();
    let label =
        if code_and_name.is_empty() { "No municipality".into() } else { code_and_name.join(" ") };
    let source_counts: Vec<_> = area
        .sources
        .iter()
        .map(|(source, &count)| format!("{source} {}", HumanCount(count)))
        .collect();
    format!("{label}: {} ({})", format_count(area.buildings, "building"), source_counts.join(", "))
}
