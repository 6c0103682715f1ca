//! Parses a PostgreSQL URL as libpq does, and opens connections to it. The URL may hold a password,
//! so no message here quotes any part of it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use postgres::config::{Host, SslMode};
use postgres::error::SqlState;
use postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;
use crate::random::generate_random_u64;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection whose other end has vanished fails after about this long.
const DEAD_PEER_TIMEOUT: Duration = Duration::from_mins(1);
/// The TLS parameters of libpq, which the driver supports only in part.
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

/// Opens connections with one configuration.
pub struct Connector {
    config: Config,
    /// The modes to try in order. As in libpq, `allow` and `prefer` each have a fallback mode.
    modes: &'static [SslMode],
    tls: MakeRustlsConnect,
    /// The prefix of every connection's `application_name`, which identifies this process.
    application_name: String,
}

/// Removes the [`TLS_PARAMETERS`] from `url`, and returns the remaining URL and their values by name.
/// Each defaults to its environment variable, such as `PGSSLMODE`.
fn split_tls_parameters(url: &str) -> (String, HashMap<&'static str, String>) {
    let read_variable = |name: &'static str| {
        Some((name, std::env::var(format!("PG{}", name.to_uppercase())).ok()?))
    };
    let mut tls_parameters: HashMap<_, _> =
        TLS_PARAMETERS.into_iter().filter_map(read_variable).collect();
    // The query is sought after the credentials, since a password may contain a question mark.
    let (scheme_and_credentials, rest) = url.split_at(url.find('@').unwrap_or(0));
    let (host_and_path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut other_pairs = Vec::new();
    for pair in query.split('&') {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        if let Some(name) = TLS_PARAMETERS.into_iter().find(|known| *known == name) {
            tls_parameters.insert(name, percent_decode_str(value).decode_utf8_lossy().into());
        } else {
            other_pairs.push(pair);
        }
    }
    // An empty `sslmode` is kept so that it is rejected, and does not fall back to a weak default.
    tls_parameters.retain(|&name, value| name == "sslmode" || !value.is_empty());
    (format!("{scheme_and_credentials}{host_and_path}?{}", other_pairs.join("&")), tls_parameters)
}

/// Returns the driver's configuration, and the TLS parameters by name.
fn parse_url(url: &str) -> Result<(Config, HashMap<&'static str, String>)> {
    // The driver would parse a part of the password as the host, and send it in a DNS query.
    ensure!(
        url.matches('@').count() < 2,
        "the database URL has two @; in a password, write @ as %40"
    );
    let (url, parameters) = split_tls_parameters(url);
    // The driver's own error is discarded, since it can quote the URL.
    let mut config = match url.parse::<Config>() {
        Ok(config) if url.starts_with("postgres") => config,
        _ => bail!(
            "invalid database URL: expected a form like postgres://user:password@host:5432/name?sslmode=verify-full, \
             with only standard libpq parameters"
        ),
    };
    // Without a host name, the driver would not try TLS.
    if config.get_hosts().is_empty() {
        for address in config.get_hostaddrs().to_vec() {
            config.host(&address.to_string());
        }
    }
    Ok((config, parameters))
}

/// Enforces the rule for production: fails if `url` names another machine and leaves `sslmode` at its default,
/// which checks no certificate. A loopback address gets a warning, since it may be a tunnel.
pub fn require_sslmode(url: &str) -> Result<()> {
    let (config, parameters) = parse_url(url).context("the setting database_url")?;
    // `sslrootcert=system` implies `verify-full`.
    let has_mode = parameters.contains_key("sslmode")
        || parameters.get("sslrootcert").is_some_and(|roots| roots == tls::SYSTEM_ROOTS);
    if has_mode {
        return Ok(());
    }
    ensure!(
        !is_remote(&config),
        "with TOCHI_ENV=production, a remote PostgreSQL needs sslmode in its URL or PGSSLMODE: \
         verify-full with sslrootcert checks its certificate, and disable suits a private network"
    );
    if uses_tcp(&config) {
        tracing::warn!(
            "sslmode is not set, so the certificate of the PostgreSQL server on loopback is not checked"
        );
    }
    Ok(())
}

fn uses_tcp(config: &Config) -> bool {
    config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(_)))
}

