//! Random numbers from the operating system, for keys and worker IDs.

use anyhow::{Result, anyhow};

pub(crate) fn generate_random_u64() -> Result<u64> {
    getrandom::u64().map_err(|error| anyhow!("cannot get a random number from the system: {error}"))
}
