//! Receives a response body into a file, and validates that it is the requested content.

mod api_errors;
mod attempt;
mod partial;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;

use self::api_errors::{find_api_error, parse_small_members};
pub(super) use self::attempt::Outcome;
pub use self::partial::PartialFile;
use self::partial::PartialVersion;
use super::error::{AttemptError, FailureKind};
use super::{BodySample, Request, RequestPolicy, Validators};
use crate::parse::MAX_JSON_BYTES;

/// The default of [`Transfer::max_attempts`].
const MAX_ATTEMPTS: u32 = 5;
/// The size limit of a download, which is above the size of any publisher's file.
const MAX_DOWNLOAD_BYTES: u64 = 16 << 30;
/// Enough leading bytes to identify a body's format, and to hold an error message.
pub(super) const HEAD_BYTES: u64 = 4096;
/// Enough trailing bytes for a ZIP's end-of-central-directory record with the longest comment.
const TAIL_BYTES: u64 = 66 << 10;
/// The size of one read from the network, and the number of reads that can wait to be written.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_QUEUED_CHUNKS: usize = 4;
/// The signature of a ZIP's end-of-central-directory record.
const ZIP_END_SIGNATURE: &[u8] = b"PK\x05\x06";

/// What a transfer does with the response body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Receives and validates it.
    Download,
    /// Sends a HEAD request, so there is none.
    Head,
    /// Receives the transfer's range, which starts at byte 0, even if the server ignores `Range`.
    Sample,
}

/// The state of one download across its attempts.
pub(super) struct Transfer<'a> {
    pub request: &'a Request,
    pub policy: RequestPolicy<'a>,
    /// The maximum number of consecutive attempts that receive no new byte.
    pub max_attempts: u32,
    mode: Mode,
    /// The bytes to request, or `None` for the whole file.
    range: Option<Range<u64>>,
    pub file: File,
    /// The owner of `file`, unless that is an anonymous temporary file.
    partial: Option<&'a PartialFile>,
    pub received_bytes: u64,
    /// The version that the received bytes belong to.
    pub validators: Validators,
    /// The size of the whole remote file, if the server has stated it.
    pub total_bytes: Option<u64>,
    pub content_type: Option<String>,
}

impl<'a> Transfer<'a> {
    /// Prepares a transfer that continues after the bytes that `partial` already has.
    pub fn new(
        request: &'a Request,
        policy: RequestPolicy<'a>,
        mode: Mode,
        range: Option<Range<u64>>,
        partial: Option<&'a PartialFile>,
    ) -> io::Result<Self> {
        let mut file =
            partial.map_or_else(tempfile::tempfile, |partial| partial.file.try_clone())?;
        let mut received_bytes = 0;
        let mut validators = Validators::default();
        if let Some(version) = partial.and_then(PartialFile::load_version) {
            // A range cannot be empty, so the last byte of a complete file is requested again.
            let max_bytes =
                version.expected_bytes.map_or(u64::MAX, |bytes| bytes.saturating_sub(1));
            received_bytes = file.metadata()?.len().min(max_bytes);
            file.seek(io::SeekFrom::Start(received_bytes))?;
            validators = version.validators;
        }
        Ok(Self {
            request,
            policy,
            max_attempts: MAX_ATTEMPTS,
            mode,
            range,
            file,
            partial,
            received_bytes,
            validators,
            total_bytes: None,
            content_type: None,
        })
    }

    /// Returns the offset, in the remote file, of the next byte to receive.
    fn next_offset(&self) -> u64 {
        self.range.as_ref().map_or(0, |range| range.start) + self.received_bytes
    }

    /// Discards the received bytes.
    pub fn restart(&mut self) -> io::Result<()> {
        self.partial.map(PartialFile::forget_version).transpose()?;
        self.received_bytes = 0;
        self.validators = Validators::default();
        self.total_bytes = None;
        self.file.set_len(0)?;
        self.file.rewind()
    }

    /// Records the version of the response that is about to deliver the first byte.
    fn start_version(&mut self, validators: Validators, body_bytes: Option<u64>) -> io::Result<()> {
        if let Some(partial) = self.partial
            && validators.get_strong_validator().is_some()
        {
            let expected_bytes = self.range.as_ref().map(|_| self.get_max_bytes()).or(body_bytes);
            partial
                .save_version(&PartialVersion { validators: validators.clone(), expected_bytes })?;
        }
        self.validators = validators;
        Ok(())
    }

    fn get_max_bytes(&self) -> u64 {
        match &self.range {
            Some(range) => range.end - range.start,
            None if self.extension() == "json" => MAX_JSON_BYTES,
            None => MAX_DOWNLOAD_BYTES,
        }
    }