fn is_remote(config: &Config) -> bool {
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    let is_remote_host = |host: &Host| match host {
        Host::Tcp(name) => name != "localhost" && !name.parse().is_ok_and(is_loopback),
        #[cfg(unix)]
        Host::Unix(_) => false,
    };
    let has_remote_host = config.get_hosts().iter().any(is_remote_host);
    let has_remote_address = !config.get_hostaddrs().iter().copied().all(is_loopback);
    has_remote_host || has_remote_address
}

impl Connector {
    /// Parses `url` and loads the certificates, without connecting.
    pub fn new(url: &str) -> Result<Self> {
        let (mut config, parameters) = parse_url(url)?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_tcp_user_timeout().is_none() {
            // Keepalive probes start after half of the timeout, and three fit in the other half.
            config
                .tcp_user_timeout(DEAD_PEER_TIMEOUT)
                .keepalives_idle(DEAD_PEER_TIMEOUT / 2)
                .keepalives_interval(DEAD_PEER_TIMEOUT / 6);
        }
        if let (None, Some(password)) = (config.get_password(), std::env::var_os("PGPASSWORD")) {
            config.password(password.as_encoded_bytes());
        }

        let get_parameter = |name| parameters.get(name).map(String::as_str);
        let roots = get_parameter("sslrootcert");
        let uses_system_roots = roots == Some(tls::SYSTEM_ROOTS);
        let mode = get_parameter("sslmode").unwrap_or(if uses_system_roots {
            "verify-full"
        } else {
            "prefer"
        });
        let is_unix_socket = !uses_tcp(&config);
        let (modes, verification): (&[_], _) = match mode {
            _ if uses_system_roots && mode != "verify-full" => {
                bail!("sslrootcert=system needs sslmode=verify-full")
            }
            "disable" => (&[SslMode::Disable], tls::Verification::None),
            "allow" => (&[SslMode::Disable, SslMode::Require], tls::Verification::IssuerIfKnown),
            "prefer" => (&[SslMode::Prefer, SslMode::Disable], tls::Verification::IssuerIfKnown),
            "require" => (&[SslMode::Require], tls::Verification::IssuerIfKnown),
            "verify-ca" => (&[SslMode::Require], tls::Verification::Issuer),
            "verify-full" => (&[SslMode::Require], tls::Verification::IssuerAndName),
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        // As in libpq, `sslmode` is ignored on a Unix socket.
        let (modes, verification) = if is_unix_socket {
            (&[SslMode::Disable][..], tls::Verification::None)
        } else {
            (modes, verification)
        };
        let tls = MakeRustlsConnect::new(tls::build_client_config(
            verification,
            roots,
            get_parameter("sslcert"),
            get_parameter("sslkey"),
        )?);
        let random_suffix = generate_random_u64()?;
        Ok(Self { config, modes, tls, application_name: format!("tochi {random_suffix:016x}") })
    }

    /// Opens a connection whose `application_name` ends in `name_suffix`. If every TLS mode fails,
    /// returns the first error.
    pub fn connect(&self, name_suffix: &str) -> Result<Client> {
        let mut config = self.config.clone();
        let mut errors = Vec::<anyhow::Error>::new();
        config.application_name(&format!("{}{name_suffix}", self.application_name));
        for &mode in self.modes {
            let error = match config.ssl_mode(mode).connect(self.tls.clone()) {
                Ok(client) => {
                    if let (SslMode::Disable, Some(cause)) = (mode, errors.first()) {
                        tracing::warn!(
                            cause = format!("{cause:#}"),
                            "the TLS connection failed, so the database connection is unencrypted"
                        );
                    }
                    return Ok(client);
                }
                Err(error) => error,
            };
            // The server's error quotes the database name, which a typo in the URL can make the password.
            if error.code() == Some(&SqlState::INVALID_CATALOG_NAME) {
                bail!("the server has no database of that name");
            }
            errors.push(error.into());
        }
        Err(errors.swap_remove(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_remote_if_any_host_or_address_is_not_on_this_machine() {
        for (url, expected) in [
            ("postgres://localhost/db", false),
            ("postgres://[::1]/db", false),
            ("postgres://%2Frun%2Fpostgresql/db", false),
            ("postgres://db.example/db", true),
            ("postgres://127.0.0.1,192.0.2.1/db", true),
            ("postgres://localhost/db?hostaddr=192.0.2.1", true),
            ("postgres:///db?host=db.example", true),
        ] {
            assert_eq!(is_remote(&parse_url(url).unwrap().0), expected, "{url}");
        }
    }
}
