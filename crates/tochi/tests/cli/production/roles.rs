//! The privileges of each PostgreSQL role, and read-only access on SQLite.

use std::assert_matches;

use postgres::Client;
use postgres::error::SqlState;
use tochi_store::{Location, Store};

use crate::support::engine::{self, TestDatabase, connect};
use crate::support::harness::{Sandbox, build_house};

/// Privileges of the web role and of the worker role, and the tables that they apply to. The
/// letters stand for SELECT, INSERT, UPDATE and DELETE.
const EXPECTED_PRIVILEGES: [(&str, &str, &str); 8] = [
    ("", "", "migrations"),
    ("siud", "", "rate_counts"),
    ("s", "s", "pages schema_version"),
    ("s", "si", "citations feed page_records releases"),
    (
        "s",
        "siud",
        "site current_pages area_counts search_names search_addresses search_places address_cities address_towns \
        address_town_keys address_numbers address_meshes missing_sources live_releases",
    ),
    ("", "s", "observations"),
    (
        "",
        "si",
        "acceptances codes diffs unpacked_hashes readings retrievals records record_versions sightings covers unread_records \
        building_versions venues photos decisions",
    ),
    (
        "",
        "siud",
        "jobs runs units unit_jobs objections holds totals watches findings finding_parts announcements buckets \
        downloads revisions dirty_meshes buildings members doubts register_rows partitions merged_partitions \
        layer_readings staged_releases recipes",
    ),
];

fn query_texts(client: &mut Client, sql: &str) -> Vec<String> {
    client.query(sql, &[]).unwrap().iter().map(|row| row.get(0)).collect()
}

