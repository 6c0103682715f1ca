//! Distinguishes transient errors, after which a job is retried, from permanent ones.

use std::fmt::Display;

/// Marks a failure that may not recur on a retry, such as a lost race or an unreachable server.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct TransientError {
    message: String,
}

impl TransientError {
    /// Creates an error that displays as `message`.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string() }
    }
}

/// Returns whether a retry may succeed, because `error` was caused by a [`TransientError`], the
/// database, a disk or an object store.
pub fn is_transient_error(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause.is::<TransientError>()
            || cause.is::<rusqlite::Error>()
            || cause.is::<postgres::Error>()
            || cause.is::<object_store::Error>()
            || cause.is::<std::io::Error>()
    })
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn an_error_is_transient_only_if_one_of_its_causes_is() {
        let error = anyhow!(TransientError::new("lost a race")).context("cannot publish");
        assert!(is_transient_error(&error));
        assert_eq!(format!("{error:#}"), "cannot publish: lost a race");
        assert!(is_transient_error(&std::io::Error::other("disk full").into()));
        assert!(!is_transient_error(&anyhow!("invalid input")));
    }
}
