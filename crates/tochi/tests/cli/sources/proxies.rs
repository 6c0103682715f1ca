//! `tochi gather` behind a proxy and under a private certificate authority.

use serde_json::{Value, json};

use crate::sources::gather::list_building_names;
use crate::support::handler::Response;
use crate::support::harness::Sandbox;
use crate::support::mirror::Mirror;
use crate::support::network::{Proxy, TlsServer};

/// The name and the value of an environment variable.
type Variable<'a> = (&'static str, &'a str);

/// A mirror whose endpoints are served over TLS, and a proxy that no variable names yet.
struct Network {
    sandbox: Sandbox,
    mirror: Mirror,
    server: TlsServer,
    proxy: Proxy,
}

impl Network {
    fn start() -> Self {
        let sandbox = Sandbox::new();
        let mirror = Mirror::start_with_town(&sandbox);
        let server = TlsServer::start(&mirror);
        let proxy = Proxy::start(&mirror, &server);
        let settings = String::from_utf8(sandbox.read("tochi-data/tochi.toml")).unwrap();
        let tls_url = format!("https://{}", server.address);
        sandbox.write("tochi-data/tochi.toml", settings.replace(&mirror.url, &tls_url));
        sandbox.write("authority.pem", &server.authority_pem);
        Self { sandbox, mirror, server, proxy }
    }

    /// Trusts the private authority, exempts no host from a proxy, and then applies `variables`.
    fn set_variables(&mut self, variables: &[Variable<'_>]) {
        let defaults = [("SSL_CERT_FILE", "authority.pem"), ("NO_PROXY", "")];
        self.sandbox.env_vars =
            defaults.iter().chain(variables).map(|&(name, value)| (name, value.into())).collect();
    }

    /// Returns the result of `--check` for e-Stat, and the kinds of the connections to the proxy.
    fn check_estat(&mut self, variables: &[Variable<'_>]) -> (Value, Vec<String>) {
        self.set_variables(variables);
        let output = self.sandbox.run(&["gather", "11999", "--source=estat", "--check", "--json"]);
        assert!(!output.stdout.contains("hunter"), "{}", output.stdout);
        let result = serde_json::from_str::<Value>(&output.stdout).unwrap()["publishers"][0].take();
        assert_eq!(output.code, i32::from(result["status"] != "ok"), "{result}");
        (result, self.proxy.take_connections())
    }
}

#[test]
fn a_gather_passes_through_a_proxy_to_a_server_under_a_private_authority() {
    let mut network = Network::start();
    let proxy_url = network.proxy.format_url("hunter2");
    let socks_url = format!("socks5://{}", network.proxy.address);
    network.set_variables(&[
        ("HTTPS_PROXY", &proxy_url),
        ("HTTP_PROXY", &proxy_url),
        ("ALL_PROXY", &socks_url),
    ]);
    network.sandbox.run_ok(&["gather", "11999", "--source", "plateau,osm"]);
    assert_eq!(list_building_names(&network.sandbox), json!(["甲ビル", "乙ビル", null]));

    // The catalog links to its ZIP over plain HTTP.
    let mut connections = network.proxy.take_connections();
    assert_eq!(connections.len(), network.mirror.count_requests(""));
    connections.sort();
    connections.dedup();
    assert_eq!(connections, ["CONNECT", "GET"]);
}

#[test]
fn an_untrusted_certificate_fails_without_a_retry_and_names_the_remedy() {
    let mut network = Network::start();
    network.sandbox.write("other.pem", TlsServer::start(&network.mirror).authority_pem);
    let proxy_url = network.proxy.format_url("hunter2");
    let variables = [("SSL_CERT_FILE", "other.pem"), ("HTTPS_PROXY", &proxy_url)];
    assert_eq!(network.check_estat(&variables).0["problem"], "certificate");
    let output = network.sandbox.run(&["gather", "11999", "--source", "estat"]);
    assert_ne!(output.code, 0);
    assert!(output.stderr.contains("set SSL_CERT_FILE"), "{}", output.stderr);
    assert_eq!(network.proxy.take_connections(), ["CONNECT"]);
    assert_eq!(network.mirror.count_requests(""), 0);
}

#[test]
fn the_proxy_is_selected_by_scheme_and_host_also_after_a_redirect() {
    let mut network = Network::start();
    let proxy_url = network.proxy.format_url("hunter2");
    let socks_url = format!("socks5://{}", network.proxy.address);
    let redirected_url = format!("{}/redirect", network.mirror.url);
    let target = format!("https://{}/estat?code=11999", network.server.address);
    network.mirror.add_handler("/redirect", move |_| {
        Some(Response::new(302, "").with_header("Location", &target))
    });
    let cases: [(&[Variable<'_>], &[&str]); 5] = [
        (&[("ALL_PROXY", &socks_url)], &["SOCKS"]),
        (&[("ALL_PROXY", &socks_url), ("https_proxy", &proxy_url)], &["CONNECT"]),
        (&[("HTTP_PROXY", &proxy_url)], &[]),
        (&[("HTTPS_PROXY", &proxy_url), ("NO_PROXY", "corp.example,127.0.0.0/8")], &[]),
        (
            &[
                ("HTTP_PROXY", &proxy_url),
                ("ALL_PROXY", &socks_url),
                ("TOCHI_ESTAT_URL", &redirected_url),
            ],
            &["GET", "SOCKS"],
        ),
    ];
    for (variables, expected_connections) in cases {
        let (result, connections) = network.check_estat(variables);
        assert_eq!(result["status"], "ok", "{variables:?}: {result}");
        assert_eq!(connections, expected_connections, "{variables:?}");
    }
}

#[test]
fn a_proxy_that_is_invalid_or_refuses_the_login_never_leads_to_a_direct_connection() {
    let mut network = Network::start();
    let invalid_url = format!("ftp://user:hunter2@{}", network.proxy.address);
    let wrong_login_url = network.proxy.format_url("hunter3");
    for (url, expected_cause) in
        [(&invalid_url, "HTTPS_PROXY is not a proxy's URL"), (&wrong_login_url, "responded 407")]
    {
        let (result, _) = network.check_estat(&[("HTTPS_PROXY", url)]);
        assert_eq!(result["problem"], "proxy");
        assert!(result["cause"].as_str().unwrap().contains(expected_cause), "{result}");
    }
    assert_eq!(network.mirror.count_requests(""), 0);
}
