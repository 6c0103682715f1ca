//! Serves the scripts and style sheets that are embedded in the binary, and links to MapLibre.

use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use serde::Serialize;

use crate::error::Error;
use crate::http::caching::CACHE_IMMUTABLE;

const CDN: &str = "https://cdn.jsdelivr.net";

/// A file of MapLibre. `bytes` is `None` if the build could not fetch it, and pages then use the
/// CDN.
struct File {
    name: &'static str,
    integrity: &'static str,
    bytes: Option<&'static [u8]>,
}

// Defines `VERSION`, which is MapLibre's version, and `FILES`, which lists its files. See `build.rs`.
include!(concat!(env!("OUT_DIR"), "/maplibre.rs"));

const STATIC_FILES: [(&str, &[u8]); 8] = [
    ("failures.js", include_bytes!("../../static/failures.js")),
    ("map.js", include_bytes!("../../static/map.js")),
    ("layers.js", include_bytes!("../../static/layers.js")),
    ("report.js", include_bytes!("../../static/report.js")),
    ("search.js", include_bytes!("../../static/search.js")),
    ("state.js", include_bytes!("../../static/state.js")),
    ("site.css", include_bytes!("../../static/site.css")),
    ("icon.svg", include_bytes!("../../static/icon.svg")),
];

/// The URL of a file, and its subresource integrity hash.
#[derive(Serialize, Default)]
pub struct AssetLink {
    pub url: String,
    pub integrity: &'static str,
}

/// Returns the link to the MapLibre file `name`.
pub fn get_maplibre_link(name: &str) -> AssetLink {
    FILES.iter().find(|file| file.name == name).map_or_default(File::link)
}

impl File {
    fn path(&self) -> String {
        format!("maplibre-gl@{VERSION}/dist/{}", self.name)
    }

    fn link(&self) -> AssetLink {
        let root = if self.bytes.is_some() { "/static".to_owned() } else { format!("{CDN}/npm") };
        AssetLink { url: format!("{root}/{}", self.path()), integrity: self.integrity }
    }
}

/// Returns the `Content-Security-Policy` of all responses. It allows `blob:` scripts, since pages
/// load MapLibre through `fetch`, which is the only way to verify the hash of a worker script.
pub fn build_content_security_policy(basemap_origin: &str) -> String {
    let cdn = if FILES.iter().all(|file| file.bytes.is_some()) {
        String::new()
    } else {
        format!(" {CDN}")
    };
    format!(
        "default-src 'none'; script-src 'self' blob:; worker-src blob:; connect-src 'self'{cdn} {basemap_origin}; \
         style-src 'self'{cdn}; img-src 'self' data: blob: {basemap_origin}; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    )
}

/// Handles `/static/{name}`. MapLibre's paths include its version, so only they are immutable.
pub async fn get_static_file(Path(name): Path<String>) -> Result<impl IntoResponse, Error> {
    let site_file = STATIC_FILES
        .iter()
        .find(|(file_name, _)| *file_name == name)
        .map(|&(_, bytes)| (bytes, "no-cache"));
    let maplibre_file = FILES
        .iter()
        .find(|file| file.path() == name)
        .and_then(|file| Some((file.bytes?, CACHE_IMMUTABLE)));
    let (bytes, cache_control) =
        site_file.or(maplibre_file).ok_or_else(|| Error::not_found("There is no such file."))?;
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, cache_control)], bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_not_embedded_comes_from_the_cdn_at_the_pinned_version_with_its_hash() {
        let AssetLink { url, integrity } = File { bytes: None, ..FILES[0] }.link();
        assert_eq!(
            url,
            format!("https://cdn.jsdelivr.net/npm/maplibre-gl@{VERSION}/dist/{}", FILES[0].name)
        );
        assert!(integrity.starts_with("sha384-") && VERSION.starts_with(char::is_numeric));
    }
}
