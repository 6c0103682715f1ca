//! What the HTTP client leaves to its caller: each publisher's conventions, and shared rate limiting.

use std::time::Duration;

use anyhow::Result;
use secrecy::SecretString;
use url::{Host, Url};

use super::error::{AttemptError, FailureKind};
use super::{FetchSettings, Request};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a publisher that has answered with a CAPTCHA gets no request.
pub(super) const CAPTCHA_PAUSE: Duration = Duration::from_mins(10);
/// Wikimedia's APIs allow 200 requests a minute to a client with contact details, and 10 to any other.
/// The intervals have a margin, since a request is sent a moment after the rate limiter allows it.
const WIKIMEDIA_INTERVAL: Duration = Duration::from_millis(350);
const ANONYMOUS_WIKIMEDIA_INTERVAL: Duration = Duration::from_millis(6200);
const MISSING_CONTACT_WARNING: &str = "the setting contact is not set, so Wikimedia allows 10 \
    requests a minute instead of 200; set contact under [publishers], or TOCHI_CONTACT, to your \
    e-mail address or URL";
const INVALID_CONTACT_WARNING: &str = "the setting contact has no e-mail address and no http or \
    https URL, so Wikimedia allows 10 requests a minute instead of 200";

/// Token buckets of one token each, shared by all workers of a deployment.
pub trait RateLimiter: Send + Sync {
    /// Takes the token of `bucket`, which is replenished after `interval`. If the token is not
    /// available, returns how long to wait before trying again.
    fn try_acquire(&self, bucket: &str, interval: Duration) -> Result<Option<Duration>>;

    /// Withholds the token of `bucket` from all workers for at least `duration`.
    fn delay(&self, bucket: &str, duration: Duration) -> Result<()>;
}

/// How requests to one publisher are paced, identified and authenticated.
pub struct RequestPolicy<'a> {
    /// The minimum time between the starts of two requests.
    pub interval: Duration,
    /// Whether `interval` also applies to a server on the loopback interface.
    pub limits_loopback: bool,
    /// The name of the limit that several hosts share. By default each endpoint has its own.
    pub shared_bucket: Option<&'static str>,
    /// The pause that the publisher's rules require after status 429, 502 or 504.
    pub busy_pause: Option<Duration>,
    pub follows_redirects: bool,
    /// The value of the `Accept` header.
    pub accept: Option<&'static str>,
    /// The extensions of the files to request with gzip. A compressed response cannot be resumed.
    pub gzip_extensions: &'static [&'static str],
    /// What the operator should know before the first request.
    pub warning: Option<&'static str>,
    /// Why the publisher answers 403, and what to do about it.
    pub forbidden_reason: Option<&'static str>,
    /// Text that only the publisher's CAPTCHA page contains.
    pub captcha_marker: Option<&'static str>,
    /// A product token to put before tochi's own in the `User-Agent` header.
    pub user_agent_prefix: Option<String>,
    /// Sent only to a configured endpoint, never to a URL from a publisher's listing.
    pub credential: Option<Credential<'a>>,
    /// Returns whether the `error` member of a JSON response only means that there is no result.
    pub is_empty_result: fn(&serde_json::Value) -> bool,
    /// Returns the cause of a transient failure that the publisher reports under status 200.
    pub find_body_error: fn(&BodySample<'_>) -> Option<String>,
}

/// The parts of a response body that are inspected to validate it.
pub struct BodySample<'a> {
    /// The first few kilobytes.
    pub head: &'a [u8],
    /// The last few kilobytes.
    pub tail: &'a [u8],
    /// The small top-level members, if the body is JSON.
    pub json: Option<&'a serde_json::Value>,
}

impl BodySample<'_> {
    /// Returns whether `needle` occurs in the head, ignoring ASCII case.
    pub fn head_contains(&self, needle: &[u8]) -> bool {
        contains_ignoring_case(self.head, needle)
    }

    /// Returns whether `needle` occurs in the tail, ignoring ASCII case.
    pub fn tail_contains(&self, needle: &[u8]) -> bool {
        contains_ignoring_case(self.tail, needle)
    }
}

fn contains_ignoring_case(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window.eq_ignore_ascii_case(needle))
}

/// A key, and where in a request it goes.
#[derive(Clone, Copy)]
pub enum Credential<'a> {
    Bearer(&'a SecretString),
    Header(&'static str, &'a SecretString),
    QueryParameter(&'static str, &'a SecretString),
}

impl Default for RequestPolicy<'_> {
    /// One anonymous request a second.
    fn default() -> Self {
        Self::with_interval(DEFAULT_INTERVAL)
    }
}

