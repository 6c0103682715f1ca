//! HTTP client with per-host rate limiting, retries, resumable downloads and response validation.

use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, anyhow};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use tochi_formats::FileEntry;
use url::Url;

use super::error::{AttemptError, FailureKind, RequestError};
use super::policy::CAPTCHA_PAUSE;
use super::transfer::{Mode, Outcome, PartialFile, Transfer};
use super::urls::SecretQuery;
use super::{
    Credential, FetchSettings, HttpAgent, RateLimiter, Request, RequestPolicy, Validators,
};

/// A longer `Retry-After` is still honoured, but requests fail instead of waiting for it.
const MAX_RATE_LIMIT_WAIT: Duration = Duration::from_mins(10);
/// A shorter wait for a CAPTCHA's bucket is only the skew between concurrent transactions.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(30);
/// A query service may take this multiple of the timeout to send its response headers.
const QUERY_TIMEOUT_FACTOR: u32 = 4;
/// The timeout for a whole response body. A transfer also limits each read.
const BODY_TIMEOUT: Duration = Duration::from_hours(12);
/// The first retry delay is the configured timeout divided by this: one second by default.
const FIRST_BACKOFF_DIVISOR: u32 = 60;

/// Returns the policy of the publisher that a request goes to.
type PolicyLookup = for<'s> fn(&'s FetchSettings, &Request) -> RequestPolicy<'s>;

/// The HTTP client for all publishers. Create it with [`crate::create_client`].
pub struct Client<'a> {
    pub settings: &'a FetchSettings,
    rate_limiter: Box<dyn RateLimiter + 'a>,
    get_policy: PolicyLookup,
    agent: HttpAgent,
}

/// The result of a successful request.
pub enum FetchResponse {
    Body {
        /// A temporary file with the body, positioned at its start.
        file: File,
        validators: Validators,
        /// The size of the whole remote file, for a range request or a HEAD request.
        whole_bytes: Option<u64>,
        content_type: Option<String>,
    },
    NotModified,
    NotFound,
}

impl FetchResponse {
    /// Returns the body, if there is one, as a file at `location`.
    pub(super) fn into_entry(self, location: &str) -> Result<Option<FileEntry>> {
        let Self::Body { file, content_type, .. } = self else { return Ok(None) };
        let entry = FileEntry::from_file(location, file.metadata()?.len(), file, false)?;
        Ok(Some(entry.with_content_type(&content_type.unwrap_or_default())))
    }
}

impl<'a> Client<'a> {
    pub(crate) fn new(
        settings: &'a FetchSettings,
        rate_limiter: Box<dyn RateLimiter + 'a>,
        get_policy: PolicyLookup,
    ) -> Self {
        let timeout = settings.timeout();
        let agent =
            HttpAgent::with_response_timeout(timeout, QUERY_TIMEOUT_FACTOR * timeout, BODY_TIMEOUT);
        Self { settings, rate_limiter, get_policy, agent }
    }

    /// Downloads a whole file, unless the server reports that it still matches `cached`.
    pub fn get(&self, request: &Request, cached: Option<&Validators>) -> Result<FetchResponse> {
        self.get_resumable(request, cached, None)
    }

    /// Like [`Client::get`], but writes to `partial`, and requests only the bytes that it lacks.
    pub fn get_resumable(
        &self,
        request: &Request,
        cached: Option<&Validators>,
        partial: Option<&PartialFile>,
    ) -> Result<FetchResponse> {
        self.run_transfer(self.start_transfer(request, Mode::Download, None, partial)?, cached)
    }

    /// Like [`Client::get`], but sends a HEAD request, so the returned file is empty.
    pub fn probe(&self, request: &Request, cached: Option<&Validators>) -> Result<FetchResponse> {
        self.run_transfer(self.start_transfer(request, Mode::Head, None, None)?, cached)
    }

    /// Returns whether a file exists. It requests the first byte, for a server without HEAD.
    pub fn exists(&self, request: &Request) -> Result<bool> {
        let transfer = self.start_transfer(request, Mode::Sample, Some(0..1), None)?;
        Ok(matches!(self.run_transfer(transfer, None)?, FetchResponse::Body { .. }))
    }

    /// Downloads a byte range. Also returns the validators and the size of the whole file, which show
    /// whether two ranges belong to the same version.
    pub(super) fn get_range(
        &self,
        request: &Request,
        range: Range<u64>,
        partial: Option<&PartialFile>,
    ) -> Result<(File, Validators, u64)> {
        let transfer = self.start_transfer(request, Mode::Download, Some(range), partial)?;
        match self.run_transfer(transfer, None)? {
            FetchResponse::Body { file, validators, whole_bytes: Some(whole_bytes), .. } => {
                Ok((file, validators, whole_bytes))
            }
            _ => Err(self.describe_missing_file(request)),
        }
    }

    /// Downloads a whole file. Returns `None` if it does not exist.
    pub fn find_entry(&self, request: &Request) -> Result<Option<FileEntry>> {
        self.get(request, None)?.into_entry(&self.settings.get_public_url(request)?)
    }

    /// Downloads a whole file, and fails if it does not exist.
    pub fn get_entry(&self, request: &Request) -> Result<FileEntry> {
        let url = self.settings.get_public_url(request)?;
        self.find_entry(request)?.ok_or_else(|| {
            let cause = format!("{url}: the publisher has no such page");
            RequestError::new(FailureKind::NotFound, cause).into()
        })
    }

