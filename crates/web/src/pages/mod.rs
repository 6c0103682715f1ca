//! The HTML pages, and the files that browsers and crawlers load. The templates are in `templates/`.

pub(crate) mod areas;
pub(crate) mod buildings;
pub(crate) mod changes;
mod charts;
pub(crate) mod context;
pub(crate) mod crawlers;
mod footprint_diagram;
pub(crate) mod map;
mod map_layers;
pub(crate) mod map_style;
pub(crate) mod photos;
pub(crate) mod reports;
pub(crate) mod static_files;

use askama::Template;
use axum::response::{Html, IntoResponse, Response};

use self::context::RequestContext;
use crate::error::Error;

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorTemplate<'a> {
    context: RequestContext,
    error: &'a Error,
}

/// Renders `error` as an HTML page. The caller sets the status.
pub fn render_error_page(context: RequestContext, error: &Error) -> Result<Response, Error> {
    render_page(&ErrorTemplate { context, error })
}

fn render_page(template: &impl Template) -> Result<Response, Error> {
    Ok(Html(template.render()?).into_response())
}
