//! Private PostgreSQL and S3 servers that a test can stop and restart. `initdb`, `pg_ctl` and `weed`
//! must be on `PATH`.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Process, wait_until};

/// Returns the first of eight consecutive free ports. They are below the ephemeral range, so they
/// stay free while a server restarts.
fn find_free_ports() -> u16 {
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| 8 * fastrand::u16(1500..2900))
        .find(|&first| (first..first + 8).all(is_free))
        .unwrap()
}

pub struct Postgres {
    directory: TempDir,
    pub port: u16,
}

impl Postgres {
    /// Initializes a database cluster without starting it.
    pub fn new() -> Self {
        let server = Self { directory: tempfile::tempdir().unwrap(), port: find_free_ports() };
        Command::new("chmod").arg("777").arg(server.directory.path()).status().unwrap();
        server.run_shell(
            "initdb data --username postgres --auth trust --encoding UTF8 --locale C --no-sync",
        );
        server.run_shell(&format!(
            r#"printf "%s\n" "port = {}" "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" "fsync = off" >> data/postgresql.conf"#,
            server.port
        ));
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Builds a shell command that runs in the server's directory. PostgreSQL refuses to run as root,
    /// so root switches to the user `postgres`.
    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        let as_user =
            r#"[ "$(id -u)" = 0 ] && exec runuser -u postgres -- sh -ec "$0"; exec sh -ec "$0""#;
        command.args(["-c", as_user, script]).current_dir(self.directory.path());
        command
    }

    pub fn run_shell(&self, script: &str) {
        let output = self.command(script).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn start(&self) {
        self.run_shell("pg_ctl start --pgdata data --wait --log log");
    }

    /// Stops the server in immediate mode, which simulates a crash.
    pub fn stop(&self) {
        self.run_shell("pg_ctl stop --pgdata data --mode immediate");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        drop(self.command("pg_ctl stop --pgdata data --mode immediate").output());
    }
}

pub struct S3 {
    process: Option<Process>,
    directory: TempDir,
    port: u16,
}

impl S3 {
    pub fn new() -> Self {
        Self { process: None, directory: tempfile::tempdir().unwrap(), port: find_free_ports() }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Starts the server, and waits until an upload and a download succeed.
    pub fn start(&mut self) {
        let mut server = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/s3-server"));
        self.process =
            Some(Process::start(server.arg(self.directory.path()).arg(self.port.to_string())));
        let probe = |extra_args: &[&str]| {
            let mut curl = Command::new("curl");
            curl.args([
                "-fsm3",
                "--noproxy",
                "*",
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
                "-u",
                "test:test-secret",
            ]);
            curl.args(extra_args)
                .arg(format!("{}/tochi/probe", self.url()))
                .output()
                .unwrap()
                .status
                .success()
        };
        wait_until("S3 is up", || {
            probe(&["-T", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")]) && probe(&[])
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }
}
