//! Checks the `Host` header. Without that, a web page could point its own domain at this machine
//! (DNS rebinding) and read the responses as same-origin ones.

use std::net::{IpAddr, SocketAddr};

use axum::http::{HeaderMap, StatusCode, header};

use crate::error::Error;

/// The headers by which a reverse proxy marks a request.
const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

/// The host names that a listener accepts.
pub enum HostPolicy {
    Any,
    /// These names, and those that DNS cannot rebind: `localhost` and IP addresses.
    Only(Vec<String>),
}

impl HostPolicy {
    /// Returns the policy of a listener at `address`. One that is not on loopback accepts any host if
    /// `allowed_hosts` is empty.
    pub fn new(address: SocketAddr, allowed_hosts: &[String], public_host: Option<&str>) -> Self {
        if !is_loopback(address) && allowed_hosts.is_empty() {
            return Self::Any;
        }
        let names = allowed_hosts.iter().map(String::as_str).chain(public_host);
        Self::Only(names.map(|name| name.trim_end_matches('.').into()).collect())
    }

    /// Fails with status 403 if the `Host` header has a name that is not allowed.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), Error> {
        let Self::Only(allowed_names) = self else { return Ok(()) };
        // A browser always sends the header, so a request without it is no rebinding attack.
        let Some(host) = headers.get(header::HOST) else { return Ok(()) };
        let name = parse_host_name(host.to_str().unwrap_or_default());
        if is_local_name(name)
            || allowed_names.iter().any(|allowed_name| allowed_name.eq_ignore_ascii_case(name))
        {
            return Ok(());
        }
        Err(Error::new(
            StatusCode::FORBIDDEN,
            format!("The host {name:?} is not allowed; add it to the setting allowed_hosts."),
        ))
    }
}

/// Returns whether `address` is on loopback, also as an IPv4-mapped IPv6 address.
pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// Returns whether a reverse proxy has forwarded the request.
pub fn is_proxied(headers: &HeaderMap) -> bool {
    PROXY_HEADERS.iter().any(|&name| headers.contains_key(name))
}

/// Returns whether `name` is an IP address, `localhost` or a subdomain of `localhost`.
pub fn is_local_name(name: &str) -> bool {
    let top_level_domain = name.rsplit('.').next().unwrap_or_default();
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || top_level_domain.eq_ignore_ascii_case("localhost")
}

/// Removes the port and any final dot from the value of a `Host` header.
fn parse_host_name(host: &str) -> &str {
    match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    }
    .trim_end_matches('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_allowed(policy: &HostPolicy, host: &str) -> bool {
        policy.check(&HeaderMap::from_iter([(header::HOST, host.parse().unwrap())])).is_ok()
    }

    #[test]
    fn a_loopback_listener_accepts_only_local_and_configured_names() {
        let policy = HostPolicy::new("[::1]:80".parse().unwrap(), &[], Some("map.example"));
        for host in
            ["127.0.0.1:80", "[::1]", "[::1]:80", "LocalHost.", "a.localhost", "Map.example:1"]
        {
            assert!(is_allowed(&policy, host), "{host}");
        }
        for host in ["", "localhost.example", "127.0.0.1.example:80", "a.map.example", "xlocalhost"]
        {
            assert!(!is_allowed(&policy, host), "{host}");
        }
    }

    #[test]
    fn another_listener_checks_the_host_only_if_some_are_listed() {
        let address = "0.0.0.0:80".parse().unwrap();
        assert!(is_allowed(&HostPolicy::new(address, &[], Some("map.example")), "other.example"));
        let policy = HostPolicy::new(address, &["map.example".into()], None);
        assert!(is_allowed(&policy, "map.example") && !is_allowed(&policy, "other.example"));
    }
}
