//! In production, a remote PostgreSQL needs an explicit `sslmode`.

use crate::support::harness::Sandbox;

#[test]
#[ignore = "needs PostgreSQL"]
fn in_production_a_remote_database_is_refused_without_sslmode() {
    let mut sandbox = Sandbox::on_postgres();
    let loopback_url = sandbox.database.as_ref().unwrap().url.clone();
    // With `hostaddr`, the host name is never resolved.
    let remote_url = loopback_url.replace("127.0.0.1", "db.invalid") + "?hostaddr=127.0.0.1";
    let mut migrate = |environment: &str, url: &str, ssl_mode: Option<&str>| {
        sandbox.env_vars =
            vec![("TOCHI_ENV", environment.into()), ("TOCHI_DATABASE_URL", url.into())];
        sandbox.env_vars.extend(ssl_mode.map(|mode| ("PGSSLMODE", mode.into())));
        let output = sandbox.run(&["db", "migrate"]);
        assert!(!output.stderr.contains("db.invalid"), "{}", output.stderr);
        (output.code, output.stderr.contains("sslmode"))
    };
    assert_eq!(migrate("production", &remote_url, None), (1, true));
    assert_eq!(migrate("production", &loopback_url, None), (0, true));
    assert_eq!(migrate("production", &format!("{remote_url}&sslmode=disable"), None), (0, false));
    assert_eq!(migrate("production", &remote_url, Some("disable")), (0, false));
    assert_eq!(migrate("development", &remote_url, None), (0, false));
}