    /// Downloads and parses a JSON document. Returns `None` if it does not exist or is `null`.
    pub fn get_json<T: DeserializeOwned>(&self, request: &Request) -> Result<Option<T>> {
        let FetchResponse::Body { file, .. } = self.get(request, None)? else { return Ok(None) };
        let url = self.settings.get_public_url(request)?;
        serde_json::from_reader(io::BufReader::new(file))
            .map_err(|error| anyhow!("{url}: the response is not as documented ({error})"))
    }

    /// Returns the error for a required file that does not exist.
    pub fn describe_missing_file(&self, request: &Request) -> anyhow::Error {
        match self.settings.get_display_url(request) {
            Ok(url) => {
                let cause = format!("{url}: the publisher has no such file");
                RequestError::new(FailureKind::NotFound, cause).into()
            }
            Err(error) => error,
        }
    }

    /// Returns what the operator should know about the settings before `request` is sent.
    pub fn find_warning(&self, request: &Request) -> Option<&'static str> {
        self.resolve_policy(request).warning
    }

    fn resolve_policy(&self, request: &Request) -> RequestPolicy<'a> {
        let policy = (self.get_policy)(self.settings, request);
        if request.endpoint.is_some() { policy } else { policy.adapt_to_link() }
    }

    pub(super) fn start_transfer<'r>(
        &'r self,
        request: &'r Request,
        mode: Mode,
        range: Option<Range<u64>>,
        partial: Option<&'r PartialFile>,
    ) -> io::Result<Transfer<'r>> {
        Transfer::new(request, self.resolve_policy(request), mode, range, partial)
    }

    /// Makes attempts, with exponential backoff, until one succeeds or fails permanently. An attempt
    /// that receives new bytes resets the count of failures.
    pub(super) fn run_transfer(
        &self,
        mut transfer: Transfer<'_>,
        cached: Option<&Validators>,
    ) -> Result<FetchResponse> {
        let request = transfer.request;
        let mut url = self.settings.build_url(request, SecretQuery::Include)?;
        if let Some(Credential::QueryParameter(name, key)) = transfer.policy.credential {
            url.query_pairs_mut().append_pair(name, key.expose_secret());
        }
        let bucket = transfer.policy.format_bucket_name(&url, request);
        let mut failure_count = 0;
        let mut max_received_bytes = 0;
        let error = loop {
            if let Some(refusal) = self.wait_for_token(&bucket, &transfer.policy, &url)? {
                break refusal;
            }
            let AttemptError { mut error, is_transient, pause } =
                match transfer.attempt(&self.agent, self.settings, &url, cached) {
                    Ok(outcome) => return Ok(build_response(transfer, &outcome)?),
                    Err(failure) => failure,
                };
            if let Some(duration) = pause {
                self.rate_limiter.delay(&bucket, duration)?;
            }
            match error.kind {
                FailureKind::Captcha => {
                    self.rate_limiter.delay(&format_captcha_bucket(&bucket), CAPTCHA_PAUSE)?;
                }
                // The server may reject the request to resume, so the next job must not repeat it.
                FailureKind::Format => transfer.restart()?,
                _ => {}
            }
            if !is_transient || transfer.max_attempts == 1 {
                break error;
            }
            if transfer.received_bytes > max_received_bytes {
                max_received_bytes = transfer.received_bytes;
                failure_count = 0;
            }
            failure_count += 1;
            if failure_count == transfer.max_attempts {
                error.cause = format!("{}, at each of {failure_count} tries", error.cause);
                break error;
            }
            let first_backoff = self.settings.timeout() / FIRST_BACKOFF_DIVISOR;
            std::thread::sleep(first_backoff * (1 << (failure_count - 1)));
        };
        // Errors that share one cause have the same text, so that a report can print it once.
        let subject = if error.affects_whole_host() {
            url.origin().ascii_serialization()
        } else {
            self.settings.get_display_url(request)?
        };
        let cause = format!("{subject}: {}", self.settings.redact_secrets(error.cause));
        Err(RequestError { cause, ..error }.into())
    }

    /// Blocks until the rate limiter's `bucket` allows a request. Returns the reason if it allows none soon.
    fn wait_for_token(
        &self,
        bucket: &str,
        policy: &RequestPolicy<'_>,
        url: &Url,
    ) -> Result<Option<RequestError>> {
        loop {
            if let Some(marker) = policy.captcha_marker {
                let captcha_bucket = format_captcha_bucket(bucket);
                if self.rate_limiter.try_acquire(&captcha_bucket, Duration::ZERO)?
                    > Some(MAX_CLOCK_SKEW)
                {
                    return Ok(Some(RequestPolicy::describe_captcha(marker).error));
                }
            }
            let Some(wait) = self.rate_limiter.try_acquire(bucket, policy.get_interval(url))?
            else {
                return Ok(None);
            };
            if wait > MAX_RATE_LIMIT_WAIT {
                let cause = format!(
                    "the publisher has asked for a pause, which lasts {} more minutes",
                    wait.as_secs() / 60
                );
                return Ok(Some(RequestError::new(FailureKind::RateLimit, cause)));
            }
            std::thread::sleep(wait);
        }
    }
}

/// Returns the name of the bucket that is empty while the publisher of `bucket` demands a CAPTCHA.
fn format_captcha_bucket(bucket: &str) -> String {
    format!("{bucket}:captcha")
}

fn build_response(transfer: Transfer<'_>, outcome: &Outcome) -> io::Result<FetchResponse> {
    let Transfer { mut file, validators, total_bytes, content_type, .. } = transfer;
    Ok(match outcome {
        Outcome::Complete => {
            file.rewind()?;
            FetchResponse::Body { file, validators, whole_bytes: total_bytes, content_type }
        }
        Outcome::NotModified => FetchResponse::NotModified,
        Outcome::NotFound => FetchResponse::NotFound,
    })
}
