//! The kind `GeneratedCertificate`.

use std::net::IpAddr;
use std::time;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::api::Duration;
use crate::api::syntax::{NAME_PATTERN, check_name, require};

const LEAF_DURATION: time::Duration = time::Duration::from_hours(2160);
const CA_DURATION: time::Duration = time::Duration::from_hours(87_600);
const SHORTEST_DURATION: time::Duration = time::Duration::from_hours(1);
/// Each renewal is an upgrade of somebody's release.
const LEAST_REST: time::Duration = time::Duration::from_mins(30);
const MOST_NAMES: usize = 256;
const LONGEST_NAME: usize = 253;

const TOO_SHORT: &str = "set duration to at least 1h";
const TOO_RESTLESS: &str = "set renewBefore to more than 0s and at least 30m less than duration";

/// Makes a certificate and keeps it valid, under the keys `tls.crt`, `tls.key` and `ca.crt` of a
/// Secret of the same name.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.duration) || duration(self.duration) >= duration('1h')", "message": TOO_SHORT},
    {
        "rule": "!has(self.renewBefore) || (duration(self.renewBefore) > duration('0s') && duration(self.renewBefore) + duration('30m') <= duration(has(self.duration) ? self.duration : self.isCA ? '87600h' : '2160h'))",
        "message": TOO_RESTLESS,
    },
]))]
pub struct CertificateSpec {
    /// The subject's name. Default: the object's.
    #[schemars(length(min = 1, max = Self::LONGEST_COMMON_NAME))]
    pub common_name: Option<String>,
    /// The host names that it is valid for. A name may start with `*.`.
    #[schemars(length(max = MOST_NAMES), inner(length(max = LONGEST_NAME)))]
    #[schemars(inner(regex(pattern = NAME_PATTERN.replacen('^', r"^(\*\.)?", 1))))]
    pub dns_names: Vec<String>,
    /// The IP addresses that it is valid for.
    // Kubernetes 1.30 lacks CEL's `isIP`. Its formats allow leading zeros, which `IpAddr` does not.
    #[schemars(with = "Vec<String>", length(max = MOST_NAMES), extend("items" = {
        "type": "string",
        "maxLength": 45,
        "anyOf": [{"format": "ipv4"}, {"format": "ipv6"}],
        "not": {"pattern": r"(^|[.:])0[0-9]+\.|\.0[0-9]+$"},
    }))]
    pub ip_addresses: Vec<IpAddr>,
    /// Whether it may sign other certificates.
    #[serde(rename = "isCA")]
    pub is_ca: bool,
    /// The GeneratedCertificate of this namespace that signs it. Default: it signs itself.
    pub issuer_ref: Option<IssuerRef>,
    /// How long it is valid. Default: 2160h, or 87600h for a CA.
    duration: Option<Duration>,
    /// How long before its expiry it is renewed. Default: a third of its lifetime.
    pub renew_before: Option<Duration>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IssuerRef {
    /// The name of a GeneratedCertificate with isCA.
    #[schemars(length(max = LONGEST_NAME), regex(pattern = NAME_PATTERN))]
    pub name: String,
}

impl CertificateSpec {
    pub const KIND: &str = "GeneratedCertificate";
    pub const CHAIN: &str = "tls.crt";
    pub const KEY: &str = "tls.key";
    pub const ROOT: &str = "ca.crt";
    pub const LONGEST_COMMON_NAME: usize = 64;

    pub fn duration(&self) -> time::Duration {
        self.duration.map_or(if self.is_ca { CA_DURATION } else { LEAF_DURATION }, |set| set.0)
    }

    pub(super) fn validated(self) -> Result<Self, String> {
        let fits = |name: &String| (1..=Self::LONGEST_COMMON_NAME).contains(&name.chars().count());
        require(self.common_name.as_ref().is_none_or(fits), || {
            format!("commonName has 1 to {} characters", Self::LONGEST_COMMON_NAME)
        })?;
        require(self.dns_names.len().max(self.ip_addresses.len()) <= MOST_NAMES, || {
            format!("dnsNames and ipAddresses each have at most {MOST_NAMES} items")
        })?;
        for name in &self.dns_names {
            let is_valid = check_name(name.strip_prefix("*.").unwrap_or(name), None).is_ok();
            require(is_valid && name.len() <= LONGEST_NAME, || {
                format!("dnsNames: {name:?} is not a host name in lower case")
            })?;
        }
        if let Some(issuer) = &self.issuer_ref {
            check_name(&issuer.name, None).map_err(|why| format!("issuerRef.name: {why}"))?;
        }
        require(self.duration() >= SHORTEST_DURATION, || TOO_SHORT)?;
        let rests = |early: Duration| !early.0.is_zero() && early.0 + LEAST_REST <= self.duration();
        require(self.renew_before.is_none_or(rests), || TOO_RESTLESS).map(|()| self)
    }
}
