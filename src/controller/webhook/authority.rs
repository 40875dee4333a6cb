//! The certificate authority that replicas share through a Secret.
//!
//! It does not expire. Each replica signs short-lived certificates for itself, so a renewal
//! changes nothing that the API server has to learn.

use std::error::Error;
use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::Secret;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer};

/// A certificate is valid this long before and after its making, for clocks that are far off.
const VALIDITY: Duration = Duration::from_hours(24);
const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";

pub struct Authority {
    /// The certificate is in PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn new_secret(name: &str) -> Result<Secret, rcgen::Error> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        // Two authorities are in the bundle during a replacement, and a verifier picks by name.
        let id = hex::encode(&blake3::hash(key.public_key_raw()).as_bytes()[..8]);
        params.distinguished_name.push(DnType::CommonName, format!("valfold {id}"));
        let data = [(CERTIFICATE, params.self_signed(&key)?.pem()), (KEY, key.serialize_pem())];
        Ok(Secret {
            metadata: kube::api::ObjectMeta { name: Some(name.into()), ..Default::default() },
            type_: Some("kubernetes.io/tls".into()),
            string_data: Some(data.map(|(key, text)| (key.into(), text)).into()),
            immutable: Some(true),
            ..Secret::default()
        })
    }

    pub fn read(secret: &Secret) -> Option<Self> {
        let text = |key| str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok();
        let (certificate, key) = (text(CERTIFICATE)?, KeyPair::from_pem(text(KEY)?).ok()?);
        let issuer = Issuer::from_ca_cert_pem(certificate, key).ok()?;
        Some(Self { certificate: certificate.into(), issuer })
    }

    /// Makes a key and a certificate for these names and addresses.
    pub fn issue(&self, hosts: Vec<String>) -> Result<ServerConfig, Box<dyn Error + Send + Sync>> {
        let (key, now) = (KeyPair::generate()?, SystemTime::now());
        let mut params = CertificateParams::new(hosts)?;
        (params.not_before, params.not_after) = ((now - VALIDITY).into(), (now + VALIDITY).into());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        Ok(builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?)
    }
}
