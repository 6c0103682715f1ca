//! The command `at`.

use anyhow::{Result, bail};
use tochi_query::geocode::locate::{LocationQuery, Locator};
use tochi_query::layers::reader::LayerReader;
use tochi_query::render::markdown::Markdown;
use tochi_query::site_report::Reporter;

use crate::app::App;
use crate::cli::At;
use crate::output::stderr::print_message;

/// Prints the site report of a location, after a warning if the location is ambiguous or approximate.
pub fn run(args: &At, app: &App) -> Result<()> {
    let store = app.open_store()?;
    let text = args.words.join(" ");
    let query = LocationQuery::from_text(&text)?;
    let layers = LayerReader::new(&store.layers);
    let report = store.db.read(|tx| {
        let mut location = Locator::new(tx)?.locate(&query)?;
        let Some(subject) = location.subject.take() else { bail!("{text}: {location}") };
        let has_candidates = !location.buildings.is_empty();
        let has_caveat = subject.building.is_some() && location.reason.is_some();
        if has_candidates || has_caveat {
            print_message(format_args!("{text}: {location}"));
        }
        Reporter::new(tx, &layers)?.build_report(tx, subject)
    })?;
    app.console.print_result(&report, Markdown(&report, args.lang))
}
