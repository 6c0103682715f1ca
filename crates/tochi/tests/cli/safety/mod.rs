//! Default settings cause no wrong result, data loss, data leak or outage.

mod backups;
mod damage;
mod editions;
mod endpoint_secrets;
mod keys;
mod layers;
mod locating;
mod replacing;
mod server;
mod sslmode;
mod tables;
mod tile_credits;
mod webhook;