    /// Appends `body` to the file, and fails if one read takes longer than `timeout`.
    fn receive_body(
        &mut self,
        body: impl Read + Send + 'static,
        timeout: Duration,
    ) -> Result<(), AttemptError> {
        let max_bytes = self.get_max_bytes();
        read_chunks(body, timeout, |chunk| {
            if self.received_bytes + chunk.len() as u64 > max_bytes {
                let cause = format!("the response is over the limit of {max_bytes} bytes");
                return Err(AttemptError::permanent(FailureKind::Format, cause));
            }
            self.file.write_all(chunk)?;
            self.received_bytes += chunk.len() as u64;
            Ok(())
        })
    }

    fn extension(&self) -> &'a str {
        self.request.name.rsplit('.').next().unwrap_or_default()
    }

    /// Checks the length and the format of the body, since publishers report failures under status 200.
    fn validate_body(&mut self) -> Result<(), AttemptError> {
        let range_end = self.range.as_ref().map(|range| range.end);
        if let Some(expected_end) = range_end.into_iter().chain(self.total_bytes).min()
            && self.next_offset() != expected_end
        {
            return Err(AttemptError::transient(
                FailureKind::Network,
                format!(
                    "the response is truncated at byte {} of {expected_end}",
                    self.next_offset()
                ),
            ));
        }
        if self.range.is_some() {
            return Ok(());
        }
        let head_bytes = if self.extension() == "json" { MAX_JSON_BYTES } else { HEAD_BYTES };
        let mut head = Vec::new();
        self.file.rewind()?;
        (&self.file).take(head_bytes).read_to_end(&mut head)?;
        let json = parse_small_members(&head);
        if let Some(error) = json.as_ref().and_then(|json| find_api_error(json, &self.policy)) {
            return Err(error);
        }
        head.truncate(HEAD_BYTES as usize);
        let mut tail = Vec::new();
        self.file.seek(io::SeekFrom::Start(self.received_bytes.saturating_sub(TAIL_BYTES)))?;
        self.file.read_to_end(&mut tail)?;
        let sample = BodySample { head: &head, tail: &tail, json: json.as_ref() };
        if let Some(failure) = self.policy.find_captcha(&sample) {
            return Err(failure);
        }
        if let Some(cause) = (self.policy.find_body_error)(&sample) {
            return Err(AttemptError::transient(FailureKind::Unavailable, cause));
        }
        let is_html = sample.head_contains(b"<html");
        let has_expected_format = match self.extension() {
            "json" => json.is_some(),
            "zip" | "xlsx" => head.starts_with(b"PK") && sample.tail_contains(ZIP_END_SIGNATURE),
            "parquet" => head.starts_with(b"PAR1"),
            "pbf" => sample.head_contains(b"OSMHeader"),
            "osm" => sample.tail_contains(b"</osm>"),
            "html" | "htm" => !head.is_empty(),
            _ => !head.is_empty() && !is_html,
        };
        if has_expected_format {
            return Ok(());
        }
        let actual = if head.trim_ascii().is_empty() {
            "is empty"
        } else if is_html {
            "is a web page"
        } else {
            "is truncated, or in another format"
        };
        let cause = format!("the response should be {}, but {actual}", self.request.name);
        Err(AttemptError::transient(FailureKind::Format, cause))
    }
}

/// Passes each chunk of `body` to `consume`, and fails if one read takes longer than `timeout`.
///
/// Another thread reads the body, since `ureq`'s timeout for a read would also apply to the longer wait
/// for the response headers.
fn read_chunks(
    mut body: impl Read + Send + 'static,
    timeout: Duration,
    mut consume: impl FnMut(&[u8]) -> Result<(), AttemptError>,
) -> Result<(), AttemptError> {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_CHUNKS);
    std::thread::spawn(move || {
        loop {
            let mut chunk = vec![0; CHUNK_BYTES];
            let result = body.read(&mut chunk).map(|length| (chunk, length));
            let is_last = !matches!(result, Ok((_, 1..)));
            if sender.send(result).is_err() || is_last {
                return;
            }
        }
    });
    let cause = loop {
        match receiver.recv_timeout(timeout) {
            Ok(Ok((_, 0))) => return Ok(()),
            Ok(Ok((chunk, length))) => consume(&chunk[..length])?,
            Ok(Err(error)) => break error.to_string(),
            Err(_) => break format!("the response stalled for {timeout:?}"),
        }
    };
    Err(AttemptError::transient(FailureKind::Network, cause))
}

#[cfg(test)]
mod tests {
    use tochi_model::Source;

    use super::*;

    #[test]
    fn restart_forgets_size_of_previous_version() {
        let request = Request::new(Source::Abr, "abr_url", "a.csv", "a.csv");
        let mut transfer =
            Transfer::new(&request, RequestPolicy::default(), Mode::Download, None, None).unwrap();
        transfer.received_bytes = 50;
        transfer.total_bytes = Some(100);
        transfer.restart().unwrap();
        assert!(transfer.receive_body(&b"a,b\n"[..], Duration::from_mins(1)).is_ok());
        assert!(transfer.validate_body().is_ok());
    }
}
