//! Posts messages to the webhook.

use std::time::Duration;

use ureq::http::{Method, StatusCode};

use super::{Client, HttpAgent, RequestError};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The reason why a webhook message was not delivered. The URL is a secret, so it is not included.
#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    #[error("the webhook answers {0}")]
    Refused(StatusCode),
    #[error("the webhook cannot be reached: {0}")]
    Unreachable(RequestError),
}

impl Client<'_> {
    /// Posts `message` to `webhook_url`, if that is set, in the format of Slack's incoming webhooks.
    pub fn post_webhook(&self, message: &str) -> Result<(), WebhookError> {
        let Some(url) = self.settings.webhook_url.to_url() else { return Ok(()) };
        let body = serde_json::json!({ "text": quick_xml::escape::partial_escape(message) });
        let headers = [
            ("content-type", "application/json".to_owned()),
            ("user-agent", self.settings.format_user_agent(None)),
        ];
        match HttpAgent::new(TIMEOUT, TIMEOUT).send(&Method::POST, &url, &headers, body.to_string())
        {
            Ok(response) if response.status().is_success() => Ok(()),
            Ok(response) => Err(WebhookError::Refused(response.status())),
            Err(failure) => Err(WebhookError::Unreachable(failure.error)),
        }
    }
}
