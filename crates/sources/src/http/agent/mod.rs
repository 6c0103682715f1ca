//! The HTTP agent behind each outgoing request other than those to S3. It trusts the system's
//! certificate store, and selects the proxy for each URL.

mod proxy;

use std::collections::BTreeMap;
use std::time::Duration;

use ureq::http::{HeaderName, Method, Request, Response, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body, Proxy, Timeout};
use url::Url;

use self::proxy::ProxySettings;
pub use self::proxy::validate_proxy_variables;
use super::error::{AttemptError, FailureKind, RequestError};
use super::setting_values::parse_http_url;

const MAX_REDIRECTS: u32 = 5;
const INVALID_URL: &str = "the URL is invalid";

/// The name and the value of each header of a request.
pub(super) type Headers<'a> = Vec<(&'a str, String)>;

/// Sends requests, and pools their connections. No error contains a URL, since that can be a secret.
pub struct HttpAgent {
    proxies: ProxySettings,
    direct_agent: Agent,
    /// An agent for each valid proxy variable, by its name.
    proxy_agents: BTreeMap<&'static str, Agent>,
}

impl HttpAgent {
    /// Creates an agent. `timeout` applies to each step up to the response headers, and `body_timeout`
    /// to the whole response body.
    pub fn new(timeout: Duration, body_timeout: Duration) -> Self {
        Self::with_response_timeout(timeout, timeout, body_timeout)
    }

    /// Like [`Self::new`], with a separate timeout for the response headers.
    pub(super) fn with_response_timeout(
        timeout: Duration,
        response_timeout: Duration,
        body_timeout: Duration,
    ) -> Self {
        let create_agent = |proxy: Option<Proxy>| {
            Agent::config_builder()
                .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
                .proxy(proxy)
                .user_agent(concat!("tochi/", env!("CARGO_PKG_VERSION")))
                .http_status_as_error(false)
                // A redirect can change the scheme or the host, and so the proxy.
                .max_redirects(0)
                .timeout_resolve(Some(timeout))
                .timeout_connect(Some(timeout))
                .timeout_send_request(Some(timeout))
                .timeout_send_body(Some(timeout))
                .timeout_recv_response(Some(response_timeout))
                .timeout_recv_body(Some(body_timeout))
                .build()
                .new_agent()
        };
        let proxies = ProxySettings::from_environment();
        let proxy_agents = proxies
            .iter_variables()
            .filter_map(|variable| {
                Some((variable.name, create_agent(Some(variable.parse().ok()?))))
            })
            .collect();
        Self { proxies, direct_agent: create_agent(None), proxy_agents }
    }

    /// Sends a GET request, and follows redirects. An error status is returned as a response.
    pub fn get(
        &self,
        url: &str,
        headers: &[(HeaderName, &str)],
    ) -> Result<Response<Body>, RequestError> {
        let url = parse_http_url(url)
            .ok_or_else(|| RequestError::new(FailureKind::Format, INVALID_URL))?;
        let headers = headers.iter().map(|(name, value)| (name.as_str(), (*value).to_owned()));
        self.send_following_redirects(&Method::GET, url, headers.collect())
            .map_err(|failure| failure.error)
    }

    /// Sends a request without a body. `Authorization` is dropped at a redirect to another origin.
    pub(super) fn send_following_redirects(
        &self,
        method: &Method,
        mut url: Url,
        mut headers: Headers<'_>,
    ) -> Result<Response<Body>, AttemptError> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(method, &url, &headers, ())?;
            let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let Some(location) = response.headers().get(header::LOCATION).filter(|_| is_redirect)
            else {
                return Ok(response);
            };
            let target = url.join(&String::from_utf8_lossy(location.as_bytes())).map_err(|_| {
                AttemptError::permanent(FailureKind::Format, "the redirect's target is not a URL")
            })?;
            if target.origin() != url.origin() {
                headers.retain(|&(name, _)| header::AUTHORIZATION != name);
            }
            url = target;
        }
        let cause = format!("the server redirects more than {MAX_REDIRECTS} times");
        Err(AttemptError::permanent(FailureKind::Format, cause))
    }

    /// Sends one request. A redirect is returned as a response.
    pub(super) fn send(
        &self,
        method: &Method,
        url: &Url,
        headers: &[(&str, String)],
        body: impl AsSendBody,
    ) -> Result<Response<Body>, AttemptError> {
        let uri: Uri = url
            .as_str()
            .parse()
            .map_err(|_| AttemptError::permanent(FailureKind::Format, INVALID_URL))?;
        let variable = self.proxies.select_variable(&uri);
        let agent = match variable {
            None => &self.direct_agent,
            Some(variable) => {
                variable.parse().map_err(|error| AttemptError {
                    error,
                    is_transient: false,
                    pause: None,
                })?;
                &self.proxy_agents[variable.name]
            }
        };
        let mut request = Request::builder().method(method).uri(uri);
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        let request = request.body(body).map_err(|_| {
            let cause = "a setting has a character that an HTTP header cannot contain";
            AttemptError::permanent(FailureKind::Format, cause)
        })?;
        agent.run(request).map_err(|error| classify_error(&error, variable.map(|found| found.name)))
    }
}

/// Classifies the failure of a request that went through the proxy in `proxy_variable`, if any.
fn classify_error(error: &ureq::Error, proxy_variable: Option<&str>) -> AttemptError {
    use ureq::Error::{
        BadUri, ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, Rustls, Timeout as TimedOut,
    };

    let tls_error = match error {
        Rustls(tls_error) => Some(tls_error),
        Io(io_error) => io_error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    // `General` is the error of a system that has no CA certificate.
    if let Some(tls_error @ (rustls::Error::InvalidCertificate(_) | rustls::Error::General(_))) =
        tls_error
    {
        let cause = format!("the server's certificate is not trusted ({tls_error})");
        return AttemptError::permanent(FailureKind::Certificate, cause);
    }
    match (error, proxy_variable) {
        (BadUri(_), _) => AttemptError::permanent(FailureKind::Format, INVALID_URL),
        (ConnectProxyFailed(reason), Some(name)) => {
            let cause = format!("the proxy in {name} refuses the connection ({reason})");
            // Repeating a rejected login could lock the account.
            let is_transient = !reason.contains("responded 4");
            AttemptError { is_transient, ..AttemptError::permanent(FailureKind::Proxy, cause) }
        }
        (
            Io(_) | HostNotFound | ConnectionFailed | TimedOut(Timeout::Resolve | Timeout::Connect),
            Some(name),
        ) => {
            let cause = format!("the connection through the proxy in {name} failed ({error})");
            AttemptError::transient(FailureKind::Proxy, cause)
        }
        (Io(io_error), None) => AttemptError::transient(FailureKind::Network, io_error.to_string()),
        _ => AttemptError::transient(FailureKind::Network, error.to_string()),
    }
}
