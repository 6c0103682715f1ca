//! The errors of a request, classified by what the operator can do about them.

use std::fmt::{self, Display};
use std::io;
use std::time::Duration;

use serde::Serialize;

/// The class of a failure. The serialized names are in the output of `tochi gather --check --json`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    /// The server's certificate is not trusted.
    Certificate,
    /// A proxy variable is invalid, or the proxy is unreachable or refuses the request.
    Proxy,
    /// There is no connection, or the response is late or incomplete.
    Network,
    Forbidden,
    /// The publisher rejects the API key or the login.
    Key,
    Captcha,
    RateLimit,
    /// The publisher reports a failure of its own.
    Unavailable,
    NotFound,
    /// The publisher rejects the form of the request, or the response is not as documented.
    Format,
    /// A required key or URL is not set.
    MissingSetting,
    /// The scratch directory cannot be written.
    Local,
}

impl FailureKind {
    /// Classifies an HTTP error status. `has_credential` is true if the request carried a key.
    pub(super) fn from_status(status: u64, has_credential: bool) -> Self {
        match status {
            401 => Self::Key,
            403 if has_credential => Self::Key,
            403 | 451 => Self::Forbidden,
            404 | 410 => Self::NotFound,
            407 => Self::Proxy,
            429 => Self::RateLimit,
            408 | 500.. => Self::Unavailable,
            _ => Self::Format,
        }
    }

    /// Returns what the operator can do about a failure of this class.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Certificate => {
                "install the CA certificate of your proxy or mirror in the system's store, or set \
                 SSL_CERT_FILE to a PEM file that has it"
            }
            Self::Proxy => {
                "check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY, and that the proxy allows \
                 this host"
            }
            Self::Network => "check the connection; if this network needs a proxy, set HTTPS_PROXY",
            Self::Forbidden => {
                "the publisher or a firewall refuses this network; try from another one, or use a mirror"
            }
            Self::Key => "check this source's key or login under [publishers]",
            Self::Captcha => "open the site in a browser, solve the CAPTCHA, and try again later",
            Self::RateLimit => "this address has sent too many requests; wait, and try again",
            Self::Unavailable => "the publisher is down or overloaded; try again later",
            Self::NotFound => {
                "check this source's URL under [publishers]; if it is the default, the publisher has \
                 moved, so look for a newer tochi"
            }
            Self::Format => {
                "the publisher's format has changed, or another server answers in its stead; look for \
                 a newer tochi, or download the files yourself and ingest them"
            }
            Self::MissingSetting => "set it under [publishers] in tochi.toml",
            Self::Local => "free some disk space, or set another directory with --scratch",
        }
    }
}

/// A failed request. The message has no secret.
#[derive(Debug)]
pub struct RequestError {
    pub kind: FailureKind,
    pub(crate) cause: String,
    /// The remedy to print after a cause that would not suggest it.
    pub(crate) advice: Option<&'static str>,
    /// Whether the status was 400, by which a server rejects the form of a request.
    pub(super) is_bad_request: bool,
}

impl RequestError {
    pub(crate) fn new(kind: FailureKind, cause: impl Into<String>) -> Self {
        let needs_advice =
            matches!(kind, FailureKind::Certificate | FailureKind::Proxy | FailureKind::Captcha);
        let advice = needs_advice.then(|| kind.advice());
        Self { kind, cause: cause.into(), advice, is_bad_request: false }
    }

    /// Returns the class of the failed request that caused `error`, if one did.
    pub fn find_kind(error: &anyhow::Error) -> Option<FailureKind> {
        error.downcast_ref::<Self>().map(|error| error.kind)
    }

    /// Returns whether a response with status 400 caused `error`.
    pub fn is_bad_request(error: &anyhow::Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|error| error.is_bad_request)
    }

    /// Returns whether each request to the host would fail in the same way.
    pub(super) fn affects_whole_host(&self) -> bool {
        self.advice.is_some()
    }
}

impl Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.advice.map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}

impl std::error::Error for RequestError {}

/// The failure of one attempt at a request.
pub(super) struct AttemptError {
    pub error: RequestError,
    /// Whether another attempt may succeed.
    pub is_transient: bool,
    /// How long no worker may send the publisher another request.
    pub pause: Option<Duration>,
}

impl AttemptError {
    pub fn transient(kind: FailureKind, cause: impl Into<String>) -> Self {
        Self { is_transient: true, ..Self::permanent(kind, cause) }
    }

    pub fn permanent(kind: FailureKind, cause: impl Into<String>) -> Self {
        Self { error: RequestError::new(kind, cause), is_transient: false, pause: None }
    }
}

/// An error of the file that receives the response.
impl From<io::Error> for AttemptError {
    fn from(error: io::Error) -> Self {
        let cause = format!("cannot write to the scratch directory: {error}");
        Self::permanent(FailureKind::Local, cause)
    }
}
