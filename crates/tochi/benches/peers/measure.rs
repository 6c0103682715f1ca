//! Times whole processes, and prints them as rows of a Markdown table.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

/// A command is repeated `MAX_RUNS` times, or until its runs total `TIME_BUDGET_S` seconds.
const MAX_RUNS: usize = 5;
const TIME_BUDGET_S: f64 = 6.0;

/// The wall time, peak memory and output size of one run.
#[derive(Clone, Copy)]
pub struct Measurement {
    pub seconds: f64,
    peak_bytes: u64,
    output_bytes: u64,
}

/// Returns whether `program` is on `PATH`, and reports it if not.
pub fn is_on_path(program: &str) -> bool {
    is_installed_by(&format!("command -v {program}"), program)
}

/// Returns whether the shell `test_command` succeeds, and reports that `peer` is skipped if not.
pub fn is_installed_by(test_command: &str, peer: &str) -> bool {
    let is_installed = Command::new("sh")
        .args(["-c", test_command])
        .output()
        .is_ok_and(|output| output.status.success());
    if !is_installed {
        eprintln!("{peer} is not installed, so it is skipped");
    }
    is_installed
}

/// Returns the median run of a shell `script` in `directory`, where `$TOCHI` is the tochi executable.
/// Files named `out*` count as its output, and are removed after each run. By convention the inputs are
/// named `in*`, and a data directory that must outlive a run is named `kept`.
pub fn measure(directory: &Path, script: &str) -> Result<Measurement> {
    measure_with_setup(directory, script, || Ok(()))
}

/// Like [`measure`], with an untimed call of `prepare` before each run.
pub fn measure_with_setup(
    directory: &Path,
    script: &str,
    mut prepare: impl FnMut() -> Result<()>,
) -> Result<Measurement> {
    let mut runs = Vec::<Measurement>::new();
    while runs.len() < MAX_RUNS && runs.iter().map(|run| run.seconds).sum::<f64>() < TIME_BUDGET_S {
        prepare()?;
        runs.push(measure_once(directory, script)?);
        measure_once(directory, "rm -rf out*")?;
    }
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(runs[(runs.len() - 1) / 2])
}

/// Measures one run of `script`, and keeps its output.
pub fn measure_once(directory: &Path, script: &str) -> Result<Measurement> {
    // A child inherits its parent's peak memory, so a new copy of this program spawns the script.
    let timer = Command::new(std::env::current_exe()?)
        .args(["--time", script])
        .current_dir(directory)
        .output()?;
    ensure!(timer.status.success(), "{script}: {}", String::from_utf8_lossy(&timer.stderr));
    let (seconds, peak_bytes) = serde_json::from_slice(&timer.stdout)?;

    let is_output = |entry: &walkdir::DirEntry| {
        entry.depth() != 1 || entry.file_name().to_string_lossy().starts_with("out")
    };
    let outputs = walkdir::WalkDir::new(directory)
        .into_iter()
        .filter_entry(is_output)
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    let output_bytes = outputs.map(|entry| entry.metadata().map_or(0, |file| file.len())).sum();
    Ok(Measurement { seconds, peak_bytes, output_bytes })
}

/// Runs `script`, and prints its seconds and the peak memory of its largest process as JSON.
pub fn time_script(script: &str) -> Result<()> {
    let mut command = Command::new("sh");
    command.args(["-c", script]).env("TOCHI", env!("CARGO_BIN_EXE_tochi")).stdout(Stdio::null());
    let started = Instant::now();
    let usage = command.spawn().context("sh cannot be run")?.wait4()?;
    println!("[{}, {}]", started.elapsed().as_secs_f64(), usage.rusage.maxrss);
    ensure!(usage.status.success(), "the script ended with {}", usage.status);
    Ok(())
}

/// Returns the value at each of `percents`, from 0 to 100, in the non-empty `times`.
pub fn compute_percentiles<const N: usize>(mut times: Vec<f64>, percents: [usize; N]) -> [f64; N] {
    times.sort_by(f64::total_cmp);
    percents.map(|percent| times[(times.len() - 1) * percent / 100])
}

/// Prints the header of a table of measurements on `input`.
pub fn print_table_header(input: impl std::fmt::Display) {
    println!(
        "\n| {input} | Seconds | Time ÷ first row | Peak MB | Output MB |\n|---|--:|--:|--:|--:|"
    );
}

impl Measurement {
    /// Prints a table row, with the time relative to `baseline`.
    pub fn print(self, label: &str, baseline: Self) -> Self {
        let [peak, output] = [self.peak_bytes, self.output_bytes].map(|bytes| bytes as f64 / 1e6);
        println!(
            "| {label} | {:.3} | {:.2} | {peak:.0} | {output:.2} |",
            self.seconds,
            self.seconds / baseline.seconds
        );
        self
    }

    /// Prints the first row of a table, which is the baseline of the others.
    pub fn print_as_baseline(self, label: &str) -> Self {
        self.print(label, self)
    }
}
