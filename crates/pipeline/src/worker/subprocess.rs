//! Runs the retry of a failed job in a subprocess.
//!
//! If the job's input has crashed a worker, it then crashes only the subprocess, and the other jobs
//! that failed in that crash can succeed.

use std::io::{self, BufRead, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};

use anyhow::{Context, Result, bail};
use tochi_store::queue::{Lease, Retry};

use super::Worker;
use super::recovery::describe_crash;
use crate::job::JobKind;

impl Worker<'_> {
    /// Runs the jobs of `lease` like [`Worker::execute_job`], in a subprocess if this is a retry.
    pub(super) fn execute_isolated(&self, lease: &Lease) -> Result<()> {
        if let Some(build_command) = self.build_subprocess_command
            && lease.failure_count > 0
            && JobKind::from_lease(lease).is_ok_and(JobKind::is_retry_isolated)
        {
            let _guard = self.subprocess_lock.lock();
            return self.execute_in_subprocess(build_command()?, lease);
        }
        self.execute_lease(lease)
    }

    fn execute_in_subprocess(&self, mut command: Command, lease: &Lease) -> Result<()> {
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command.spawn().context("cannot start the subprocess for a job's retry")?;
        // The pipe stays open until the child exits. Its end tells the child that the parent died.
        let mut stdin = child.stdin.take().context("the subprocess has no standard input")?;
        // If the child has already exited, its exit code gives the reason.
        drop(writeln!(stdin, "{}", serde_json::to_string(lease)?));
        let cause = match child.wait()?.code() {
            Some(0) => return Ok(()),
            Some(1) if self.context.store.is_down() => {
                bail!("the job's subprocess could not reach the store")
            }
            Some(1) => {
                "the job's subprocess exited with code 1; the worker's log has the cause".into()
            }
            _ => describe_crash(lease),
        };
        self.fail_lease(lease, &cause, Retry::AfterBackoff)
    }

    /// Runs the lease that the parent worker writes to standard input as one line of JSON. Another
    /// thread calls `on_orphaned` if that input ends, which means that the parent has died.
    pub fn execute_lease_from_stdin(&self, on_orphaned: fn()) -> Result<()> {
        let line = io::stdin().lock().lines().next();
        let line = line.context("standard input is empty, expected a lease as JSON")??;
        let lease = serde_json::from_str(&line)?;
        std::thread::spawn(move || {
            drop(io::copy(&mut io::stdin(), &mut io::sink()));
            on_orphaned();
        });
        let db = &self.context.store.db;
        let mut registration = db.register_worker()?;
        let (stop_sender, stop_receiver) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let interval = self.heartbeat_interval();
                while stop_receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                    drop(db.send_heartbeat(&mut registration, self.policy.lease_duration));
                }
            });
            let result = self.execute_lease(&lease);
            drop(stop_sender);
            result
        })
    }
}