impl RequestPolicy<'_> {
    /// Creates the policy for anonymous requests that start `interval` apart.
    pub fn with_interval(interval: Duration) -> Self {
        Self {
            interval,
            limits_loopback: false,
            shared_bucket: None,
            busy_pause: None,
            follows_redirects: true,
            accept: None,
            gzip_extensions: &[],
            warning: None,
            forbidden_reason: None,
            captcha_marker: None,
            user_agent_prefix: None,
            credential: None,
            is_empty_result: |_| false,
            find_body_error: |_| None,
        }
    }

    /// Creates the policy for Wikidata and Commons, whose limit depends on the setting `contact`.
    pub fn for_wikimedia(settings: &FetchSettings) -> Self {
        let (interval, warning) = match settings.contact {
            _ if settings.has_valid_contact() => (WIKIMEDIA_INTERVAL, None),
            Some(_) => (ANONYMOUS_WIKIMEDIA_INTERVAL, Some(INVALID_CONTACT_WARNING)),
            None => (ANONYMOUS_WIKIMEDIA_INTERVAL, Some(MISSING_CONTACT_WARNING)),
        };
        Self {
            shared_bucket: Some("wikimedia"),
            gzip_extensions: &["json"],
            warning,
            ..Self::with_interval(interval)
        }
    }

    /// Returns the policy for a URL from the publisher's listing. It gets no credential, and is outside a
    /// limit that the publisher's APIs share.
    pub(super) fn adapt_to_link(self) -> Self {
        let interval = if self.shared_bucket.is_some() { DEFAULT_INTERVAL } else { self.interval };
        Self { interval, shared_bucket: None, warning: None, credential: None, ..self }
    }

    /// Returns the name of the rate limiter's bucket for `request`, which goes to `url`.
    pub(super) fn format_bucket_name(&self, url: &Url, request: &Request) -> String {
        if let Some(name) = self.shared_bucket {
            return name.into();
        }
        let endpoint = request.endpoint.as_deref().unwrap_or_default();
        format!("{}:{endpoint}", url.host_str().unwrap_or_default())
    }

    /// Returns the minimum time between the starts of two requests to the host of `url`.
    pub(super) fn get_interval(&self, url: &Url) -> Duration {
        if is_loopback(url) && !self.limits_loopback { Duration::ZERO } else { self.interval }
    }

    /// Returns the pause that is required after `status` from the host of `url`. For a mirror on loopback
    /// it is at most half of `timeout`.
    pub(crate) fn find_busy_pause(
        &self,
        status: u16,
        url: &Url,
        timeout: Duration,
    ) -> Option<Duration> {
        let pause = self.busy_pause.filter(|_| matches!(status, 429 | 502 | 504))?;
        Some(if is_loopback(url) { pause.min(timeout / 2) } else { pause })
    }

    /// Returns the error for `body` if it is the publisher's CAPTCHA page.
    pub(super) fn find_captcha(&self, body: &BodySample<'_>) -> Option<AttemptError> {
        let marker = self.captcha_marker?;
        let is_captcha =
            body.head_contains(marker.as_bytes()) || body.tail_contains(marker.as_bytes());
        is_captcha.then(|| Self::describe_captcha(marker))
    }

    /// Returns the error for the CAPTCHA page that contains `marker`.
    pub(super) fn describe_captcha(marker: &str) -> AttemptError {
        let cause = format!(
            "the publisher has answered with a CAPTCHA ({marker}), after which a run sends it no \
             request for {} minutes",
            CAPTCHA_PAUSE.as_secs() / 60
        );
        AttemptError::permanent(FailureKind::Captcha, cause)
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(Host::Domain("localhost")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wikimedia_is_paced_within_the_limit_that_the_contact_earns() {
        let url = Url::parse("https://commons.example/w/api.php").unwrap();
        for (contact, limit_per_minute, expected_warning) in [
            ("", 10.0, Some(MISSING_CONTACT_WARNING)),
            ("Taro Yamada", 10.0, Some(INVALID_CONTACT_WARNING)),
            ("taro@localhost", 10.0, Some(INVALID_CONTACT_WARNING)),
            ("corp.example/tochi", 10.0, Some(INVALID_CONTACT_WARNING)),
            ("Taro <taro@corp.example>", 200.0, None),
            ("https://corp.example/tochi", 200.0, None),
            ("[[User:Taro]]", 200.0, None),
        ] {
            let settings = FetchSettings::from_pairs([("contact", contact)]).unwrap();
            let policy = RequestPolicy::for_wikimedia(&settings);
            let per_minute = 60.0 / policy.get_interval(&url).as_secs_f64();
            assert!((0.8 * limit_per_minute..limit_per_minute).contains(&per_minute), "{contact}");
            assert_eq!(policy.warning, expected_warning, "{contact}");
            assert_eq!(policy.adapt_to_link().get_interval(&url), DEFAULT_INTERVAL);
        }
    }
}
