//! Benchmarks scaling with the number of workers, and a worker's effect on a server's latency.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use serde_json::Value;
use tochi_store::LockName;

use crate::Args;
use crate::measure::{Measurement, compute_percentiles, measure_once};
use crate::registry::{CITY_RADIUS_M, write_town};
use crate::serving::{Server, time_request};

/// The PostgreSQL database `tochi_bench`, which is dropped with this value.
pub struct Database {
    server: postgres::Client,
    /// The shell prefix that runs tochi on this database.
    pub tochi: String,
}

impl Database {
    /// Connects to the server's maintenance database at `url`.
    pub fn connect(url: &str) -> Result<Self> {
        let server_url = url.rsplit_once('/').context("the --postgres URL has no database name")?.0;
        let tochi = format!("TOCHI_DATABASE_URL={server_url}/tochi_bench $TOCHI");
        Ok(Self { server: postgres::Client::connect(url, postgres::NoTls)?, tochi })
    }

    /// Drops, creates and migrates the database.
    pub fn recreate(&mut self, directory: &Path) -> Result<()> {
        for sql in
            ["DROP DATABASE IF EXISTS tochi_bench", "CREATE DATABASE tochi_bench", "CHECKPOINT"]
        {
            self.server.batch_execute(sql)?;
        }
        measure_once(directory, &format!("{} db migrate", self.tochi)).map(drop)
    }

    /// Evaluates the scalar SQL `expression` as a number.
    pub fn query_number(&mut self, expression: &str) -> Result<f64> {
        Ok(self.server.query_one(&format!("SELECT ({expression})::float8"), &[])?.try_get(0)?)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        drop(self.server.batch_execute("DROP DATABASE IF EXISTS tochi_bench"));
    }
}

/// Measures `script`, and calls `poll` repeatedly until it ends.
fn measure_while_polling(
    directory: &Path,
    script: &str,
    mut poll: impl FnMut() -> Result<()>,
) -> Result<Measurement> {
    std::thread::scope(|scope| {
        let running = scope.spawn(|| measure_once(directory, script));
        while !running.is_finished() {
            poll()?;
        }
        running.join().map_err(|_| anyhow!("{script} could not be timed"))?
    })
}

/// Measures one worker process and two on PostgreSQL, and the time that they spend in serial phases.
pub fn measure_worker_scaling(args: &Args, directory: &Path) -> Result<()> {
    let Some(url) = &args.postgres else {
        eprintln!("skipped, since --postgres is not given");
        return Ok(());
    };
    let building_count = write_town(&directory.join("in"), args.seed, CITY_RADIUS_M * 3f64.sqrt())?;
    let mut database = Database::connect(url)?;
    let mut baseline = None;
    let active_seconds_sql =
        "SELECT active_time / 1000 FROM pg_stat_database WHERE datname = 'tochi_bench'";
    let feed_lock_count_sql = format!(
        "SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objid = hashtext('{}')::oid",
        LockName::Feed.as_str()
    );
    println!(
        "\n| {building_count} buildings, seconds | Whole | Speed ÷ first row | Of all workers: in statements | Under the feed's lock | Admitting | Releasing |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for worker_count in [1, 2] {
        database.recreate(directory)?;
        let tochi = database.tochi.clone();
        measure_once(
            directory,
            &format!("rm -rf out log && {tochi} ingest in --data out --enqueue-only"),
        )?;
        let worker =
            format!("{tochi} worker --data out --until-idle --threads 1 --log json 2>> log");
        let active_seconds_before = database.query_number(active_seconds_sql)?;
        let mut lock_samples = Vec::new();
        let total = measure_while_polling(
            directory,
            &format!("seq {worker_count} | xargs -P0 -I_N sh -c '{worker}'"),
            || {
                std::thread::sleep(Duration::from_millis(20));
                database
                    .query_number(&feed_lock_count_sql)
                    .map(|lock_count| lock_samples.push(lock_count))
            },
        )?;
        // PostgreSQL updates its statistics when a connection closes.
        std::thread::sleep(Duration::from_secs(1));
        let mut seconds_by_job_kind = BTreeMap::<_, f64>::new();
        for line in fs::read_to_string(directory.join("log"))?.lines() {
            let entry: Value = serde_json::from_str(line)?;
            *seconds_by_job_kind.entry(entry["kind"].as_str().map(String::from)).or_default() +=
                entry["seconds"].as_f64().unwrap_or(0.0);
        }
        let [admitting, releasing] =
            ["admit", "release"].map(|kind| seconds_by_job_kind[&Some(kind.into())]);
        let seconds = total.seconds;
        let statement_seconds = database.query_number(active_seconds_sql)? - active_seconds_before;
        println!(
            "| {worker_count} of one thread | {seconds:.1} | {:.2} | {statement_seconds:.1} ({:.0}%) | {:.1} | {admitting:.1} | {releasing:.1} |",
            *baseline.get_or_insert(seconds) / seconds,
            100.0 * statement_seconds / seconds / f64::from(worker_count),
            seconds * lock_samples.iter().sum::<f64>() / lock_samples.len() as f64
        );
    }
    Ok(())
}

/// Measures a server's latency while it is idle, beside a worker, and beside a low-priority worker.
pub fn measure_server_beside_worker(args: &Args, directory: &Path) -> Result<()> {
    write_town(&directory.join("in"), args.seed, 2000.0)?;
    let building_count = write_town(&directory.join("more"), args.seed + 1, CITY_RADIUS_M * 1.5)?;
    // Date this dataset before the one in `more`, so that the requested building pages change during the run.
    let backdate = "mv in/*citygml* in/11999_synthetic-shi_city_2020_citygml_1_op.zip";
    measure_once(directory, &format!("{backdate} && $TOCHI ingest in --data first"))?;
    let mut random = Rng::with_seed(args.seed);
    println!(
        "\n| Milliseconds, beside the ingest of {building_count} buildings | A page: median | 99th percentile | A tile: median | 99th percentile | The worker's seconds |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let worker = "$TOCHI worker --data out --until-idle";
    for (label, script) in [
        ("No worker", "sleep 5"),
        ("`worker`", worker),
        ("`worker --background`", &format!("{worker} --background")),
    ] {
        measure_once(
            directory,
            "rm -rf out && cp -r first out && $TOCHI ingest more/*citygml* --data out --enqueue-only",
        )?;
        let server = Server::start(
            directory,
            "TOCHI_RATE_LIMIT=0 exec $TOCHI serve --data out --listen 127.0.0.1:$PORT",
        )?;
        let mut times = [Vec::new(), Vec::new()];
        let measurement = measure_while_polling(directory, script, || {
            // A random building, and a random tile around the town's center.
            let paths = [
                format!("/assets/plateau:11999-bldg-{}", random.u32(1..20_000)),
                format!(
                    "/tiles/buildings/16/{}/{}",
                    random.u32(58_170..58_177),
                    random.u32(25_771..25_777)
                ),
            ];
            for (path, times) in paths.iter().zip(&mut times) {
                std::thread::sleep(Duration::from_millis(3));
                times.push(time_request(server.get(path).header("accept-encoding", "gzip"))?);
            }
            Ok(())
        })?;
        let figures = times.map(|times| {
            compute_percentiles(times, [50, 99]).map(|time| format!("{time:.2}")).join(" | ")
        });
        let seconds = if script.contains("worker") {
            format!("{:.1}", measurement.seconds)
        } else {
            String::new()
        };
        println!("| {label} | {} | {seconds} |", figures.join(" | "));
    }
    Ok(())
}
