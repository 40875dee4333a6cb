//! Flux's controllers can demand mutual TLS of each other. Each is then known by the SPIFFE ID in
//! its certificate, and not by its host's name.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_parser::extensions::GeneralName;

const SCHEME: &str = "spiffe://";
/// As in Flux, this trust domain stands for that of valfold's own certificate.
const OWN_DOMAIN: &str = "self";

#[derive(Debug, Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Mutual TLS")]
pub struct TlsOptions {
    /// Fetch artifacts by mutual TLS, from a server with this SPIFFE ID; repeatable
    #[arg(long, value_name = "ID", value_parser = parse_spiffe_id, requires = "tls_cert_file")]
    authorized_artifact_server_spiffe_id: Vec<String>,
    /// The PEM file with the client's certificate, which is read again for each connection
    #[arg(long, value_name = "FILE", requires_all = ["tls_key_file", "tls_ca_file"])]
    tls_cert_file: Option<PathBuf>,
    /// The PEM file with that certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
    /// The PEM file with the authorities that sign the servers' certificates
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_ca_file: Option<PathBuf>,
}

impl TlsOptions {
    pub fn for_artifacts(&self) -> Option<MutualTls> {
        self.for_servers(&self.authorized_artifact_server_spiffe_id)
    }

    /// As in Flux, mutual TLS is on for a kind of traffic once one of its servers is named.
    pub fn for_servers(&self, servers: &[String]) -> Option<MutualTls> {
        let tls = MutualTls {
            certificate: self.tls_cert_file.clone()?,
            key: self.tls_key_file.clone()?,
            authorities: self.tls_ca_file.clone()?,
            servers: servers.to_vec(),
        };
        (!servers.is_empty()).then_some(tls)
    }
}

pub fn parse_spiffe_id(text: &str) -> Result<String, &'static str> {
    let parts = split(text).map(|_| text.to_owned());
    parts.ok_or("expected an ID such as spiffe://example.org/flux/source-controller")
}

/// Flux's URLs say `http` under mutual TLS too. The text is changed, since parsing it first would
/// drop a port 80 that it names.
pub fn with_https(url: &str) -> String {
    url.strip_prefix("http:").map_or_else(|| url.to_owned(), |rest| format!("https:{rest}"))
}

#[derive(Debug, Clone)]
pub struct MutualTls {
    certificate: PathBuf,
    key: PathBuf,
    authorities: PathBuf,
    servers: Vec<String>,
}

impl MutualTls {
    /// A client serves one request, so the files may be replaced at any time.
    pub fn client(&self, builder: reqwest::ClientBuilder) -> Result<reqwest::Client, String> {
        let chain = certificates("--tls-cert-file", &self.certificate)?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|error| match error {
            pem::Error::Io(error) => unusable("--tls-key-file", &self.key, error),
            // The decoder's own message can quote a part of the key.
            _ => unusable("--tls-key-file", &self.key, "it holds no private key in PEM"),
        })?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("--tls-ca-file", &self.authorities)?);
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let verifier = Verifier {
            roots,
            servers: self.servers.clone(),
            own_id: chain.first().and_then(spiffe_id).unwrap_or_default(),
            algorithms: provider.signature_verification_algorithms,
        };
        let config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_auth_cert(chain, key)
            .map_err(|_| {
                unusable("--tls-key-file", &self.key, "it does not fit the certificate")
            })?;
        let builder = builder.https_only(true).tls_backend_preconfigured(config);
        builder.build().map_err(|error| error.to_string())
    }
}

fn certificates(flag: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(|error| unusable(flag, path, error))? {
        none if none.is_empty() => Err(unusable(flag, path, "it holds no certificate in PEM")),
        found => Ok(found),
    }
}

fn unusable(flag: &str, path: &Path, why: impl Display) -> String {
    format!("cannot use {flag}={}: {why}", path.display())
}

/// Says what a server did, if TLS is why a request failed. The words name no time, so that the same
/// fault gives the same status.
pub fn describe_refusal(error: &reqwest::Error) -> Option<&'static str> {
    // An I/O error does not give the error that it wraps as its source.
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |&it| {
        let wrapped = it.downcast_ref::<std::io::Error>().and_then(|it| it.get_ref());
        wrapped.map_or_else(|| it.source(), |it| Some(it))
    });
    Some(match causes.find_map(|it| it.downcast_ref::<Error>())? {
        Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure) => {
            "has a SPIFFE ID that is not authorized; name it in --authorized-*-server-spiffe-id"
        }
        Error::InvalidCertificate(_) => {
            "has a certificate that has expired or is not trusted; check it, and --tls-ca-file"
        }
        Error::AlertReceived(_) => {
            "refused the TLS connection; have it authorize the SPIFFE ID in --tls-cert-file"
        }
        _ => "does not speak TLS; turn mutual TLS on at both ends, or at neither",
    })
}

/// A certificate with several URIs has no SPIFFE ID.
fn spiffe_id(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let names = &certificate.subject_alternative_name().ok()??.value.general_names;
    let mut uris = names.iter().filter_map(|name| match name {
        GeneralName::URI(uri) => Some(uri.to_string()),
        _ => None,
    });
    uris.next().filter(|_| uris.next().is_none())
}

/// Gives an ID's trust domain, and its path with the slash that starts it.
fn split(id: &str) -> Option<(&str, &str)> {
    let rest = id.strip_prefix(SCHEME)?;
    Some(rest.split_at(rest.find('/').unwrap_or(rest.len()))).filter(|it| !it.0.is_empty())
}

/// A pattern without a path takes a whole trust domain, and one that ends in a slash is a prefix.
fn authorizes(pattern: &str, id: &str, own_id: &str) -> bool {
    let (Some((domain, path)), Some(id)) = (split(pattern), split(id)) else { return false };
    let domain = if domain == OWN_DOMAIN { split(own_id).map(|it| it.0) } else { Some(domain) };
    let is_prefix = path.is_empty() || path.ends_with('/');
    domain == Some(id.0) && if is_prefix { id.1.starts_with(path) } else { id.1 == path }
}

#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    servers: Vec<String>,
    own_id: String,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, algorithms)?;
        let id = spiffe_id(leaf).unwrap_or_default();
        if self.servers.iter().any(|pattern| authorizes(pattern, &id, &self.own_id)) {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::ApplicationVerificationFailure.into())
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_an_id_a_prefix_or_a_trust_domain() {
        let takes = |pattern: &str| {
            let pattern = format!("{SCHEME}{pattern}");
            authorizes(&pattern, "spiffe://a.org/flux/sources", "spiffe://a.org/valfold")
        };
        for pattern in ["a.org/flux/sources", "a.org/flux/", "a.org", "self", "self/flux/"] {
            assert!(takes(pattern), "{pattern}");
        }
        for pattern in ["a.org/flux", "a.org/flux/source", "a.org/flu/", "a.or", "b.org", ""] {
            assert!(!takes(pattern), "{pattern}");
        }
        assert!(!authorizes("spiffe://self", "spiffe://self/a", "spiffe://a.org/valfold"));
        assert!(!authorizes("spiffe://self", "", ""));
    }
}
