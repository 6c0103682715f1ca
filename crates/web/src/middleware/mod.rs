//! The middleware that wraps the handlers. Requests for single tiles bypass all of it.

pub(crate) mod finalize;
pub(crate) mod rate_limit;
pub(crate) mod response_memory;
