//! Sets up the log on standard error.

use std::sync::atomic::{AtomicBool, Ordering};

use clap::ValueEnum;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// The value of `--log`.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Installs the global logger. A text log shows job failures only if the command `is_long_running`, since
/// any other command ends with a report of them.
pub fn init_logging(format: LogFormat, is_long_running: bool) {
    let registry = tracing_subscriber::registry();
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    // Only tochi's own crates log, since libraries may log requests that contain API keys.
    let create_filter = |level| Targets::new().with_target("tochi", level);
    if format == LogFormat::Json {
        IS_JSON.store(true, Ordering::Relaxed);
        let layer = layer.json().flatten_event(true).with_target(false);
        registry.with(layer).with(create_filter(Level::INFO)).init();
    } else {
        let job_level = is_long_running.then_some(Level::WARN);
        let filter =
            create_filter(Level::WARN).with_target("tochi_pipeline::worker::metrics", job_level);
        registry.with(layer.with_target(false)).with(filter).init();
    }
}

/// Returns whether standard error carries JSON log entries.
pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Logs a line that was written for a terminal. A prefix `error: ` or `warning: ` becomes the level.
pub fn log_line(text: &str) {
    match text.split_once(": ") {
        Some(("error", message)) => tracing::error!("{message}"),
        Some(("warning", message)) => tracing::warn!("{message}"),
        _ => tracing::info!("{text}"),
    }
}
