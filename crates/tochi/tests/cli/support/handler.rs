//! The requests and responses of the mirror's handlers, which emulate a publisher's behaviour.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

/// An HTTP request that the mirror has received.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and the query, still percent-encoded.
    pub target: String,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Request {
    /// Reads one request from `stream`. Returns `None` if the client sends no request line.
    pub fn read_from(stream: impl Read) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let request_line = lines.next()?;
        let mut words = request_line.split(' ').map(str::to_owned);
        let method = words.next()?;
        let target = words.next()?;
        let headers: BTreeMap<_, _> = lines
            .filter_map(|line| {
                line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            })
            .collect();
        let body_size = headers.get("content-length").map_or(0, |size| size.parse().unwrap());
        let mut body = String::new();
        reader.take(body_size).read_to_string(&mut body).unwrap();
        Some(Self { method, target, headers, body })
    }

    /// Returns the decoded value of the parameter `name`, from the query or from a form in the body.
    pub fn get_parameter(&self, name: &str) -> Option<String> {
        let query = self.target.split_once('?').map_or("", |(_, query)| query);
        [query, &self.body]
            .into_iter()
            .flat_map(|text| url::form_urlencoded::parse(text.as_bytes()))
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned())
    }
}

/// An HTTP response of the mirror.
pub struct Response {
    pub status: u16,
    /// The header lines, each with its CRLF.
    pub(super) headers: String,
    pub body: Vec<u8>,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into() }
    }

    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.extend([name, ": ", value, "\r\n"]);
        self
    }
}
