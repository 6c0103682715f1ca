//! Server access control: CORS origins, the `Host` header, and `/metrics`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::support::harness::{Sandbox, Server, build_house};

const PATHS: [&str; 5] = [
    "/",
    "/ogc/collections/buildings/items",
    "/tiles/buildings",
    "/tiles/buildings.pmtiles",
    "/tiles/buildings/13/7270/3216",
];

fn create_registry() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau("2020", &[build_house(1, 20.0, 20.0)]);
    sandbox
}

/// Starts a server on all interfaces, as in a container, and points its URL at loopback.
fn start_on_all_interfaces(sandbox: &Sandbox, variables: &[(&str, &str)]) -> Server {
    let mut command = sandbox.command(&["serve", "--listen", "0.0.0.0:0", "--json"]);
    let mut server = Server::start(command.envs(variables.iter().copied()));
    server.url = server.url.replace("0.0.0.0", "127.0.0.1");
    server
}

#[test]
fn cors_allows_only_listed_origins() {
    let sandbox = create_registry();
    for (setting, expected) in [
        ("", None),
        ("https://app.example", None),
        ("https://app.example,https://other.example", Some("https://other.example")),
        ("*", Some("*")),
    ] {
        let server = sandbox.start_server_with_env("serve", &[("TOCHI_CORS_ORIGINS", setting)]);
        for path in PATHS {
            let response = server.get(path, &[("origin", "https://other.example")]);
            let allowed = response.headers().get("access-control-allow-origin");
            assert_eq!(response.status(), 200, "{path}");
            assert_eq!(allowed.map(|value| value.to_str().unwrap()), expected, "{setting} {path}");
        }
    }
}

#[test]
fn a_loopback_listener_refuses_a_foreign_host() {
    let sandbox = create_registry();
    let server =
        sandbox.start_server_with_env("serve", &[("TOCHI_PUBLIC_URL", "https://map.example/")]);
    for path in PATHS {
        for (host, expected) in
            [("other.example", 403), ("localhost:8080", 200), ("map.example", 200)]
        {
            assert_eq!(server.get(path, &[("host", host)]).status(), expected, "{host} {path}");
        }
    }
    let worker = sandbox.start_server("worker");
    assert_eq!(worker.get("/metrics", &[("host", "other.example")]).status(), 403);
    assert_eq!(worker.get("/metrics", &[]).status(), 200);
}

#[test]
fn a_public_listener_refuses_a_foreign_host_once_hosts_are_listed() {
    let sandbox = create_registry();
    for (setting, expected) in [("", [200, 200, 200]), ("Map.example", [403, 200, 200])] {
        let server = start_on_all_interfaces(&sandbox, &[("TOCHI_ALLOWED_HOSTS", setting)]);
        let statuses = ["other.example", "map.example:443", "192.0.2.1"]
            .map(|host| server.get("/", &[("host", host)]).status().as_u16());
        assert_eq!(statuses, expected, "{setting}");
    }
}

#[test]
fn the_main_listener_serves_metrics_only_to_local_clients() {
    let sandbox = create_registry();
    let loopback_server = sandbox.start_server("serve");
    assert_eq!(loopback_server.get("/metrics", &[]).status(), 200);
    assert_eq!(loopback_server.get("/metrics", &[("x-forwarded-for", "192.0.2.1")]).status(), 404);
    for server in [
        start_on_all_interfaces(&sandbox, &[]),
        sandbox.start_server_with_env("serve", &[("TOCHI_TRUSTED_PROXIES", "127.0.0.1")]),
        sandbox.start_server_with_env("serve", &[("TOCHI_PUBLIC_URL", "https://map.example")]),
    ] {
        let statuses =
            ["/metrics", "/health", "/ready"].map(|path| server.get(path, &[]).status().as_u16());
        assert_eq!(statuses, [404, 200, 200]);
    }
}

#[test]
fn metrics_can_use_a_separate_listener() {
    let sandbox = create_registry();
    let mut command = sandbox.command(&["serve", "--listen", "127.0.0.1:0", "--json"]);
    command.env("TOCHI_METRICS_LISTEN", "127.0.0.1:0").stdout(Stdio::piped());
    let mut server = Server { child: command.spawn().unwrap(), url: String::new() };
    let line = BufReader::new(server.child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let startup_message: Value = serde_json::from_str(&line).unwrap();

    server.url = startup_message["url"].as_str().unwrap().trim_end_matches('/').into();
    assert_eq!(server.get("/metrics", &[]).status(), 404);
    server.get_text("/api/areas");
    server.url =
        startup_message["metrics_url"].as_str().unwrap().trim_end_matches("/metrics").into();
    assert!(server.get_text("/metrics").contains(r#"route="/api/areas",status="200""#));
    assert_eq!(server.get("/api/areas", &[]).status(), 404);
}
