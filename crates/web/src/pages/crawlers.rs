//! The sitemaps, `robots.txt` and `llms.txt`.

use askama::Template;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use tochi_query::buildings::current;
use tochi_query::coverage;
use tochi_store::Tx;

use crate::error::Error;
use crate::http::urls::Origin;
use crate::state::SharedState;
use crate::state::scheduler::Queue;

/// The sitemap protocol allows at most 50,000 URLs in a file.
const BUILDINGS_PER_SITEMAP: i64 = 20_000;

#[derive(Template)]
#[template(path = "sitemap.xml")]
struct SitemapTemplate {
    origin: String,
    is_index: bool,
    /// Each path, and when it last changed.
    entries: Vec<(String, Option<String>)>,
}

impl SitemapTemplate {
    /// Returns the names of the root element and of each entry's element.
    fn get_tag_names(&self) -> (&'static str, &'static str) {
        if self.is_index { ("sitemapindex", "sitemap") } else { ("urlset", "url") }
    }

    fn to_response(&self) -> anyhow::Result<Response> {
        let content_type = [(header::CONTENT_TYPE, "application/xml; charset=utf-8")];
        Ok((content_type, self.render()?).into_response())
    }
}

/// Handles `/sitemap.xml`, which lists a sitemap for each block of building numbers and one of
/// areas.
pub async fn get_sitemap_index(
    State(state): SharedState,
    Origin(origin): Origin,
) -> Result<impl IntoResponse, Error> {
    let blocks = state.read(|_, tx| current::list_number_blocks(tx, BUILDINGS_PER_SITEMAP)).await?;
    let names = blocks.iter().map(i64::to_string).chain(["areas".into()]);
    let entries = names.map(|name| (format!("/sitemaps/{name}.xml"), None)).collect();
    Ok(SitemapTemplate { origin, is_index: true, entries }.to_response()?)
}

/// Handles `/sitemaps/{name}`.
pub async fn get_sitemap(
    State(state): SharedState,
    Path(name): Path<String>,
    Origin(origin): Origin,
) -> Result<Response, Error> {
    let response = state.read_in_queue(Queue::Bulk, move |_, tx| {
        let entries = list_entries(tx, &name)?;
        if entries.is_empty() {
            return Ok(None);
        }
        SitemapTemplate { origin, is_index: false, entries }.to_response().map(Some)
    });
    response.await?.ok_or_else(|| Error::not_found("There is no such sitemap."))
}

/// Returns the path and the modification time of each entry in the sitemap file `name`. The result
/// is empty if there is no such file.
fn list_entries(tx: &dyn Tx, name: &str) -> anyhow::Result<Vec<(String, Option<String>)>> {
    if name == "areas.xml" {
        let municipality_codes = coverage::list_municipality_counts(tx)?
            .into_iter()
            .filter_map(|area| area.municipality);
        let country_code = "";
        let codes = coverage::list_child_areas(tx, country_code)?
            .into_iter()
            .map(|area| area.code)
            .filter(|code| !code.is_empty())
            .chain(municipality_codes);
        return Ok(["/", "/areas"]
            .map(String::from)
            .into_iter()
            .chain(codes.map(|code| format!("/areas/{code}")))
            .map(|path| (path, None))
            .collect());
    }
    let block = name.strip_suffix(".xml").and_then(|number| number.parse::<i64>().ok());
    let Some(first_number) = block.and_then(|block| block.checked_mul(BUILDINGS_PER_SITEMAP))
    else {
        return Ok(Vec::new());
    };
    let buildings = current::list_ids_in_range(
        tx,
        first_number,
        first_number.saturating_add(BUILDINGS_PER_SITEMAP - 1),
    )?;
    Ok(buildings
        .into_iter()
        .map(|(id, time)| (format!("/assets/{id}"), Some(time.format_exact())))
        .collect())
}

/// Handles `/robots.txt`.
pub async fn get_robots_txt(Origin(origin): Origin) -> String {
    format!(
        "User-agent: *\nDisallow: /at\nDisallow: /search\nDisallow: /tiles/\nSitemap: {origin}/sitemap.xml\n"
    )
}

/// Handles `/llms.txt`, which describes the interfaces to language models.
pub async fn get_llms_txt(Origin(origin): Origin) -> String {
    include_str!("../../templates/llms.txt").replace("{origin}", &origin)
}