/// Runs `sql` in a transaction that is rolled back. Panics on any error but insufficient privilege.
fn is_allowed(client: &mut Client, sql: &str) -> bool {
    let result = client.transaction().unwrap().batch_execute(sql);
    let Err(error) = result else { return true };
    assert_eq!(error.code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE), "{sql}: {error:?}");
    false
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_role_has_exactly_the_expected_table_privileges() {
    let sandbox = Sandbox::on_postgres();
    let [mut web, mut worker, mut migrator] = ["tochi_web", "tochi_worker", "tochi_migrator"]
        .map(|role| connect(&sandbox.database.as_ref().unwrap().url_for_role(role)));
    let from_clause = "FROM pg_class WHERE relnamespace = 'public'::regnamespace";
    assert_eq!(
        query_texts(
            &mut migrator,
            &format!("SELECT DISTINCT relowner::regrole::text {from_clause}")
        ),
        ["tochi_migrator"]
    );

    let tables = query_texts(
        &mut migrator,
        &format!("SELECT relname::text {from_clause} AND relkind NOT IN ('i', 'S')"),
    );
    assert_eq!(
        tables.len(),
        EXPECTED_PRIVILEGES.iter().flat_map(|entry| entry.2.split_whitespace()).count()
    );
    for table in &tables {
        let entry = EXPECTED_PRIVILEGES
            .iter()
            .find(|entry| entry.2.split_whitespace().any(|name| name == table));
        let &(web_privileges, worker_privileges, _) =
            entry.unwrap_or_else(|| panic!("table {table} is missing from EXPECTED_PRIVILEGES"));
        let column = &query_texts(
            &mut migrator,
            &format!(
                "SELECT attname::text FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum = 1"
            ),
        )[0];
        let statements = [
            ('s', format!("SELECT * FROM {table}")),
            ('i', format!("INSERT INTO {table} ({column}) SELECT NULL WHERE false")),
            ('u', format!("UPDATE {table} SET {column} = NULL WHERE false")),
            ('d', format!("DELETE FROM {table} WHERE false")),
        ];
        let is_table = !["pages", "observations", "schema_version"].contains(&table.as_str());
        let schema_changes =
            ["TRUNCATE _ CASCADE", "ALTER TABLE _ ADD extra INT", "DROP TABLE _ CASCADE"]
                .map(|sql| sql.replace('_', table));
        for (client, expected) in [(&mut web, web_privileges), (&mut worker, worker_privileges)] {
            let applicable = statements.iter().take(if is_table { 4 } else { 1 });
            let allowed: String = applicable
                .filter(|(_, sql)| is_allowed(client, sql))
                .map(|(letter, _)| letter)
                .collect();
            assert_eq!(allowed, expected, "{table}");
            assert!(
                !is_table || !schema_changes.iter().any(|sql| is_allowed(client, sql)),
                "{table}"
            );
        }
        assert!(
            is_allowed(&mut migrator, &statements[0].1)
                && (!is_table || is_allowed(&mut migrator, &schema_changes[1]))
        );
    }
    for sql in [
        "CREATE TABLE extra (a INT)",
        "CREATE TEMPORARY TABLE extra (a INT)",
        "CREATE SCHEMA extra",
        "SELECT setval('building_numbers', 1)",
    ] {
        assert!(!is_allowed(&mut web, sql) && !is_allowed(&mut worker, sql), "{sql}");
    }
    assert!(!is_allowed(&mut web, "SELECT nextval('building_numbers')"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn only_the_migrator_creates_the_schema_and_other_commands_require_it() {
    let mut sandbox = Sandbox::with_database(TestDatabase::create(&engine::server_url()));
    drop(Sandbox::on_postgres());
    sandbox.run_ok(&["db", "bootstrap"]);
    sandbox.write("city.gml", tochi_sample::citygml::build_document([build_house(1, 0.0, 0.0)]));
    for command in [
        &["status"][..],
        &["ingest", "city.gml"],
        &["worker"],
        &["serve", "--listen", "127.0.0.1:0"],
    ] {
        sandbox.assert_failure(command, &["schema 0", "tochi db migrate"]);
    }
    let database = sandbox.database.as_ref().unwrap();
    let mut superuser = connect(&database.url);
    let worker_url = database.url_for_role("tochi_worker");
    let superuser_url = database.url.clone();
    sandbox.env_vars = vec![("TOCHI_DATABASE_URL", worker_url)];
    sandbox.assert_failure(&["db", "migrate"], &["only tochi_migrator"]);
    let owners = "SELECT DISTINCT tableowner::text FROM pg_tables WHERE schemaname = 'public'";
    assert_matches!(query_texts(&mut superuser, owners)[..], []);
    sandbox.env_vars = vec![("TOCHI_DATABASE_URL", superuser_url)];
    sandbox.run_ok(&["db", "migrate"]);
    sandbox.run_ok(&["db", "bootstrap"]);
    assert_eq!(query_texts(&mut superuser, owners), ["tochi_migrator"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_single_role_can_run_everything_but_cannot_be_bootstrapped_later() {
    let mut sandbox = Sandbox::with_database(TestDatabase::create(&engine::server_url()));
    sandbox.env_vars = vec![("TOCHI_DATABASE_URL", sandbox.database.as_ref().unwrap().url.clone())];
    sandbox.run_ok(&["db", "migrate"]);
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    sandbox.assert_failure(&["db", "bootstrap"], &["has tables already", "db copy"]);
}

/// Without table statistics, the planner could choose a parallel scan for each mesh of a first ingest.
#[test]
#[ignore = "needs PostgreSQL"]
fn no_query_is_planned_as_a_parallel_scan() {
    let sandbox = Sandbox::on_postgres();
    sandbox.execute_sql("ALTER TABLE records SET (autovacuum_enabled = off)").unwrap();
    sandbox.execute_sql("ALTER TABLE record_versions SET (autovacuum_enabled = off)").unwrap();
    sandbox.execute_sql("INSERT INTO records SELECT n, 'plateau:11999-bldg-' || n FROM generate_series(1, 240000) AS n").unwrap();
    sandbox.execute_sql("INSERT INTO record_versions SELECT id, 1, 1, 1, 1, 1, 1, repeat('x', 400) FROM records").unwrap();
    let keys = "(SELECT array_agg('k' || n) FROM generate_series(1, 10) AS n)::text[]";
    let plan = sandbox.query_texts(&format!("EXPLAIN SELECT facts FROM records JOIN record_versions ON record = id WHERE key = ANY({keys})")).concat();
    assert!(plan.contains("Index Cond: (key = ANY"), "{plan}");
}

#[test]
fn on_sqlite_the_server_cannot_write_to_the_registry() {
    let sandbox = Sandbox::new();
    sandbox.ingest_plateau("2020", &[build_house(1, 0.0, 0.0)]);
    let store = Store::open(&Location::embedded(sandbox.path("tochi-data"))).unwrap();
    let delete = |tx: &dyn tochi_store::Tx| tx.execute("DELETE FROM current_pages", &[]);
    assert!(store.db.write(delete).is_err() && store.db.read(delete).is_err());
    assert_eq!(sandbox.export_buildings().len(), 1);
}
