//! Builds the client of an S3 bucket, with credentials from AWS's default provider chain.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::{ClientConfigKey, ClientOptions, CredentialProvider, RetryConfig};
use tokio::sync::Mutex;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// A failed request is retried at most this often, and only within [`RETRY_TIMEOUT`].
const MAX_RETRIES: usize = 3;
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// Credentials are refreshed this long before they expire.
const CREDENTIAL_REFRESH_MARGIN: Duration = Duration::from_mins(4);
const ENDPOINT_ENV_VARS: [&str; 3] = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT"];
/// The AWS SDK's error for a kind of profile whose support is not compiled in contains this text.
const MISSING_FEATURE_TEXT: &str = "cargo feature";
const UNSUPPORTED_PROFILE_ERROR: &str = "tochi cannot use a profile of `aws login` or SSO directly; \
    add another profile with `credential_process = aws configure export-credentials --profile NAME \
    --format process`, and select it with AWS_PROFILE";

/// Adapts the AWS SDK's provider chain to `object_store`, and caches its credentials.
#[derive(Debug)]
struct CachingCredentialProvider {
    region: Option<Region>,
    cached: Mutex<Option<Credentials>>,
}

impl CachingCredentialProvider {
    async fn fetch_credentials(&self) -> object_store::Result<Credentials> {
        // A chain reports the cause of an invalid profile only once, so each fetch has a new one.
        let providers =
            DefaultCredentialsChain::builder().region(self.region.clone()).build().await;
        providers.provide_credentials().await.map_err(|error| {
            let is_unsupported = anyhow::Chain::new(&error)
                .any(|cause| cause.to_string().contains(MISSING_FEATURE_TEXT));
            let source =
                if is_unsupported { UNSUPPORTED_PROFILE_ERROR.into() } else { error.into() };
            object_store::Error::Generic { store: "AWS credentials", source }
        })
    }
}

#[async_trait::async_trait]
impl CredentialProvider for CachingCredentialProvider {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        let min_expiry = SystemTime::now() + CREDENTIAL_REFRESH_MARGIN;
        // Evict credentials that expire before `min_expiry`.
        cached
            .take_if(|credentials| credentials.expiry().is_some_and(|expiry| expiry < min_expiry));
        let credentials = match &*cached {
            Some(credentials) => credentials,
            None => cached.insert(self.fetch_credentials().await?),
        };
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().into(),
            secret_key: credentials.secret_access_key().into(),
            token: credentials.session_token().map(Into::into),
        }))
    }
}

/// Returns a short message for `error`. The `object_store` message repeats the object key, and
/// includes the XML response body.
pub fn describe_error(error: &object_store::Error) -> String {
    let message = error.to_string();
    let s3_error_code = message
        .split_once("<Code>")
        .and_then(|(_, rest)| rest.split_once('<'))
        .map(|(code, _)| code);
    match (error, s3_error_code) {
        (
            object_store::Error::PermissionDenied { .. }
            | object_store::Error::Unauthenticated { .. },
            _,
        ) => "access denied (403): the AWS credentials are invalid or lack permission for this operation".into(),
        (_, Some(code)) => format!("the S3 server returned error code {code}"),
        (object_store::Error::NotFound { .. }, _) => "the object does not exist".into(),
        _ => match anyhow::Chain::new(error).last().map(ToString::to_string) {
            Some(root_cause) if !message.contains(&root_cause) => {
                format!("{message}: {root_cause}")
            }
            _ => message,
        },
    }
}

/// Fails if an endpoint variable is not an HTTP(S) URL, or contains credentials, which error messages
/// would expose.
fn check_endpoint_env_vars() -> Result<()> {
    for name in ENDPOINT_ENV_VARS {
        let Ok(url) = std::env::var(name) else { continue };
        ensure!(
            url.starts_with("http") && url.contains("://") && !url.contains('@'),
            "{name} must be a URL such as https://s3.example.org, without a username or password"
        );
    }
    Ok(())
}

/// Builds a client for `bucket` from the `AWS_` environment variables and the AWS profile.
pub async fn build_client(bucket: &str) -> Result<AmazonS3> {
    check_endpoint_env_vars()?;
    let region_providers = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
        .or_else(ProfileFileRegionProvider::new())
        .or_else("us-east-1");
    let region = region_providers.region().await;
    // A large object can take minutes to transfer, so disable the request timeout and set a per-read
    // timeout.
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(READ_TIMEOUT);
    // Limit retries, since a request to the web server may be blocked on this client, and the queue
    // retries failed jobs.
    let retry = RetryConfig {
        max_retries: MAX_RETRIES,
        retry_timeout: RETRY_TIMEOUT,
        ..RetryConfig::default()
    };
    Ok(AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_region(region.as_ref().map_or_default(ToString::to_string))
        .with_credentials(Arc::new(CachingCredentialProvider { region, cached: Mutex::default() }))
        .with_client_options(options)
        // This affects only an endpoint that is configured with `http://`.
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true")
        .with_retry(retry)
        .build()?)
}
