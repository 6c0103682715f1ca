//! Handles SIGTERM and Ctrl-C. The first signal requests a graceful shutdown, and the second exits at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// By shell convention, a process that a signal terminates exits with this plus the signal number.
const SIGNAL_EXIT_CODE_BASE: i32 = 128;

/// A flag that the first termination signal sets.
pub struct ShutdownSignal(Arc<AtomicBool>);

impl ShutdownSignal {
    /// Installs the signal handlers.
    pub fn register() -> Result<Self> {
        let is_requested = Arc::default();
        for signal in [SIGTERM, SIGINT] {
            // The handlers run in this order, so the first exits only if an earlier signal has set the flag.
            let exit_code = SIGNAL_EXIT_CODE_BASE + signal;
            flag::register_conditional_shutdown(signal, exit_code, Arc::clone(&is_requested))?;
            flag::register(signal, Arc::clone(&is_requested))?;
        }
        Ok(Self(is_requested))
    }

    /// Returns whether a termination signal has arrived.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
