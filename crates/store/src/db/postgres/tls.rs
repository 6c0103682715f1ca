//! Builds the TLS configuration, which verifies the server's certificate as strictly as libpq does
//! for each `sslmode`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// The value of `sslrootcert` that selects the system's certificate authorities.
pub const SYSTEM_ROOTS: &str = "system";

/// How much of the server's certificate is verified, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verification {
    None,
    /// The issuer is verified only if a file of root certificates is configured or found.
    IssuerIfKnown,
    Issuer,
    IssuerAndName,
}

#[derive(Debug)]
struct Verifier {
    verification: Verification,
    /// The root certificates as they were read, for comparison with a self-signed server certificate.
    trusted: Vec<CertificateDer<'static>>,
    /// The same certificates, parsed as trust anchors.
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Returns `configured_path`, or else libpq's file `~/.postgresql/{default_name}` if it exists.
fn find_file(configured_path: Option<&str>, default_name: &str) -> Option<PathBuf> {
    if let Some(path) = configured_path {
        return Some(path.into());
    }
    let path = std::env::home_dir()?.join(".postgresql").join(default_name);
    path.exists().then_some(path)
}

fn read_certificates(path: &PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    let result =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = result.with_context(|| path.display().to_string())?;
    ensure!(!certificates.is_empty(), "{} has no certificate in PEM form", path.display());
    Ok(certificates)
}

/// Builds a configuration from the values of `sslrootcert`, `sslcert` and `sslkey`.
pub fn build_client_config(
    verification: Verification,
    sslrootcert: Option<&str>,
    sslcert: Option<&str>,
    sslkey: Option<&str>,
) -> Result<ClientConfig> {
    let uses_tls = verification > Verification::None;
    let trusted = match find_file(sslrootcert, "root.crt").filter(|_| uses_tls) {
        Some(_) if sslrootcert == Some(SYSTEM_ROOTS) => {
            rustls_native_certs::load_native_certs().certs
        }
        Some(path) => read_certificates(&path)?,
        None => Vec::new(),
    };
    ensure!(
        verification < Verification::Issuer || !trusted.is_empty(),
        "this sslmode needs root certificates; name their file with sslrootcert, or give sslrootcert=system"
    );
    let provider = crypto::aws_lc_rs::default_provider();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let verifier = Verifier {
        verification,
        trusted,
        roots,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(certificate_path) = find_file(sslcert, "postgresql.crt").filter(|_| uses_tls) else {
        return Ok(builder.with_no_client_auth());
    };
    let key_path = find_file(sslkey, "postgresql.key").context("sslcert needs an sslkey")?;
    let key =
        PrivateKeyDer::from_pem_file(&key_path).with_context(|| key_path.display().to_string())?;
    Ok(builder.with_client_auth_cert(read_certificates(&certificate_path)?, key)?)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parse_certificate = || ParsedCertificate::try_from(certificate);
        if !self.trusted.is_empty() {
            match verify_server_cert_signed_by_trust_anchor(
                &parse_certificate()?,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            ) {
                // rustls rejects a self-signed CA certificate as a server certificate, after it has
                // checked its dates. libpq accepts one that is itself listed as a root.
                Err(Error::InvalidCertificate(CertificateError::Other(_)))
                    if self.trusted.contains(certificate) => {}
                result => result?,
            }
        }
        if self.verification == Verification::IssuerAndName {
            verify_server_name(&parse_certificate()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
