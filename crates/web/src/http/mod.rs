//! HTTP helpers that need no server state: parameters, headers, URLs and redirects.

pub(crate) mod caching;
pub(crate) mod hosts;
pub(crate) mod params;
pub(crate) mod urls;

/// The largest request body that the server accepts.
pub const MAX_BODY_BYTES: usize = 64 << 10;
