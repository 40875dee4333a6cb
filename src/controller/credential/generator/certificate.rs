//! Certificates. Only a rotation changes the key, so what a renewed CA has signed still verifies.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SanType, SerialNumber,
};
use x509_parser::extensions::GeneralName;
use x509_parser::pem::Pem;
use x509_parser::time::ASN1Time;

use super::key_pair::new_key;
use super::{Data, Facts, Generator, Setting, fault, random};
use crate::api::credential::{Algorithm, CertificateSpec as Spec};
use crate::api::{Failure, Reason};

/// Validity starts this many seconds early, for clients whose clocks are behind.
const BACKDATING: i64 = 300;
const END: &str = "-----END CERTIFICATE-----";

impl Generator for Spec {
    fn issuer(&self) -> Option<&str> {
        self.issuer_ref.as_ref().map(|issuer| issuer.name.as_str())
    }

    fn generate(&self, setting: &Setting) -> Result<Data, Failure> {
        let key = new_key(Algorithm::Ecdsa, 256)?;
        issue(self, self.is_ca, &key.serialize_pem(), Authority::of(self, setting)?, setting)
    }

    fn renew(&self, stored: &Data, setting: &Setting) -> Result<Option<Data>, Failure> {
        let (chain, root) = (stored.get(Spec::CHAIN), stored.get(Spec::ROOT));
        let Some(held) = Parsed::first(chain) else { return Ok(None) };
        let authority = Authority::of(self, setting)?;
        // The chain and the root hold the issuer's certificate, so they show any change of it.
        let has_its_issuer = match &authority {
            Some(authority) => {
                authority.refuse_cycle(&held)?;
                let above = chain.split_once(END).map_or("", |(_, above)| above.trim());
                (root, above) == (authority.root, authority.intermediates.trim())
            }
            None => chain == root,
        };
        let is_due = setting.now.as_second() >= held.renewal_time(self);
        if has_its_issuer && held.names == Names::of(self, setting) && !is_due {
            return Ok(None);
        }
        // A CA that became a leaf on its own would void all that it has signed.
        issue(self, held.is_ca, stored.get(Spec::KEY), authority, setting).map(Some)
    }

    fn inspect(&self, stored: &Data) -> Option<Facts> {
        let held = Parsed::with_key(stored)?.0;
        Some(Facts {
            not_after: Timestamp::from_second(held.not_after).ok(),
            renewal_time: Timestamp::from_second(held.renewal_time(self)).ok(),
            ..Facts::judging(&[
                ("isCA", held.is_ca == self.is_ca),
                ("duration", held.lifetime() == seconds(self.duration())),
            ])
        })
    }
}

fn seconds(duration: std::time::Duration) -> i64 {
    duration.as_secs().cast_signed()
}

fn issue(
    spec: &Spec,
    is_ca: bool,
    key_pem: &str,
    authority: Option<Authority>,
    setting: &Setting,
) -> Result<Data, Failure> {
    let key = KeyPair::from_pem(key_pem).map_err(fault)?;
    let Names { common, hosts, addresses } = Names::of(spec, setting);
    let at = |offset: i64| {
        let time = ASN1Time::from_timestamp(setting.now.as_second() + offset);
        time.map(|time| time.to_datetime()).map_err(fault)
    };
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (at(-BACKDATING)?, at(seconds(spec.duration()))?);
    params.serial_number = Some(SerialNumber::from_slice(&random::<16>()?));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common);
    for host in hosts {
        params.subject_alt_names.push(SanType::DnsName(host.try_into().map_err(fault)?));
    }
    params.subject_alt_names.extend(addresses.into_iter().map(SanType::IpAddress));
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    if is_ca {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
    } else {
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    }

    let (chain, root) = match authority {
        Some(authority) => {
            let own = params.signed_by(&key, &authority.signer).map_err(fault)?.pem();
            (own + authority.intermediates, authority.root.to_owned())
        }
        None => {
            let own = params.self_signed(&key).map_err(fault)?.pem();
            (own.clone(), own)
        }
    };
    Ok(Data::of([(Spec::CHAIN, chain), (Spec::KEY, key_pem.to_owned()), (Spec::ROOT, root)]))
}

/// A certificate's names are sets, so that reordering a list issues nothing.
#[derive(Default, PartialEq)]
struct Names {
    common: String,
    hosts: BTreeSet<String>,
    addresses: BTreeSet<IpAddr>,
}

impl Names {
    fn of(spec: &Spec, setting: &Setting) -> Self {
        let common = spec.common_name.as_ref().unwrap_or(&setting.name);
        Self {
            common: common.chars().take(Spec::LONGEST_COMMON_NAME).collect(),
            hosts: spec.dns_names.iter().cloned().collect(),
            addresses: spec.ip_addresses.iter().copied().collect(),
        }
    }
}

