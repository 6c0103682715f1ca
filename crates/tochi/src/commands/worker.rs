//! The command `worker`: its subprocesses, its probe endpoints and its graceful shutdown.

use std::process::{self, Command, ExitCode};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tochi_pipeline::admin::status::QueueFailures;
use tochi_pipeline::{Worker, watch};
use tochi_store::Store;
use tochi_store::queue::QueuePolicy;

use super::{queue, serve};
use crate::app::App;
use crate::cli;
use crate::output::console::Console;
use crate::shutdown::ShutdownSignal;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The timeout for releasing the leases at shutdown, which would hang while the database is down.
const LEASE_RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// Processes jobs until a termination signal arrives or, with `--until-idle`, the queue is empty.
/// `memory_limit` applies only to a subprocess.
pub fn run(args: &cli::Worker, memory_limit: Option<u64>, app: &App) -> Result<ExitCode> {
    if args.is_subprocess
        && let Some(bytes) = memory_limit
    {
        limit_memory(bytes)?;
    }
    let shutdown = ShutdownSignal::register()?;
    let store = Arc::new(if args.until_idle {
        app.open_writable_store()?
    } else {
        Store::create(&app.location)?
    });
    let console = app.console;
    let progress =
        Console { quiet: console.quiet || args.is_subprocess, ..console }.create_progress();
    let worker = Worker::new(app.create_context(&store, &progress)?)
        .with_policy(QueuePolicy { lease_duration: args.lease, ..QueuePolicy::default() })
        .with_retry_subprocess(create_subprocess_command);
    if args.is_subprocess {
        worker.execute_lease_from_stdin(|| process::exit(1))?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(address) = &args.listen {
        serve_probes(address, &store, &worker, console)?;
    }

    tracing::info!("working");
    let earlier_failures = QueueFailures::load(&store)?;
    std::thread::scope(|scope| {
        // Dropping the sender tells the other thread that the worker has finished.
        let (sender, receiver) = mpsc::channel();
        let shutdown = &shutdown;
        let worker = &worker;
        scope.spawn(move || stop_on_signal(shutdown, worker, args.grace, &receiver));
        let result = process_jobs(worker, args);
        drop(sender);
        result
    })?;
    drop(worker);
    drop(progress);

    if shutdown.is_requested() {
        console.print_result(&json!({ "stopped": true }), "Stopped.")?;
        return Ok(ExitCode::SUCCESS);
    }
    queue::print_failures(&QueueFailures::load_since(&store, &earlier_failures)?, console)
}

fn process_jobs(worker: &Worker<'_>, args: &cli::Worker) -> Result<()> {
    if args.until_idle {
        worker.drain()?;
        return watch::complete_approvals(worker.context());
    }
    worker.serve(&|| watch::run_scheduled_check(worker.context(), args.watch_every))
}

/// Starts serving `/health`, `/ready` and `/metrics` at `address`, in the background.
fn serve_probes(
    address: &str,
    store: &Arc<Store>,
    worker: &Worker<'_>,
    console: Console,
) -> Result<()> {
    let listener = serve::bind_address(address)?;
    let url = serve::format_url(&listener)?;
    let metrics = worker.metrics().clone();
    tochi_web::serve_probes(Arc::clone(store), listener, move |store| {
        metrics.build_registry(store)
    })?;
    console.print_result(&json!({ "url": url }), format_args!("Metrics are at {url}metrics"))
}

/// Limits the data segment of this process. A container that runs out of memory is killed as a whole, so
/// the subprocess must reach its own limit first.
fn limit_memory(bytes: u64) -> Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::process::CommandExt;

        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        if getrlimit(Resource::Data).current.is_none_or(|limit| limit > bytes) {
            setrlimit(Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) })?;
            // The allocator has already reserved more than the limit, so the program restarts under it.
            return Err(clone_current_command()?.exec().into());
        }
    }
    Ok(())
}

/// Returns a command that runs this program with the same arguments.
fn clone_current_command() -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1));
    Ok(command)
}

fn create_subprocess_command() -> Result<Command> {
    let mut command = clone_current_command()?;
    command.arg("--deputy");
    Ok(command)
}

/// Stops `worker` on a termination signal, and returns once `finished` disconnects. A job cannot be
/// interrupted, so if one outlasts `grace_period`, this releases the leases and exits the process.
fn stop_on_signal(
    shutdown: &ShutdownSignal,
    worker: &Worker<'_>,
    grace_period: Duration,
    finished: &Receiver<()>,
) {
    let is_finished_within =
        |timeout| finished.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout);
    while !shutdown.is_requested() {
        if is_finished_within(POLL_INTERVAL) {
            return;
        }
    }
    tracing::info!("stopping");
    worker.stop();
    if is_finished_within(grace_period) {
        return;
    }
    std::thread::spawn(|| {
        std::thread::sleep(LEASE_RELEASE_TIMEOUT);
        process::exit(0);
    });
    match worker.release_all_leases() {
        Ok(()) => tracing::warn!("the unfinished jobs were returned to the queue"),
        Err(error) => {
            let cause = format!("{error:#}");
            tracing::warn!(cause, "the unfinished jobs could not be returned to the queue");
        }
    }
    process::exit(0);
}
