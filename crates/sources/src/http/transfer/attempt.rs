//! One attempt at a transfer: builds the request's headers, and interprets the response's status.

use std::io::Read;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use headers::{ContentRange, HeaderMapExt};
use secrecy::ExposeSecret;
use ureq::Body;
use ureq::http::{HeaderName, Method, Response, StatusCode, header};
use url::Url;

use super::{Mode, Transfer, read_chunks};
use crate::http::agent::Headers;
use crate::http::error::{AttemptError, FailureKind};
use crate::http::{BodySample, Credential, FetchSettings, HttpAgent, Validators};

/// The number of leading bytes of an error page that are searched for a CAPTCHA.
const ERROR_PAGE_BYTES: u64 = 64 << 10;

/// The result of a successful attempt.
pub enum Outcome {
    /// The transfer has the whole body.
    Complete,
    NotModified,
    NotFound,
}

impl Transfer<'_> {
    /// Requests the bytes that are still missing, unless the file matches `cached`.
    pub fn attempt(
        &mut self,
        agent: &HttpAgent,
        settings: &FetchSettings,
        url: &Url,
        cached: Option<&Validators>,
    ) -> Result<Outcome, AttemptError> {
        let can_resume = self.range.is_some() || self.validators.get_strong_validator().is_some();
        if self.received_bytes == 0 || !can_resume {
            self.restart()?;
        }
        let headers = self.build_headers(settings, cached);
        let method = if self.mode == Mode::Head { Method::HEAD } else { Method::GET };
        let response = if self.policy.follows_redirects {
            agent.send_following_redirects(&method, url.clone(), headers)?
        } else {
            agent.send(&method, url, &headers, ())?
        };
        let validators = Validators {
            etag: get_header_text(&response, &header::ETAG),
            last_modified: get_header_text(&response, &header::LAST_MODIFIED),
        };
        let content_length = get_header_text(&response, &header::CONTENT_LENGTH)
            .and_then(|length| length.parse().ok());
        let is_resuming = self.received_bytes > 0;
        match response.status().as_u16() {
            304 if cached.is_some() => return Ok(Outcome::NotModified),
            404 | 410 => return Ok(Outcome::NotFound),
            200 if self.mode == Mode::Head => {
                self.validators = validators;
                self.total_bytes = content_length;
                return Ok(Outcome::Complete);
            }
            200 if self.range.is_none() || self.mode == Mode::Sample => self.restart()?,
            // `If-Range` has not matched, or the range to resume from no longer exists.
            200 | 416 if is_resuming => return Err(self.restart_after_change()),
            200 => {
                let cause = "the server ignores Range, so tochi would have to download the whole \
                             ZIP; download it yourself, and ingest it";
                return Err(AttemptError::permanent(FailureKind::Format, cause));
            }
            206 => {
                let Some((first_byte, total_bytes)) = parse_content_range(&response) else {
                    let cause = "the response has status 206, but no valid Content-Range header";
                    return Err(AttemptError::permanent(FailureKind::Format, cause));
                };
                if first_byte != self.next_offset() || validators.conflicts_with(&self.validators) {
                    return Err(self.restart_after_change());
                }
                self.total_bytes = Some(total_bytes);
            }
            _ => return Err(self.classify_status(response, url, settings)),
        }
        // The real-estate information library compresses responses unrequested. A compressed response
        // cannot be resumed, so its validators are discarded.
        let is_gzipped = get_header_text(&response, &header::CONTENT_ENCODING)
            .is_some_and(|coding| coding.eq_ignore_ascii_case("gzip"));
        if self.received_bytes == 0 && !is_gzipped {
            self.start_version(validators, content_length)?;
        }
        self.content_type = get_header_text(&response, &header::CONTENT_TYPE);
        let body = response.into_body().into_reader();
        let body: Box<dyn Read + Send> =
            if is_gzipped { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) };
        if self.mode == Mode::Sample {
            self.receive_body(body.take(self.get_max_bytes()), settings.timeout())?;
        } else {
            self.receive_body(body, settings.timeout())?;
            self.validate_body().inspect_err(|_| drop(self.restart()))?;
        }
        Ok(Outcome::Complete)
    }

    fn build_headers(
        &self,
        settings: &FetchSettings,
        cached: Option<&Validators>,
    ) -> Headers<'static> {
        let policy = &self.policy;
        let user_agent = settings.format_user_agent(policy.user_agent_prefix.as_deref());
        let mut headers = vec![("user-agent", user_agent)];
        headers.extend(policy.accept.map(|media_type| ("accept", media_type.to_owned())));
        match policy.credential {
            Some(Credential::Bearer(token)) => {
                headers.push(("authorization", format!("Bearer {}", token.expose_secret())));
            }
            Some(Credential::Header(name, key)) => headers.push((name, key.expose_secret().into())),
            Some(Credential::QueryParameter(..)) | None => {}
        }
        if self.range.is_some() || self.received_bytes > 0 {
            let last_byte = self.range.as_ref().map_or_default(|range| (range.end - 1).to_string());
            headers.push(("range", format!("bytes={}-{last_byte}", self.next_offset())));
            let validator = self.validators.get_strong_validator();
            headers.extend(validator.map(|validator| ("if-range", validator.clone())));
            return headers;
        }
        if self.mode == Mode::Download && policy.gzip_extensions.contains(&self.extension()) {
            headers.push(("accept-encoding", "gzip".into()));
        }
        if let Some(Validators { etag, last_modified }) = cached.cloned() {
            headers.extend(etag.map(|etag| ("if-none-match", etag)));
            headers.extend(last_modified.map(|date| ("if-modified-since", date)));
        }
        headers
    }

    fn restart_after_change(&mut self) -> AttemptError {
        let cause = "the file changed while it was being fetched";
        match self.restart() {
            Ok(()) => AttemptError::transient(FailureKind::Unavailable, cause),
            Err(error) => error.into(),
        }
    }

    /// Returns the error for a response whose status is not a success.
    fn classify_status(
        &self,
        response: Response<Body>,
        url: &Url,
        settings: &FetchSettings,
    ) -> AttemptError {
        let status = response.status();
        let kind =
            FailureKind::from_status(status.as_u16().into(), self.policy.credential.is_some());
        let server = if kind == FailureKind::Proxy { "proxy" } else { "publisher" };
        let mut failure = AttemptError::permanent(kind, format!("the {server} answers {status}"));
        failure.error.is_bad_request = status == StatusCode::BAD_REQUEST;
        if matches!(kind, FailureKind::RateLimit | FailureKind::Unavailable) {
            let required_pause =
                self.policy.find_busy_pause(status.as_u16(), url, settings.timeout());
            failure.is_transient = true;
            failure.pause = parse_retry_after(&response).max(required_pause);
        } else if kind == FailureKind::Forbidden {
            failure.error.advice = self.policy.forbidden_reason;
        }
        if self.policy.captcha_marker.is_none() {
            return failure;
        }
        let mut page = Vec::new();
        let body = response.into_body().into_reader().take(ERROR_PAGE_BYTES);
        // The status is the error to report if the page cannot be read.
        drop(read_chunks(body, settings.timeout(), |chunk| {
            page.extend_from_slice(chunk);
            Ok(())
        }));
        self.policy
            .find_captcha(&BodySample { head: &page, tail: &[], json: None })
            .unwrap_or(failure)
    }
}

fn get_header_text(response: &Response<Body>, name: &HeaderName) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

/// Returns the first byte of the range, and the size of the whole file.
fn parse_content_range(response: &Response<Body>) -> Option<(u64, u64)> {
    let range: ContentRange = response.headers().typed_get()?;
    Some((range.bytes_range()?.0, range.bytes_len()?))
}

/// Parses `Retry-After`, which is a number of seconds or a date.
fn parse_retry_after(response: &Response<Body>) -> Option<Duration> {
    let text = get_header_text(response, &header::RETRY_AFTER)?;
    if let Ok(seconds) = text.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let retry_at = jiff::fmt::rfc2822::parse(&text).ok()?.timestamp();
    retry_at.duration_since(jiff::Timestamp::now()).try_into().ok()
}
