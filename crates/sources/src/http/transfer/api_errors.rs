//! Finds the errors that publishers report in a JSON body under HTTP status 200.

use std::collections::BTreeMap;

use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::HEAD_BYTES;
use crate::http::RequestPolicy;
use crate::http::error::{AttemptError, FailureKind};

/// Parses only the `error` member and the small top-level members of `bytes`, which avoids building
/// a tree for a large result. Returns `None` for invalid JSON, and `Null` for anything but an object.
pub(super) fn parse_small_members(bytes: &[u8]) -> Option<Json> {
    let Ok(members) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(bytes) else {
        return serde_json::from_slice::<&RawValue>(bytes).ok().map(|_| Json::Null);
    };
    members
        .into_iter()
        .filter(|(name, value)| name == "error" || value.get().len() as u64 <= HEAD_BYTES)
        .map(|(name, value)| Some((name, serde_json::from_str::<Json>(value.get()).ok()?)))
        .collect()
}

/// Returns the error that `body` reports, as an HTTP status code or in an `error` member.
pub(super) fn find_api_error(body: &Json, policy: &RequestPolicy<'_>) -> Option<AttemptError> {
    let status = body
        .pointer("/metadata/status")
        .and_then(|status| status.as_str()?.parse().ok())
        .or(body["StatusCode"].as_u64());
    if let Some(status) = status.filter(|&status| status != 200) {
        let message = body.pointer("/metadata/message").unwrap_or(&body["message"]);
        let cause =
            format!("the publisher answers {status} {}", message.as_str().unwrap_or_default());
        let kind = FailureKind::from_status(status, policy.credential.is_some());
        let is_transient = status == 429 || status >= 500;
        return Some(AttemptError { is_transient, ..AttemptError::permanent(kind, cause) });
    }
    let error = body.get("error").filter(|error| !(policy.is_empty_result)(error))?;
    Some(AttemptError::transient(
        FailureKind::Unavailable,
        format!("the publisher reports {error}"),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn status_in_body_decides_whether_to_retry() {
        let find_error = |body| find_api_error(&body, &RequestPolicy::default());
        assert!(find_error(json!({ "metadata": { "status": "200" } })).is_none());
        assert!(matches!(
            find_error(json!({ "StatusCode": 401 })),
            Some(AttemptError { is_transient: false, .. })
        ));
        assert!(matches!(
            find_error(json!({ "metadata": { "status": "503" } })),
            Some(AttemptError { is_transient: true, .. })
        ));
    }
}
