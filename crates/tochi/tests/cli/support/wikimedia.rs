//! Emulates Wikidata's query service and the API of Wikimedia Commons on a [`Mirror`].

use serde_json::{Value, json};
use tochi_sample::enrichers;

use crate::support::handler::{Request, Response};
use crate::support::mirror::Mirror;

/// Blazegraph's extensions.
const EXTENSIONS: [&str; 4] = ["SERVICE", "hint:", "bd:", "INCLUDE"];
/// The prefixes that Blazegraph predefines.
const PREFIXES: [&str; 8] = ["wd", "wdt", "p", "psv", "wikibase", "rdfs", "geo", "geof"];

/// Answers every query with `rows` as `QLever` does. It has no extension and no predefined prefix,
/// chooses the format by the `Accept` header, and writes points in upper case.
pub fn serve_items(mirror: &Mirror, rows: &[Value]) {
    let body = enrichers::build_wikidata_response(rows).replace("Point(", "POINT(");
    mirror.add_handler("/wikidata", move |request: &Request| {
        let query = request.get_parameter("query")?;
        let lacks_declaration = |prefix| {
            query.contains(&format!(" {prefix}:")) && !query.contains(&format!("PREFIX {prefix}:"))
        };
        if EXTENSIONS.iter().any(|extension| query.contains(extension))
            || PREFIXES.into_iter().any(lacks_declaration)
        {
            let error = json!({ "status": "ERROR", "exception": "Invalid SPARQL query" });
            return Some(Response::new(400, error.to_string()));
        }
        let accepts_json = request
            .headers
            .get("accept")
            .is_some_and(|media_type| media_type == "application/sparql-results+json");
        Some(Response::new(200, if accepts_json { body.as_str() } else { "?item\t?place\n" }))
    });
}

/// Describes each requested title, with its image below `/photos/`. All images are equal.
pub fn serve_photos(mirror: &Mirror) {
    mirror.put("/photos/", enrichers::draw_photo().unwrap());
    let base_url = mirror.url.clone();
    mirror.add_handler("/commons", move |request: &Request| {
        let page_titles = request.get_parameter("titles")?;
        let titles: Vec<_> =
            page_titles.split('|').map(|title| title.trim_start_matches("File:")).collect();
        if titles.len() > 50 {
            let error = json!({ "error": { "code": "toomanyvalues", "limit": 50 } });
            return Some(Response::new(200, error.to_string()));
        }
        let urls: Vec<_> = titles
            .iter()
            .map(|title| format!("{base_url}/photos/{}.png", tochi_store::sha256(title)))
            .collect();
        let photos: Vec<_> = titles.into_iter().zip(urls.iter().map(String::as_str)).collect();
        Some(Response::new(200, enrichers::build_photo_descriptions(&photos)))
    });
}
