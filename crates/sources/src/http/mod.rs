//! Fetch settings, requests and the HTTP client. What differs between publishers is passed in as a
//! [`RequestPolicy`].

mod agent;
pub(crate) mod ckan;
mod client;
mod error;
mod policy;
mod probe;
mod remote_zip;
mod request;
mod setting_values;
mod settings;
mod transfer;
mod urls;
mod webhook;

pub use self::agent::{HttpAgent, validate_proxy_variables};
pub use self::client::{Client, FetchResponse};
pub use self::error::{FailureKind, RequestError};
pub use self::policy::{BodySample, Credential, RateLimiter, RequestPolicy};
pub use self::probe::Probe;
pub(crate) use self::probe::ProbeExtent;
pub(crate) use self::request::encode_query;
pub use self::request::{CachedDownload, DownloadBatch, DownloadSpec, Request, Validators};
pub use self::setting_values::Endpoint;
pub use self::settings::FetchSettings;
pub use self::transfer::PartialFile;
pub use self::webhook::WebhookError;
