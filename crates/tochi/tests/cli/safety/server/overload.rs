//! Slow clients and bulk requests do not make the server unavailable to other clients.
//!
//! The timeouts here only prevent a failing test from hanging.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tochi_sample::citygml::Building;

use super::failed_archive::wait_until;
use crate::support::harness::{Sandbox, Server, build_house};

const INCOMPLETE_REQUEST: &str = "GET /api/areas HTTP/1.1\r\nHost: 127.0.0.1\r\n";
const LISTING_PATH: &str = "/api/buildings?limit=10000";

fn send_raw_request(server: &Server, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn format_request(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
}

fn read_status(mut stream: &TcpStream) -> u16 {
    let mut start = *b"HTTP/1.1 000";
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

/// Returns whether the server has neither sent data nor closed the connection.
fn is_waiting(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    let result = stream.peek(&mut [0]);
    stream.set_nonblocking(false).unwrap();
    result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Starts a server on an empty registry, after `ulimit` with `arguments`.
fn start_with_ulimit(sandbox: &Sandbox, arguments: &str) -> Server {
    sandbox.run_ok(&["db", "migrate"]);
    let script = format!(r#"ulimit {arguments}; exec "$0" serve --listen 127.0.0.1:0 --json"#);
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_tochi")]).current_dir(sandbox.path(""));
    Server::start(command.env_clear().env("TOCHI_BASEMAP", "off"))
}

/// Starts a server that returns about 4 MB for [`LISTING_PATH`], and runs one bulk job at a time.
fn start_with_large_listing(sandbox: &Sandbox) -> Server {
    let buildings: Vec<_> = (0..3000)
        .map(|index| Building {
            name: Some(format!("{}{index}", "館".repeat(250))),
            ..build_house(index, f64::from(index % 50) * 15.0, f64::from(index / 50) * 15.0)
        })
        .collect();
    sandbox.ingest_plateau("2020", &buildings);
    sandbox.start_server_with_env("serve", &[("TOCHI_THREADS", "2")])
}

#[test]
fn an_incomplete_request_or_an_idle_connection_is_closed() {
    let sandbox = Sandbox::new();
    sandbox.run_ok(&["db", "migrate"]);
    let servers = [sandbox.start_server("serve"), sandbox.start_server("worker")];
    let requests = [
        ("", ""),
        (INCOMPLETE_REQUEST, ""),
        (&format_request("/health"), "HTTP/1.1 200"),
        ("POST /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 99\r\n\r\n{", "HTTP/1.1 408"),
    ];
    let clients: Vec<_> = servers
        .iter()
        .flat_map(|server| {
            requests.map(|(request, expected)| (send_raw_request(server, request), expected))
        })
        .collect();
    for (mut stream, expected) in clients {
        let mut received = String::new();
        stream.read_to_string(&mut received).unwrap();
        assert!(received.starts_with(expected), "{received}");
    }
}

#[test]
fn the_soft_descriptor_limit_is_raised() {
    let sandbox = Sandbox::new();
    let server = start_with_ulimit(&sandbox, "-Sn 128");
    let mut clients: Vec<_> =
        (0..200).map(|_| send_raw_request(&server, INCOMPLETE_REQUEST)).collect();
    assert_eq!(read_status(&send_raw_request(&server, &format_request("/health"))), 200);
    // The oldest connection must not have been evicted.
    clients[0].write_all(b"\r\n").unwrap();
    assert_eq!(read_status(&clients[0]), 200);
}

#[test]
fn the_oldest_idle_connection_is_evicted_at_the_hard_descriptor_limit() {
    let sandbox = Sandbox::new();
    let server = start_with_ulimit(&sandbox, "-n 128");
    let clients: Vec<_> = (0..200).map(|_| send_raw_request(&server, INCOMPLETE_REQUEST)).collect();
    assert_eq!(read_status(&send_raw_request(&server, &format_request("/api/areas"))), 200);
    assert!(!is_waiting(&clients[0]) && is_waiting(&clients[199]));
}

#[test]
fn clients_that_do_not_read_use_bounded_memory_and_are_disconnected() {
    let sandbox = Sandbox::new();
    let server = start_with_large_listing(&sandbox);
    let response_size = server.get_text(LISTING_PATH).len();
    let clients: Vec<_> =
        (0..60).map(|_| send_raw_request(&server, &format_request(LISTING_PATH))).collect();
    wait_until("a client is disconnected", || {
        clients.iter().any(|stream| stream.take_error().unwrap().is_some())
    });
    // The remaining responses would exceed the memory budget for bulk responses, so they must wait.
    let waiting_count = clients.iter().filter(|stream| is_waiting(stream)).count();
    assert!(waiting_count > 0, "all responses of {response_size} bytes were started");
    server.get_text("/api/areas");
    drop(clients);
    assert_eq!(server.get_text(LISTING_PATH).len(), response_size);
}

#[test]
fn tiles_and_pages_are_served_before_queued_bulk_requests() {
    let sandbox = Sandbox::new();
    let server = start_with_large_listing(&sandbox);
    let id = sandbox.get_asset_id("plateau:11999-bldg-1");
    let clients: Vec<_> = [LISTING_PATH, "/ogc/collections/buildings/items?limit=10000"]
        .iter()
        .cycle()
        .take(64)
        .map(|path| send_raw_request(&server, &format_request(path)))
        .collect();
    wait_until("a listing is answered", || !clients.iter().all(is_waiting));
    for path in
        ["/tiles/buildings/13/7270/3216", &format!("/assets/{id}"), "/api/buildings?limit=5"]
    {
        assert_eq!(server.get(path, &[]).status(), 200, "{path}");
    }
    assert!(clients.iter().filter(|stream| is_waiting(stream)).count() > 16);
}

#[test]
fn a_page_of_large_features_is_shortened_and_its_cursor_returns_the_rest() {
    let sandbox = Sandbox::new();
    let features: Vec<_> = (0..250)
        .map(|index| {
            let ring: Vec<_> = (0..=4000)
                .map(|step| {
                    let angle = f64::from(step % 4000) / 4000.0 * std::f64::consts::TAU;
                    [139.5 + f64::from(index) * 0.003 + 0.001 * angle.cos(), 36.0 + 0.001 * angle.sin()]
                })
                .collect();
            json!({
                "type": "Feature",
                "geometry": { "type": "Polygon", "coordinates": [ring] },
                "properties": { "A40_001": "茨城県", "A40_002": "08", "A40_003": "5m以上～10m未満" },
            })
        })
        .collect();
    let collection = json!({ "type": "FeatureCollection", "features": features });
    sandbox.write("A40-16_08.geojson", collection.to_string());
    sandbox.run_ok(&["ingest", "A40-16_08.geojson"]);
    let server = sandbox.start_server("serve");
    let get_page = |query: &str| -> Value {
        let path = format!("/ogc/collections/tsunami/items?limit=1000{query}");
        let mut received = String::new();
        let request = format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n");
        send_raw_request(&server, &request).read_to_string(&mut received).unwrap();
        serde_json::from_str(received.split_once("\r\n\r\n").unwrap().1).unwrap()
    };
    let first = get_page("");
    let second = get_page(&format!("&cursor={}", first["next"].as_str().unwrap()));
    let counts = [&first, &second].map(|page| page["features"].as_array().unwrap().len());
    assert_eq!(counts.iter().sum::<usize>(), 250);
    assert_eq!(first["numberReturned"], counts[0]);
    assert!(second["next"].is_null());
}
