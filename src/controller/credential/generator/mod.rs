//! What each kind makes of its spec. No I/O but the system's randomness.

mod certificate;
mod key_pair;
mod openssh;
mod password;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use crate::api::credential::Spec;
use crate::api::{Failure, Reason};

/// A Secret's data has no `Debug`, so that it cannot be logged.
#[derive(Default)]
pub struct Data(pub BTreeMap<String, String>);

impl Data {
    fn of<const N: usize>(entries: [(&str, String); N]) -> Self {
        Self(entries.map(|(key, text)| (key.to_owned(), text)).into())
    }

    /// An absent key gives empty text.
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }
}

/// What a generator needs apart from its spec.
pub struct Setting {
    /// This is the name of the object whose value is made.
    pub name: String,
    pub now: Timestamp,
    /// The Secret of [`Generator::issuer`].
    pub issuer: Option<Data>,
}

/// What can be said in public of a stored value.
#[derive(Clone, Default)]
pub struct Facts {
    /// The fields of the spec that do not describe it.
    pub outdated: Vec<&'static str>,
    pub not_after: Option<Timestamp>,
    pub renewal_time: Option<Timestamp>,
}

impl Facts {
    /// Each field of the spec comes with whether it describes the value.
    fn judging(fields: &[(&'static str, bool)]) -> Self {
        let outdated = fields.iter().filter(|(_, fits)| !fits).map(|(field, _)| *field);
        Self { outdated: outdated.collect(), ..Self::default() }
    }
}

pub trait Generator: Send + Sync {
    /// The name of the certificate that must be there first.
    fn issuer(&self) -> Option<&str> {
        None
    }

    /// Makes a wholly new value, which may take seconds.
    fn generate(&self, setting: &Setting) -> Result<Data, Failure>;

    /// What must replace a stored value although nobody asked for a rotation.
    fn renew(&self, _stored: &Data, _setting: &Setting) -> Result<Option<Data>, Failure> {
        Ok(None)
    }

    /// Returns `None` if the value is damaged.
    fn inspect(&self, stored: &Data) -> Option<Facts>;
}

pub fn of(spec: Spec) -> Arc<dyn Generator> {
    match spec {
        Spec::Password(spec) => Arc::new(spec),
        Spec::KeyPair(spec) => Arc::new(spec),
        Spec::Certificate(spec) => Arc::new(spec),
    }
}

/// A library's failure, which only another try can mend.
pub fn fault(error: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::ApiFailed, format!("cannot generate the value: {error}"))
}

fn random<const N: usize>() -> Result<[u8; N], Failure> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(fault)
}
