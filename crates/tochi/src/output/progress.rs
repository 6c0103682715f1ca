//! Shows each stage's rate and time left: as bars on a terminal, and as plain lines elsewhere.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tochi_pipeline::{Progress, Stage};

use super::stderr::print_message;

/// The minimum time between two updates of a bar.
const BAR_INTERVAL: Duration = Duration::from_millis(100);
/// The minimum time between two progress lines of a stage, if standard error is not a terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(5);

/// Displays the progress of each stage on standard error.
pub struct ProgressDisplay {
    quiet: bool,
    /// `None` unless standard error is a terminal.
    bars: Option<MultiProgress>,
    stages: Mutex<BTreeMap<Stage, StageProgress>>,
}

struct StageProgress {
    started_at: Instant,
    displayed_at: Option<Instant>,
    updated_at: Instant,
    done: u64,
    total: u64,
    bar: Option<ProgressBar>,
}

impl ProgressDisplay {
    /// Creates a display, which shows nothing if `quiet`.
    pub fn new(quiet: bool) -> Self {
        let is_terminal = io::stderr().is_terminal()
            && !super::log::is_json()
            && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb");
        Self { quiet, bars: is_terminal.then(MultiProgress::new), stages: Mutex::default() }
    }

    /// Returns a callback that takes `done` and `total`, for the crates that do not know [`Stage`].
    pub fn create_callback(&self, stage: Stage) -> impl Fn(u64, u64) + Sync {
        move |done, total| self.update(stage, done, total)
    }
}

impl Progress for ProgressDisplay {
    fn update(&self, stage: Stage, done: u64, total: u64) {
        if self.quiet {
            return;
        }
        let now = Instant::now();
        let mut stages = self.stages.lock();
        let progress = stages.entry(stage).or_insert_with(|| StageProgress::new(now, total));
        let was_complete = progress.done == progress.total;
        if was_complete && done == progress.done && total == progress.total {
            return;
        }
        if was_complete && done < progress.done {
            // The stage has restarted, for another layer.
            *progress =
                StageProgress { bar: progress.bar.take(), ..StageProgress::new(now, total) };
        }
        progress.done = done;
        progress.total = total;
        progress.updated_at = now;

        if let Some(bars) = &self.bars {
            if done == total || progress.displayed_at.is_none_or(|time| now - time >= BAR_INTERVAL)
            {
                let message = progress.describe(stage);
                let bar = progress.bar.get_or_insert_with(|| bars.add(create_bar(stage)));
                bar.set_length(total);
                bar.set_position(done);
                bar.set_message(message);
                progress.displayed_at = Some(now);
            }
        } else if done < total
            && now - progress.displayed_at.unwrap_or(progress.started_at) >= LINE_INTERVAL
        {
            progress.print_line(stage);
            progress.displayed_at = Some(now);
        }
    }

    fn print_message(&self, message: &str) {
        if !self.quiet {
            print_message(message);
        }
    }
}

/// Leaves the final figures of each stage on the screen.
impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        for (&stage, progress) in self.stages.get_mut() {
            match &progress.bar {
                Some(bar) => bar.abandon(),
                None => progress.print_line(stage),
            }
        }
    }
}

fn create_bar(stage: Stage) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:>13} {bar:14.green/dim} {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━━─");
    ProgressBar::no_length().with_style(style).with_prefix(stage.label())
}

impl StageProgress {
    fn new(now: Instant, total: u64) -> Self {
        Self { started_at: now, displayed_at: None, updated_at: now, done: 0, total, bar: None }
    }

    fn print_line(&self, stage: Stage) {
        print_message(format_args!("{}: {}", stage.label(), self.describe(stage)));
    }

    /// Formats the amount, the rate, and the elapsed or remaining time.
    fn describe(&self, stage: Stage) -> String {
        let format_amount = |count: u64| match stage.unit() {
            Some(_) => HumanCount(count).to_string(),
            None => DecimalBytes(count).to_string(),
        };
        let unit = stage.unit().map_or_default(|unit| format!(" {unit}"));
        let seconds = (self.updated_at - self.started_at).as_secs_f64();
        let rate = self.done as f64 / seconds;
        let is_complete = self.done == self.total;
        // The rate is zero or undefined until some work is done and some time has elapsed.
        let has_rate = rate.is_normal();
        match (is_complete, has_rate) {
            (true, true) => format!(
                "{}{unit} in {}, {}/s",
                format_amount(self.done),
                format_duration(seconds),
                format_amount(rate as u64)
            ),
            (true, false) => format!("{}{unit}", format_amount(self.done)),
            (false, true) => {
                let remaining_time = format_duration((self.total - self.done) as f64 / rate);
                format!(
                    "{} of {}{unit}, {}/s, {remaining_time} left",
                    format_amount(self.done),
                    format_amount(self.total),
                    format_amount(rate as u64)
                )
            }
            (false, false) => {
                format!("{} of {}{unit}", format_amount(self.done), format_amount(self.total))
            }
        }
    }
}

/// Formats a duration as seconds or, from 100 seconds, as minutes.
pub fn format_duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{seconds:.2} s"),
        ..100.0 => format!("{seconds:.1} s"),
        _ => format!("{:.0} min", seconds / 60.0),
    }
}