struct Parsed {
    names: Names,
    is_ca: bool,
    not_before: i64,
    not_after: i64,
    public_key: Vec<u8>,
}

impl Parsed {
    /// Gives a chain's certificates, up to the first that cannot be read.
    fn all(chain: &str) -> impl Iterator<Item = Self> {
        Pem::iter_from_buffer(chain.as_bytes()).map_while(|pem| Self::of(&pem.ok()?))
    }

    fn first(chain: &str) -> Option<Self> {
        Self::all(chain).next()
    }

    /// A Secret's certificate and key, if they belong together.
    fn with_key(data: &Data) -> Option<(Self, KeyPair)> {
        let both =
            (Self::first(data.get(Spec::CHAIN))?, KeyPair::from_pem(data.get(Spec::KEY)).ok()?);
        (both.0.public_key == both.1.public_key_raw()).then_some(both)
    }

    fn of(pem: &Pem) -> Option<Self> {
        let certificate = pem.parse_x509().ok()?;
        let common = certificate.subject().iter_common_name().find_map(|name| name.as_str().ok());
        let mut names = Names { common: common.unwrap_or_default().to_owned(), ..Names::default() };
        let others = certificate.subject_alternative_name().ok()?;
        for name in others.iter().flat_map(|extension| &extension.value.general_names) {
            match *name {
                GeneralName::DNSName(host) => _ = names.hosts.insert(host.to_owned()),
                GeneralName::IPAddress(bytes) => {
                    names.addresses.extend(<[u8; 4]>::try_from(bytes).map(IpAddr::from));
                    names.addresses.extend(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
                }
                _ => {}
            }
        }
        Some(Self {
            names,
            is_ca: certificate.is_ca(),
            not_before: certificate.validity().not_before.timestamp(),
            not_after: certificate.validity().not_after.timestamp(),
            public_key: certificate.public_key().subject_public_key.data.to_vec(),
        })
    }

    fn lifetime(&self) -> i64 {
        self.not_after - self.not_before - BACKDATING
    }

    fn renewal_time(&self, spec: &Spec) -> i64 {
        let third = self.lifetime().max(0) / 3;
        self.not_after - spec.renew_before.map_or(third, |early| seconds(early.0))
    }
}

/// An issuer that can sign now.
struct Authority<'a> {
    name: &'a str,
    signer: Issuer<'static, KeyPair>,
    /// What follows a certificate of this issuer in its chain.
    intermediates: &'a str,
    root: &'a str,
}

impl<'a> Authority<'a> {
    fn of(spec: &'a Spec, setting: &'a Setting) -> Result<Option<Self>, Failure> {
        let Some(name) = spec.issuer() else { return Ok(None) };
        if name == setting.name {
            let message = "issuerRef names this certificate; remove it to make it sign itself";
            return Err(Failure::new(Reason::DependencyCycle, message));
        }
        let waiting = |problem: &str| {
            let message = format!("the issuer {}/{name} {problem}", Spec::KIND);
            Failure::new(Reason::SourceNotReady, message)
        };
        let data = setting.issuer.as_ref();
        let data =
            data.ok_or_else(|| waiting("has no Secret yet; create it, or look at its status"))?;
        let damaged = || waiting("has a damaged Secret; look at its status");
        let (own, key) = Parsed::with_key(data).ok_or_else(damaged)?;
        let (chain, root) = (data.get(Spec::CHAIN), data.get(Spec::ROOT));
        Parsed::first(root).ok_or_else(damaged)?;
        if !own.is_ca {
            return Err(waiting("is not a CA; set its isCA, and rotate it"));
        }
        if own.not_after <= setting.now.as_second() {
            return Err(waiting("has expired; look at its status"));
        }
        let signer = Issuer::from_ca_cert_pem(chain, key).map_err(|_| damaged())?;
        Ok(Some(Self { name, signer, intermediates: if chain == root { "" } else { chain }, root }))
    }

    /// Two that sign each other would each be issued again for ever.
    fn refuse_cycle(&self, subject: &Parsed) -> Result<(), Failure> {
        let mut above = Parsed::all(self.intermediates).chain(Parsed::all(self.root));
        if !above.any(|signer| signer.public_key == subject.public_key) {
            return Ok(());
        }
        let message = format!(
            "the issuer {} descends from this certificate; remove one issuerRef",
            self.name
        );
        Err(Failure::new(Reason::DependencyCycle, message))
    }
}
