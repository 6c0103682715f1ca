//! The command `search`.

use anyhow::Result;
use tochi_query::geocode::search::{self, Hit};

use crate::app::App;
use crate::cli::Search;
use crate::output::text::join_lines;

/// Prints the buildings that match the search text.
pub fn run(args: &Search, app: &App) -> Result<()> {
    let query = args.words.join(" ");
    let response =
        app.open_store()?.db.read(|tx| search::search_buildings(tx, &query, args.limit))?;
    let mut text = join_lines(response.results.iter().map(format_hit), "No building is found.");
    if response.more && !response.results.is_empty() {
        text += "\nThere are more; --limit shows them.";
    }
    app.console.print_result(&response, text)
}

/// Formats the ID, the name and the address, and the text that matched if it is none of these.
fn format_hit(Hit { id, name, address, matched, gone, .. }: &Hit) -> String {
    let labels: Vec<_> = [name, address].into_iter().flatten().map(String::as_str).collect();
    let mut line = format!("{id}  {}", labels.join("  "));
    if !labels.contains(&matched.as_str()) && *matched != id.to_string() {
        line = format!("{line}  ({matched})");
    }
    if *gone {
        line += "  gone";
    }
    line
}
