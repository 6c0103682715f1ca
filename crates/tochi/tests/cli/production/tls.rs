//! TLS connections to PostgreSQL, with psql as the reference for each `sslmode`.

use std::process::Command;

use super::services::Postgres;
use crate::support::engine::connect;
use crate::support::harness::Sandbox;

const SETUP_SCRIPT: &str = r#"
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    for authority in right wrong; do openssl req -x509 $key -keyout $authority.key -out $authority.crt -subj /CN=$authority; done
    issue() { openssl req -x509 $key -CA right.crt -CAkey right.key -keyout $1.key -out $1.crt -subj /CN=$2 \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:$2; }
    issue data/server localhost
    issue client certified
    printf '%s\n' 'ssl = on' "ssl_ca_file = '../right.crt'" >> data/postgresql.conf
    printf '%s all %s 127.0.0.1/32 %s\n' host postgres trust hostssl secure trust hostnossl plain trust \
        hostssl certified cert host tochi_web scram-sha-256 > data/pg_hba.conf"#;

#[test]
#[ignore = "needs PostgreSQL's programs and openssl"]
fn a_connection_succeeds_exactly_when_psql_succeeds() {
    let server = Postgres::new();
    let mut sandbox = Sandbox::new();
    server.run_shell(SETUP_SCRIPT);
    server.start();
    let logins = ["secure", "plain", "certified"];
    for login in logins {
        connect(&server.url())
            .batch_execute(&format!("CREATE ROLE {login} LOGIN SUPERUSER"))
            .unwrap();
    }
    sandbox.env_vars =
        vec![("TOCHI_DATABASE_URL", server.url()), ("TOCHI_WEB_PASSWORD", "it's p@ss?".into())];
    let mut sandbox = sandbox.migrate();
    let copy_file = |name: &str| {
        // libpq accepts only a key file that the current user owns.
        std::fs::copy(server.path(name), sandbox.path(name)).unwrap();
        sandbox.path(name).display().to_string()
    };
    let root_cert_params = [
        String::new(),
        format!("&sslrootcert={}", copy_file("right.crt")),
        format!("&sslrootcert={}", copy_file("wrong.crt")),
    ];
    let format_url = |login: &str, host: &str, query: &str| {
        format!("postgres://{login}@{host}:{}/postgres?{query}", server.port)
    };
    let mut urls = vec![
        format_url(
            "certified",
            "localhost",
            &format!("sslcert={}&sslkey={}", copy_file("client.crt"), copy_file("client.key")),
        ),
        format_url("certified", "localhost", "sslmode=require"),
        format_url(
            "tochi_web:it's%20p%40ss%3F",
            "localhost",
            &format!("sslmode=verify-full{}", root_cert_params[1]),
        ),
        format_url("tochi_web:hunter2", "localhost", "sslmode=require"),
        format_url("secure", "localhost", "sslmode=always"),
        format_url("secure", "localhost", "sslmode="),
        format!("postgres://secure@/postgres?hostaddr=127.0.0.1&port={}", server.port),
    ];
    for mode in ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] {
        for (login, host) in
            [("secure", "localhost"), ("secure", "127.0.0.1"), ("plain", "localhost")]
        {
            urls.extend(
                root_cert_params
                    .iter()
                    .map(|root| format_url(login, host, &format!("sslmode={mode}{root}"))),
            );
        }
    }
    let mut success_count = 0;
    for url in urls {
        let psql = Command::new("psql")
            .args([&url, "-Xwc", "SELECT"])
            .env("HOME", sandbox.path(""))
            .output()
            .unwrap();
        sandbox.env_vars = vec![
            ("TOCHI_DATABASE_URL", url.clone()),
            ("HOME", sandbox.path("").display().to_string()),
        ];
        let output = sandbox.run(&["changes"]);
        assert_eq!(
            output.code == 0,
            psql.status.success(),
            "{url}: {} {}",
            output.stderr,
            String::from_utf8_lossy(&psql.stderr)
        );
        assert!(!output.stderr.contains("hunter2"));
        success_count += usize::from(output.code == 0);
    }
    assert_eq!(success_count, 27);
}
