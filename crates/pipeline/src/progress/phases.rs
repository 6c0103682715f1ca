//! Measures the wall-clock time of each phase of a run. Phases can overlap.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use strum::{Display, IntoStaticStr};

/// A part of a run that is timed. Its lower-case name appears in the run report.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, IntoStaticStr, Serialize)]
#[serde(into = "&'static str")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    #[strum(serialize = "fetching")]
    Downloading,
    Storing,
    #[strum(serialize = "reading")]
    Parsing,
    #[strum(serialize = "gating")]
    Validating,
    Consolidating,
    Publishing,
    Tiling,
    Uploading,
    Auditing,
}

/// The time during which at least one thread was in a phase.
#[derive(Debug, Serialize)]
pub struct PhaseDuration {
    pub phase: Phase,
    pub seconds: f64,
}

/// One timer for each phase, shared by all threads.
#[derive(Default)]
pub struct PhaseTimers(Mutex<Vec<Timer>>);

struct Timer {
    phase: Phase,
    /// The number of live [`PhaseGuard`]s. The timer runs while it is positive.
    guard_count: usize,
    started_at: Instant,
    total: Duration,
}

/// Keeps the timer of a phase running until it is dropped.
pub struct PhaseGuard<'a> {
    timers: &'a PhaseTimers,
    index: usize,
}

impl PhaseTimers {
    /// Starts the timer of `phase`, unless it is already running.
    pub fn enter(&self, phase: Phase) -> PhaseGuard<'_> {
        let mut timers = self.0.lock();
        let now = Instant::now();
        let index = timers.iter().position(|timer| timer.phase == phase).unwrap_or_else(|| {
            timers.push(Timer { phase, guard_count: 0, started_at: now, total: Duration::ZERO });
            timers.len() - 1
        });
        let timer = &mut timers[index];
        if timer.guard_count == 0 {
            timer.started_at = now;
        }
        timer.guard_count += 1;
        PhaseGuard { timers: self, index }
    }

    /// Returns the duration of each phase, in the order in which the phases first started.
    pub fn list_durations(&self) -> Vec<PhaseDuration> {
        let to_duration = |timer: &Timer| PhaseDuration {
            phase: timer.phase,
            seconds: timer.total.as_secs_f64(),
        };
        self.0.lock().iter().map(to_duration).collect()
    }
}

impl Drop for PhaseGuard<'_> {
    fn drop(&mut self) {
        let timer = &mut self.timers.0.lock()[self.index];
        timer.guard_count -= 1;
        if timer.guard_count == 0 {
            timer.total += timer.started_at.elapsed();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_each_phase_once_in_order_of_first_entry() {
        let timers = PhaseTimers::default();
        for phase in [Phase::Parsing, Phase::Tiling, Phase::Parsing] {
            drop(timers.enter(phase));
        }
        let phases: Vec<_> = timers.list_durations().iter().map(|entry| entry.phase).collect();
        assert_eq!(serde_json::to_string(&phases).unwrap(), r#"["reading","tiling"]"#);
    }
}
