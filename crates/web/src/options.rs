//! The settings of the web server, and their parsers.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{HeaderValue, Method, header};
use ipnet::IpNet;
use tower_http::cors::{AllowOrigin, Any, CorsLayer};
use url::{Host, Url};

use crate::http::hosts;

/// The pale basemap of GSI, the Geospatial Information Authority of Japan (国土地理院).
const GSI_TILE_URL: &str = "https://cyberjapandata.gsi.go.jp/xyz/pale/{z}/{x}/{y}.png";
const GSI_ATTRIBUTION: &str = r#"<a href="https://maps.gsi.go.jp/development/ichiran.html" rel="noreferrer">地理院タイル</a>"#;

/// The settings of [`serve`](crate::serve).
#[derive(Default)]
pub struct ServerOptions {
    pub basemap: Basemap,
    /// The number of requests that each client may make in a minute, or 0 for no limit.
    pub rate_limit: u32,
    /// The networks whose `X-Forwarded-For` headers identify the client.
    pub trusted_proxies: Vec<IpNet>,
    pub cors_origins: CorsOrigins,
    /// The names that a `Host` header may have, beside `localhost` and IP addresses.
    pub allowed_hosts: Vec<String>,
    /// The host of the setting `public_url`, which is also allowed.
    pub public_host: Option<String>,
    /// The number of threads that serve connections. The default is the number of cores.
    pub threads: Option<NonZeroUsize>,
}

/// The other origins whose pages may read the responses.
pub enum CorsOrigins {
    Any,
    Listed(Vec<String>),
}

impl Default for CorsOrigins {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

impl CorsOrigins {
    /// Parses the setting `cors_origins`. Each entry is an origin, or `*` for any.
    pub fn parse(entries: &[String]) -> Result<Self> {
        let listed = entries.iter().filter(|entry| *entry != "*");
        let origins = listed.map(|entry| parse_origin(entry)).collect::<Result<Vec<_>>>()?;
        let has_wildcard = origins.len() < entries.len();
        Ok(if has_wildcard { Self::Any } else { Self::Listed(origins) })
    }

    /// Returns the origins that are listed by name, which are none for `*`.
    pub(crate) fn get_listed(&self) -> &[String] {
        match self {
            Self::Any => &[],
            Self::Listed(origins) => origins,
        }
    }
}

fn parse_origin(text: &str) -> Result<String> {
    let origin = Url::parse(text).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
    Ok(origin
        .with_context(|| format!("{text:?} is not an origin such as https://app.example.org"))?
        .ascii_serialization())
}

/// The raster tiles that the map draws under the layers, if any.
#[derive(Default, Clone)]
pub struct Basemap(pub(crate) Option<RasterTiles>);

#[derive(Clone)]
pub(crate) struct RasterTiles {
    pub url_template: String,
    pub origin: String,
    /// The attribution, as HTML.
    pub attribution: String,
}

impl FromStr for Basemap {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let template = match text.trim().to_lowercase().as_str() {
            "off" | "none" | "false" => return Ok(Self(None)),
            "gsi" => GSI_TILE_URL,
            _ => text.trim(),
        };
        let url = Url::parse(template)
            .ok()
            .filter(|url| url.scheme().starts_with("http") && template.contains("{z}"));
        let origin = url
            .context("expected gsi, off, or the URL of raster tiles with {z}, {x} and {y}")?
            .origin()
            .ascii_serialization();
        let attribution =
            if template == GSI_TILE_URL { GSI_ATTRIBUTION.into() } else { String::new() };
        Ok(Self(Some(RasterTiles { url_template: template.into(), origin, attribution })))
    }
}

impl Basemap {
    /// Replaces the attribution with the plain text `attribution`, if that is given.
    pub fn with_attribution(mut self, attribution: Option<&str>) -> Self {
        if let Some((tiles, attribution)) = self.0.as_mut().zip(attribution) {
            tiles.attribution = quick_xml::escape::minimal_escape(attribution).into_owned();
        }
        self
    }
}

impl ServerOptions {
    pub const DEFAULT_RATE_LIMIT: u32 = 1200;

    /// Parses an IP address, or a network such as `10.0.0.0/8`.
    pub fn parse_proxy(text: &str) -> Result<IpNet> {
        text.parse()
            .or_else(|_| text.parse::<IpAddr>().map(Into::into))
            .ok()
            .with_context(|| format!("{text:?} is not an IP address or a network"))
    }

    /// Parses an entry of `allowed_hosts` into the form that a browser sends.
    pub fn parse_host(text: &str) -> Result<String> {
        let host = Host::parse(text).ok().filter(|_| !text.contains('*'));
        Ok(host
            .with_context(|| format!("{text:?} is not a host name such as map.example.org"))?
            .to_string())
    }

    /// Returns the host of `url`. The URL may hold a password, so the error does not quote it.
    pub fn parse_url_host(url: &str) -> Result<String> {
        let url = Url::parse(url)?;
        Ok(url.host_str().context("the URL has no host")?.into())
    }

    /// Returns whether only this machine can reach a listener at `address`: the address is on
    /// loopback, and no setting suggests a reverse proxy in front of it.
    pub(crate) fn is_private_listener(&self, address: SocketAddr) -> bool {
        let mut names = self.allowed_hosts.iter().chain(&self.public_host);
        hosts::is_loopback(address)
            && self.trusted_proxies.is_empty()
            && names.all(|name| hosts::is_local_name(name))
    }

    pub(crate) fn build_cors_layer(&self) -> Result<CorsLayer> {
        let origins = match &self.cors_origins {
            CorsOrigins::Listed(origins) => {
                let values = origins.iter().map(|origin| origin.parse::<HeaderValue>());
                AllowOrigin::list(values.collect::<Result<Vec<_>, _>>()?)
            }
            CorsOrigins::Any => AllowOrigin::any(),
        };
        Ok(CorsLayer::new()
            .allow_origin(origins)
            .allow_methods([Method::GET, Method::HEAD, Method::POST])
            .allow_headers(Any)
            .expose_headers([
                header::ETAG,
                header::CONTENT_RANGE,
                header::ACCEPT_RANGES,
                header::RETRY_AFTER,
            ])
            .max_age(Duration::from_hours(24)))
    }
}
