//! Measures the latency of a map tile and of a building's web page, and the server's peak memory, while
//! other clients overload the server.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tochi_query::layers;
use tochi_sample::town::Town;
use tochi_store::{Location, Store};
use tochi_tiles::Tile;
use tochi_tiles::archive::Archive;

use crate::Args;
use crate::measure::{compute_percentiles, measure_once};
use crate::serving::{Server, time_request};

const DURATION: Duration = Duration::from_secs(20);
const PROBE_INTERVAL: Duration = Duration::from_millis(20);
/// The rate limit is off, since the probes alone would exceed it. 1,024 is the usual limit on open files.
const SERVE_SCRIPT: &str =
    "ulimit -Sn 1024; TOCHI_RATE_LIMIT=0 exec $TOCHI serve --data kept --listen 127.0.0.1:$PORT";

/// What the other clients do during a measurement.
enum Load {
    /// `client_count` connections send `request`, and then neither read nor write. Halfway through, when
    /// the server has begun to close them, they are replaced.
    Stalled { client_count: usize, request: &'static str },
    /// `client_count` clients fetch `path` in a loop.
    Busy { client_count: usize, path: &'static str },
}

const LOADS: [(&str, Load); 4] = [
    ("None", Load::Stalled { client_count: 0, request: "" }),
    (
        "100 clients that do not read",
        Load::Stalled {
            client_count: 100,
            request: "GET /api/changes?limit=100000 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n",
        },
    ),
    (
        "1,060 half-sent requests",
        Load::Stalled {
            client_count: 1060,
            request: "GET /api/areas HTTP/1.1\r\nHost: 127.0.0.1\r\n",
        },
    ),
    ("64 bulk listings", Load::Busy { client_count: 64, path: "/api/buildings?limit=10000" }),
];

impl Load {
    /// Runs the load until `deadline`, and waits for the requests that are then in progress.
    fn apply(&self, server: &Server, deadline: Instant) -> Result<()> {
        match *self {
            Self::Stalled { client_count, request } => {
                let connect = |_| {
                    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://"))?;
                    stream.write_all(request.as_bytes()).map(|()| stream)
                };
                for end in [deadline.checked_sub(DURATION / 2).unwrap_or(deadline), deadline] {
                    let _clients = (0..client_count).map(connect).collect::<Result<Vec<_>, _>>()?;
                    std::thread::sleep(end.saturating_duration_since(Instant::now()));
                }
            }
            Self::Busy { client_count, path } => std::thread::scope(|scope| {
                for _ in 0..client_count {
                    scope.spawn(|| {
                        while Instant::now() < deadline {
                            // The server may refuse a listing with 503.
                            if let Ok(mut response) = server.get(path).call() {
                                let mut body = response.body_mut().as_reader();
                                drop(std::io::copy(&mut body, &mut std::io::sink()));
                            }
                        }
                    });
                }
            }),
        }
        Ok(())
    }
}

/// Returns the milliseconds of each request for a tile, and of each for a page.
fn measure_latencies(
    server: &Server,
    paths: &[[String; 2]],
    deadline: Instant,
) -> Result<[Vec<f64>; 2]> {
    let mut latencies = [Vec::new(), Vec::new()];
    for pair in paths.iter().cycle().take_while(|_| Instant::now() < deadline) {
        for (path, latencies) in pair.iter().zip(&mut latencies) {
            // Open a new connection each time, since the stalled clients can block the accepting of one.
            let request = server.get(path).header("connection", "close");
            latencies.push(time_request(request.header("accept-encoding", "gzip"))?);
        }
        std::thread::sleep(PROBE_INTERVAL);
    }
    Ok(latencies)
}

/// Returns pairs of a tile's path and a page's path.
fn list_probe_paths(directory: &Path) -> Result<Vec<[String; 2]>> {
    let store = Store::open(&Location::embedded(directory.join("kept")))?;
    let manifests = store.db.read(layers::list_live_manifests)?;
    let buildings = manifests.iter().find(|manifest| manifest.name() == layers::BUILDINGS);
    let key = buildings.context("the input has no building")?.archive()?;
    let entries =
        Archive::open(File::open(directory.join("kept/layers").join(key))?)?.read_entries()?;
    let tiles = entries.iter().filter_map(|entry| Tile::from_id(entry.first_id));
    let pages =
        store.db.read(|tx| tochi_query::buildings::current::list_ids_in_range(tx, 1, 1000))?;
    let pairs = tiles.zip(pages);
    Ok(pairs
        .map(|(tile, (id, _))| [format!("/tiles/buildings/{tile}"), format!("/assets/{id}")])
        .collect())
}

fn read_peak_megabytes(process_id: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process_id}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes: f64 = line.context("no VmHWM")?.trim_end_matches("kB").trim().parse()?;
    Ok(kibibytes * 1024.0 / 1e6)
}

/// Measures a new server under each of [`LOADS`].
pub fn measure_loads(args: &Args, directory: &Path) -> Result<()> {
    // The clients' sockets can exceed this process's own soft limit.
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    }
    let inputs = if args.city.is_empty() {
        fs::create_dir(directory.join("in"))?;
        Town::new(args.seed, 5000.0)?.write_registry_files(&directory.join("in"))?;
        vec!["in".into()]
    } else {
        args.city.iter().map(|path| format!("'{}'", path.display())).collect()
    };
    measure_once(directory, &format!("$TOCHI ingest {} --data kept", inputs.join(" ")))?;
    let paths = list_probe_paths(directory)?;

    println!(
        "\n| Load, for {} s | Peak MB | Tile p50, ms | Tile p99 | Page p50 | Page p99 |\n|---|--:|--:|--:|--:|--:|",
        DURATION.as_secs()
    );
    for (label, load) in LOADS {
        let server = Server::start(directory, SERVE_SCRIPT)?;
        let deadline = Instant::now() + DURATION;
        let latencies = std::thread::scope(|scope| {
            let prober = scope.spawn(|| measure_latencies(&server, &paths, deadline));
            load.apply(&server, deadline)?;
            prober.join().ok().context("the latency probe thread panicked")?
        })?;
        let [[tile_median, tile_p99], [page_median, page_p99]] =
            latencies.map(|latencies| compute_percentiles(latencies, [50, 99]));
        println!(
            "| {label} | {:.0} | {tile_median:.1} | {tile_p99:.1} | {page_median:.1} | {page_p99:.1} |",
            read_peak_megabytes(server.get_process_id())?
        );
    }
    Ok(())
}
