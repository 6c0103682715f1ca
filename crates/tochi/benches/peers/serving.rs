//! Benchmarks serving tiles over HTTP, beside martin and nginx.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tochi_query::layers;
use tochi_sample::town::Town;
use tochi_store::{Location, Store};
use tochi_tiles::Tile;
use tochi_tiles::archive::Archive;
use ureq::RequestBuilder;
use ureq::typestate::WithoutBody;

use crate::Args;
use crate::measure::{compute_percentiles, is_on_path, measure_once};

/// The number of rounds. Each requests a different tile from every server in turn.
const ROUNDS: usize = 15;
/// The requested tiles are of a typical size, in compressed bytes.
const TILE_SIZE_RANGE: std::ops::Range<u32> = 3000..12_000;
const STARTUP_POLL_COUNT: usize = 200;
const STARTUP_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A server process, which is killed on drop.
pub struct Server {
    child: Child,
    pub url: String,
    agent: ureq::Agent,
}

impl Server {
    /// Runs the shell `script`, which must listen on `$PORT`, and waits until it accepts connections.
    pub fn start(directory: &Path, script: &str) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .current_dir(directory)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
            .env("TOCHI", env!("CARGO_BIN_EXE_tochi"))
            .env("PORT", address.port().to_string())
            .env("TOCHI_BASEMAP", "off");
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let server = Self { child: command.spawn()?, url: format!("http://{address}"), agent };
        let is_listening = (0..STARTUP_POLL_COUNT).any(|_| {
            TcpStream::connect(address)
                .inspect_err(|_| std::thread::sleep(STARTUP_POLL_INTERVAL))
                .is_ok()
        });
        ensure!(is_listening, "{script} did not start listening on {address}");
        Ok(server)
    }

    /// Returns the shell's process ID, which is the server's if the script ends in `exec`.
    pub fn get_process_id(&self) -> u32 {
        self.child.id()
    }

    /// Builds a GET request for `path` on this server.
    pub fn get(&self, path: &str) -> RequestBuilder<WithoutBody> {
        self.agent.get(format!("{}{path}", self.url))
    }
}

/// Sends `request`, and returns the milliseconds until the last byte of the response.
pub fn time_request(request: RequestBuilder<WithoutBody>) -> Result<f64> {
    let started = Instant::now();
    request.call()?.body_mut().read_to_vec()?;
    Ok(started.elapsed().as_secs_f64() * 1000.0)
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

/// A path, and an optional `Range` header.
type TileRequest = (String, Option<String>);

/// One of the servers that are compared.
struct Candidate {
    name: &'static str,
    server: Server,
    requests: Vec<TileRequest>,
    /// The requests per second of each round.
    rates: Vec<f64>,
}

impl Candidate {
    fn new(name: &'static str, server: Server, requests: Vec<TileRequest>) -> Self {
        Self { name, server, requests, rates: Vec::new() }
    }

    fn compute_median_rate(&self) -> f64 {
        compute_percentiles(self.rates.clone(), [50])[0]
    }
}

/// Returns the requests per second that `wrk` reaches for one path and an optional Range header. A
/// script that varied the path would make `wrk` itself the bottleneck.
fn measure_throughput(server: &Server, (path, range): &TileRequest) -> Result<f64> {
    let headers = range
        .iter()
        .map(String::as_str)
        .chain(["Accept-Encoding: gzip"])
        .flat_map(|header| ["-H", header]);
    let output = Command::new("wrk")
        .args(["--threads", "1", "--connections", "32", "--duration", "1s"])
        .args(headers)
        .arg(format!("{}{path}", server.url))
        .output()?;
    let text = String::from_utf8(output.stdout)?;
    ensure!(!text.contains("Non-2xx") && !text.contains("Socket errors"), "{text}");
    Ok(text
        .split("Requests/sec:")
        .nth(1)
        .and_then(|rest| rest.split_whitespace().next())
        .context("the output of wrk has no Requests/sec line")?
        .parse()?)
}

/// Measures the throughput of each server with one worker, on the same archive.
pub fn measure_tile_serving(args: &Args, directory: &Path) -> Result<()> {
    if !is_on_path("wrk") {
        return Ok(());
    }
    fs::create_dir(directory.join("in"))?;
    Town::new(args.seed, 2500.0)?.write_registry_files(&directory.join("in"))?;
    measure_once(directory, "$TOCHI ingest in --data kept")?;
    let store = Store::open(&Location::embedded(directory.join("kept")))?;
    let manifests = store.db.read(layers::list_live_manifests)?;
    let path = directory.join("buildings.pmtiles");
    fs::copy(directory.join("kept/layers").join(manifests[0].archive()?), &path)?;

    let archive = Archive::open(File::open(path)?)?;
    let mut entries = archive.read_entries()?;
    entries.retain(|entry| TILE_SIZE_RANGE.contains(&entry.length));
    entries.truncate(ROUNDS);
    let list_path_requests = |prefix: &str| {
        entries
            .iter()
            .filter_map(|entry| {
                Some((format!("{prefix}/{}", Tile::from_id(entry.first_id)?), None))
            })
            .collect::<Vec<_>>()
    };
    let range_requests = entries.iter().map(|entry| {
        let first_byte = archive.header().data.start + entry.offset;
        (
            "/buildings.pmtiles".into(),
            Some(format!("Range: bytes={first_byte}-{}", first_byte + u64::from(entry.length) - 1)),
        )
    });
    let nginx_script = r#"echo "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
        http { access_log off; sendfile on; tcp_nopush on; keepalive_requests 1000000; open_file_cache max=9; server { listen 127.0.0.1:$PORT; root .; } }" > nginx.conf
        exec nginx -p . -c nginx.conf -e stderr"#;
    let tochi_script = "exec $TOCHI serve --data kept --threads 1 --listen 127.0.0.1:$PORT";
    let tochi = Server::start(directory, tochi_script)?;
    let mut candidates =
        vec![Candidate::new("tochi", tochi, list_path_requests("/tiles/buildings"))];
    if is_on_path("martin") {
        let martin =
            Server::start(directory, "exec martin -W 1 -l 127.0.0.1:$PORT buildings.pmtiles")?;
        candidates.push(Candidate::new("martin", martin, list_path_requests("/buildings")));
    }
    if is_on_path("nginx") {
        let nginx = Server::start(directory, nginx_script)?;
        candidates.push(Candidate::new("nginx, by Range", nginx, range_requests.collect()));
    }
    for round in 0..ROUNDS {
        for Candidate { server, requests, rates, .. } in &mut candidates {
            rates.push(measure_throughput(server, &requests[round % requests.len()])?);
        }
    }
    let total_bytes: f64 = entries.iter().map(|entry| f64::from(entry.length)).sum();
    let mean_kilobytes = total_bytes / entries.len() as f64 / 1000.0;
    println!(
        "\n| {} tiles of {mean_kilobytes:.1} kB, one worker | A second | tochi ÷ this |\n|---|--:|--:|",
        entries.len()
    );
    let tochi_rate = candidates[0].compute_median_rate();
    for candidate in &candidates {
        let rate = candidate.compute_median_rate();
        println!("| {} | {rate:.0} | {:.2} |", candidate.name, tochi_rate / rate);
    }
    Ok(())
}
