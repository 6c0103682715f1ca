//! Identifies the client of each request, and responds with 429 once it exceeds its rate limit.

use std::net::{IpAddr, SocketAddr};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use ipnet::IpNet;

use crate::error::Error;
use crate::state::SharedState;

const SECONDS_PER_MINUTE: u64 = 60;
/// One IPv6 subscriber has a whole network with this prefix length.
const IPV6_CLIENT_PREFIX_LENGTH: u8 = 64;

/// Passes the request on, unless its client has used up its requests for this minute.
pub async fn enforce_rate_limit(
    State(state): SharedState,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    let limit = state.options.rate_limit;
    if limit > 0 {
        let client = identify_client(peer.ip(), request.headers(), &state.options.trusted_proxies);
        let now_seconds =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        if !state.rate_limiter.try_acquire(client, now_seconds / SECONDS_PER_MINUTE, limit) {
            let wait_seconds = SECONDS_PER_MINUTE - now_seconds % SECONDS_PER_MINUTE;
            let detail = format!(
                "A client may make {limit} requests a minute; try again in {wait_seconds} s."
            );
            let error = Error::new(StatusCode::TOO_MANY_REQUESTS, detail);
            return ([(header::RETRY_AFTER, wait_seconds)], error).into_response();
        }
    }
    next.run(request).await
}

/// Returns the network of the client. Of the addresses in `X-Forwarded-For` followed by `peer`, the
/// client is the last one that is not a trusted proxy. It can forge the addresses before that one.
fn identify_client(peer: IpAddr, headers: &HeaderMap, trusted_proxies: &[IpNet]) -> IpNet {
    let hops: Vec<_> = headers
        .get_all("x-forwarded-for")
        .iter()
        .flat_map(|list| list.as_bytes().split(|&byte| byte == b','))
        .collect();
    let mut address = peer.to_canonical();
    for hop in hops.into_iter().rev().map_while(parse_hop) {
        if trusted_proxies.iter().any(|proxy| proxy.contains(&address)) {
            address = hop.to_canonical();
        }
    }
    // The prefix length is invalid for IPv4, so an IPv4 client is identified by its whole address.
    IpNet::new(address, IPV6_CLIENT_PREFIX_LENGTH).map_or(address.into(), |network| network.trunc())
}

/// Parses one entry of `X-Forwarded-For`, which may include a port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    hop.parse().ok().or_else(|| Some(hop.parse::<SocketAddr>().ok()?.ip()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_client_network(peer: &str, forwarded_for: &str) -> String {
        let mut headers = HeaderMap::new();
        headers.insert("x-forwarded-for", forwarded_for.parse().unwrap());
        identify_client(peer.parse().unwrap(), &headers, &["10.0.0.0/8".parse().unwrap()])
            .to_string()
    }

    #[test]
    fn only_a_trusted_proxy_can_name_the_client() {
        assert_eq!(
            format_client_network("10.0.0.1", "192.0.2.1, 192.0.2.2:80, 10.0.0.2"),
            "192.0.2.2/32"
        );
        assert_eq!(format_client_network("192.0.2.9", "192.0.2.1"), "192.0.2.9/32");
    }

    #[test]
    fn an_ipv6_client_is_its_64_bit_prefix() {
        assert_eq!(format_client_network("10.0.0.1", "2001:db8::1234"), "2001:db8::/64");
    }
}
