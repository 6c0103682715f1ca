//! The command `changes`.

use anyhow::Result;
use tochi_model::Lang;
use tochi_query::buildings::feed;

use crate::app::App;
use crate::cli::Changes;
use crate::output::stderr::print_message;
use crate::output::text::join_lines;

/// Prints one page of the change feed.
pub fn run(&Changes { after, limit }: &Changes, app: &App) -> Result<()> {
    let page = app.open_store()?.db.read(|tx| feed::list_changes_after(tx, after, limit))??;
    let lines = page.changes.iter().map(|entry| {
        let time = entry.recorded_at.format_exact();
        format!("{}  {time}  {}  {}", entry.cursor, entry.id, entry.summary(Lang::En))
    });
    app.console
        .print_result(&page, join_lines(lines, &format!("Nothing has changed after {after}.")))?;
    if page.more && !app.console.json {
        print_message(format_args!("There is more: --after {}", page.next));
    }
    Ok(())
}
