//! Creates the three PostgreSQL roles, and derives their privileges from the schema.

use anyhow::{Context, Result, ensure};
use postgres_protocol::password::scram_sha_256;

use super::Postgres;
use crate::lock_name::LockName;
use crate::params;
use crate::schema::{Migration, Mutability, Visibility};
use crate::tx::Tx;

/// A database role with the privileges of one kind of process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Reads the published tables, and counts requests.
    Web,
    /// Reads and writes all tables.
    Worker,
    /// Owns the schema.
    Migrator,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Web, Self::Worker, Self::Migrator];

    /// Returns the role's name in PostgreSQL.
    pub fn login(self) -> &'static str {
        match self {
            Self::Web => "tochi_web",
            Self::Worker => "tochi_worker",
            Self::Migrator => "tochi_migrator",
        }
    }
}

/// Returns whether [`bootstrap_roles`] has run on this database. The existence of the roles does
/// not imply this, since all databases of a server share them.
pub fn is_bootstrapped(tx: &dyn Tx) -> Result<bool> {
    // Checks whether the migrator has a grant on the database or owns the table `migrations`. A
    // restored dump keeps the owners of its tables, but may lack the grants on the database.
    let sql = "SELECT COUNT(*) FROM (
                   SELECT grantee FROM pg_database, aclexplode(datacl) WHERE datname = current_database()
                   UNION SELECT relowner FROM pg_class WHERE oid = to_regclass('migrations')
               ) AS known WHERE grantee = to_regrole('tochi_migrator')";
    Ok(tx.query_value::<i64>(sql, &[])? > 0)
}

/// Returns the `GRANT` statements for the tables that `migration` creates.
pub fn build_grants(migration: &Migration) -> String {
    let mut statements = Vec::new();
    for &(table, visibility, mutability) in migration.tables {
        let privileges = match mutability {
            Mutability::Mutable => "SELECT, INSERT, UPDATE, DELETE",
            Mutability::AppendOnly => "SELECT, INSERT",
            Mutability::View => "SELECT",
        };
        statements.push(format!("GRANT {privileges} ON {table} TO tochi_worker;"));
        if visibility == Visibility::Published {
            statements.push(format!("GRANT SELECT ON {table} TO tochi_web;"));
        }
    }
    statements.join("\n") + migration.extra_grants
}

/// Creates the missing roles, and gives them access to the database at `url`. The user in `url` must
/// own the database and be able to create roles. A repeated call only sets the passwords that
/// `get_password` returns.
pub fn bootstrap_roles(url: &str, get_password: impl Fn(Role) -> Option<String>) -> Result<()> {
    let bootstrap = |tx: &dyn Tx| {
        tx.lock(LockName::Migration)?;
        ensure!(
            is_bootstrapped(tx)? || !tx.has_table("migrations")?,
            "the database has tables already, which belong to a single user; \
             bootstrap an empty database, and fill that with `tochi db copy`"
        );
        for role in Role::ALL {
            create_or_update_role(tx, role, get_password(role).as_deref())?;
        }
        grant_database_access(tx)
    };
    Postgres::new(url)
        .and_then(|db| db.write(bootstrap))
        .context("the PostgreSQL database cannot be bootstrapped")
}

fn create_or_update_role(tx: &dyn Tx, role: Role, password: Option<&str>) -> Result<()> {
    let login = role.login();
    let exists: bool = tx.query_value("SELECT COUNT(to_regrole(?1))", &params![login])?;
    if !exists {
        tx.execute(&format!("CREATE ROLE {login} LOGIN"), &[])?;
    }
    if let Some(password) = password {
        // The password is hashed here, so that the server cannot log it.
        let verifier = scram_sha_256(password.as_bytes());
        tx.execute(&format!("ALTER ROLE {login} PASSWORD '{verifier}'"), &[])?;
    }
    Ok(())
}

/// Lets all roles connect, and only the migrator create tables.
fn grant_database_access(tx: &dyn Tx) -> Result<()> {
    let database: String = tx.query_value("SELECT quote_ident(current_database())", &[])?;
    let logins = Role::ALL.map(Role::login).join(", ");
    for sql in [
        format!("REVOKE CREATE, TEMPORARY ON DATABASE {database} FROM PUBLIC"),
        format!("GRANT CONNECT ON DATABASE {database} TO {logins}"),
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC".into(),
        format!("GRANT USAGE ON SCHEMA public TO {logins}"),
        "GRANT CREATE ON SCHEMA public TO tochi_migrator".into(),
    ] {
        tx.execute(&sql, &[])?;
    }
    // PostgreSQL only warns about a grant that the user may not make, so the result is checked.
    let sql = "SELECT CAST(has_schema_privilege('tochi_migrator', 'public', 'CREATE')
               AND NOT has_schema_privilege('tochi_web', 'public', 'CREATE') AS INT)";
    ensure!(
        is_bootstrapped(tx)? && tx.query_value::<bool>(sql, &[])?,
        "the database user must own the database and its schema public"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::MIGRATIONS;

    #[test]
    fn grants_follow_the_visibility_and_mutability_of_each_table() {
        let grants = build_grants(&MIGRATIONS[0]);
        assert!(grants.contains("GRANT SELECT, INSERT ON feed TO tochi_worker;"));
        assert!(grants.contains("GRANT SELECT ON feed TO tochi_web;"));
        assert!(!grants.contains("ON jobs TO tochi_web"));
    }
}
