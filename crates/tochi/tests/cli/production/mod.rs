//! Production deployments: workers and servers on PostgreSQL and S3, with no shared local disk.

mod copy;
mod faults;
mod parity;
mod roles;
mod services;
mod settings;
mod tls;
mod workers;

use std::fs::File;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tochi_sample::town::Town;

use crate::support::engine::{self, TestDatabase};
use crate::support::harness::{Sandbox, Server};

fn get_s3_url() -> String {
    std::env::var("TOCHI_TEST_S3").expect("TOCHI_TEST_S3 should be the URL of a tests/s3-server")
}

impl Sandbox {
    fn in_production() -> Self {
        Self::in_production_on(&engine::server_url(), &get_s3_url())
    }

    fn in_production_on(postgres: &str, s3: &str) -> Self {
        let mut sandbox = Self::with_database(TestDatabase::create(postgres));
        let prefix = fastrand::u64(..);
        sandbox.env_vars = vec![
            ("TOCHI_ENV", "production".into()),
            ("PGSSLMODE", "disable".into()),
            ("TOCHI_PAYLOADS", format!("s3://tochi/{prefix}/payloads")),
            ("TOCHI_PHOTOS", format!("s3://tochi/{prefix}/photos/")),
            ("TOCHI_LAYERS", format!("s3://tochi/{prefix}/layers")),
            ("AWS_ENDPOINT_URL", s3.into()),
            ("AWS_ACCESS_KEY_ID", "test".into()),
            ("AWS_SECRET_ACCESS_KEY", "test-secret".into()),
        ];
        sandbox.migrate()
    }

    /// Builds a command with its own scratch directory, whose stderr is appended to `{name}.log`.
    fn isolated_command(&self, name: &str, args: &[&str]) -> Command {
        let mut command = self.command(args);
        let log = File::options().append(true).create(true).open(self.path(&format!("{name}.log")));
        command.env("TOCHI_SCRATCH", self.path(name)).stderr(log.unwrap());
        command
    }

    fn start_isolated_server(&self, name: &str) -> Server {
        let mut command =
            self.isolated_command(name, &["serve", "--listen", "127.0.0.1:0", "--json"]);
        Server::start(command.env_remove("TOCHI_PAYLOADS").env("TOCHI_RATE_LIMIT", "1000000"))
    }

    fn read_log(&self, name: &str) -> String {
        String::from_utf8(self.read(&format!("{name}.log"))).unwrap()
    }

    fn write_demo(&self) {
        std::fs::create_dir(self.path("in")).unwrap();
        Town::write_demo(&self.path("in")).unwrap();
    }
}

/// A child process that is killed on drop.
struct Process(Child);

impl Process {
    fn start(command: &mut Command) -> Self {
        Self(command.stdout(std::process::Stdio::null()).spawn().unwrap())
    }

    fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    fn wait_for_exit_code(&mut self) -> Option<i32> {
        wait_until("the process exits", || self.has_exited());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn send_signal(process: &Child, signal: &str) {
    let status =
        Command::new("sh").args(["-c", &format!("kill -s {signal} {}", process.id())]).status();
    assert!(status.unwrap().success());
}

/// Polls `condition` until it is true. The timeout only prevents a failing test from hanging.
fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < Duration::from_mins(5),
            "timed out waiting until {description}"
        );
        std::thread::sleep(Duration::from_millis(40));
    }
}
