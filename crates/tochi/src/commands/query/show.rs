//! The command `show`.

use anyhow::{Context, Result};
use tochi_query::buildings::pages::{self, BuildingRef};
use tochi_query::layers::reader::LayerReader;
use tochi_query::render::history::{self, History};
use tochi_query::render::markdown::{Markdown, format_history};
use tochi_query::render::view::{DetailedPage, PageView};

use crate::app::App;
use crate::cli::Show;
use crate::output::stderr::print_message;

/// Prints the page (the published values) of a building, or with `--history` its past values.
pub fn run(args: &Show, app: &App) -> Result<()> {
    let Show { id, as_of, known_at, lang, .. } = args;
    let store = app.open_store()?;
    let reference = id.parse()?;
    let page = store.db.read(|tx| pages::find_page(tx, &reference, *known_at))?;
    let page = page.with_context(|| match known_at {
        Some(time) => format!("the registry had no building {id} at {time}"),
        None => format!("the registry has no building {id}"),
    })?;
    if matches!(reference, BuildingRef::Id(requested_id) if requested_id != page.id) {
        print_message(format_args!("{id} leads to {}", page.id));
    }
    if args.history {
        let versions = store.db.read(|tx| history::list_versions(tx, &page))?;
        let history = History::new(&page, &versions)?;
        return app
            .console
            .print_result(&history, format_history(&history, known_at.is_some(), *lang));
    }
    let page = page.filter_as_of(*as_of)?;
    let layers = LayerReader::new(&store.layers);
    let page = store.db.read(|tx| DetailedPage::load(tx, &layers, page, *known_at))?;
    let view = PageView::with_details(&page)?;
    app.console.print_result(&view, Markdown(&view, *lang))
}
