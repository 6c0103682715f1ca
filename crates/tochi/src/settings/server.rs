//! Resolves the settings of the web server.

use anyhow::{Context, Result};
use tochi_web::{Basemap, CorsOrigins, ServerOptions};

use super::{Settings, trim_non_blank};
use crate::cli::Serve;

impl Settings {
    /// Validates the server's settings. `default_basemap` applies if `basemap` is not set.
    pub fn resolve_server_options(&self, default_basemap: &str) -> Result<ServerOptions> {
        let basemap = self.basemap.as_deref().unwrap_or(default_basemap);
        let basemap: Basemap = basemap.parse().context("the setting basemap")?;
        if let Some(error) = &self.rate_limit_error {
            return Err(error.clone()).context("the setting rate_limit");
        }
        let public_url = self.public_url.as_deref().and_then(trim_non_blank);
        Ok(ServerOptions {
            basemap: basemap.with_attribution(self.basemap_credit.as_deref()),
            rate_limit: self.rate_limit.unwrap_or(ServerOptions::DEFAULT_RATE_LIMIT),
            trusted_proxies: parse_list(
                self.trusted_proxies.as_deref(),
                ServerOptions::parse_proxy,
            )
            .context("the setting trusted_proxies")?,
            cors_origins: CorsOrigins::parse(self.cors_origins.as_deref().unwrap_or_default())
                .context("the setting cors_origins")?,
            allowed_hosts: parse_list(self.allowed_hosts.as_deref(), ServerOptions::parse_host)
                .context("the setting allowed_hosts")?,
            public_host: public_url
                .map(ServerOptions::parse_url_host)
                .transpose()
                .context("the setting public_url")?,
            threads: self.threads,
        })
    }

    /// Returns `flags`, with each missing address taken from the file.
    pub fn resolve_addresses(&self, flags: Serve) -> Serve {
        let metrics_listen = flags.metrics_listen.as_ref().or(self.metrics_listen.as_ref());
        Serve {
            metrics_listen: metrics_listen
                .and_then(|address| trim_non_blank(address))
                .map(Into::into),
            listen: flags.listen.or_else(|| self.listen.clone()),
        }
    }
}

fn parse_list<T>(texts: Option<&[String]>, parse_item: fn(&str) -> Result<T>) -> Result<Vec<T>> {
    texts.unwrap_or_default().iter().map(|text| parse_item(text)).collect()
}
