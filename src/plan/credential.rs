//! Whether a credential's Secret may be given a new value.
//!
//! The Secret records the request that it answers in the same write as its value, and the object
//! records it afterwards. A request is new only if neither has, so that no crash, restore or
//! re-creation is taken for one. The Secret also keeps the requests that it answered before, since a
//! restore can bring one of them back.

use serde_json::{Value, json};

use crate::api::credential::Status;
use crate::api::{Failure, Meta, Reason, names};

/// A Secret remembers this many earlier requests, which take 17 bytes each.
const MOST_ANSWERS: usize = 1000;

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Generate,
    Keep,
    /// Keep the value, and record this object and its request on the Secret.
    Adopt,
}

pub struct Credential<'a> {
    pub kind: &'a str,
    pub meta: &'a Meta,
    pub status: &'a Status,
}

impl Credential<'_> {
    fn request(&self) -> Option<&str> {
        self.meta.annotation(names::ROTATE).filter(|request| !request.is_empty())
    }

    /// It is `None` until the object has had a Secret.
    pub fn handled(&self) -> Option<&str> {
        self.meta.annotation(names::GENERATED_FOR).or(self.status.last_handled_rotate.as_deref())
    }

    pub fn step(&self, secret: Option<&Meta>) -> Result<Step, Failure> {
        let unhandled = self.request().filter(|request| Some(*request) != self.handled());
        let Some(secret) = secret else {
            let is_wanted = self.handled().is_none() || unhandled.is_some();
            return is_wanted.then_some(Step::Generate).ok_or_else(|| self.lost("is gone"));
        };
        if !is_made_by(self.kind, secret) {
            let message = format!(
                "Secret/{} exists and was not made for this object; pick another name, or keep its \
                 value and hand it over with the annotation {}: {}",
                secret.name,
                names::GENERATED_BY,
                generated_by(self.kind, secret)
            );
            return Err(Failure::new(Reason::OutputConflict, message));
        }
        let answered = secret.annotation(names::GENERATED_FOR);
        Ok(if secret.annotation(names::GENERATOR_UID) != Some(&self.meta.uid) {
            Step::Adopt
        } else if self.request().is_none() || self.request() == answered {
            Step::Keep
        } else if unhandled
            .is_some_and(|request| !earlier_answers(secret).any(|it| it == hash(request)))
        {
            Step::Generate
        } else {
            Step::Adopt
        })
    }

    /// What counts as handled once the step is taken. Removing the annotation forgets nothing.
    pub fn answer<'a>(&'a self, secret: Option<&'a Meta>) -> &'a str {
        let recorded = secret.and_then(|secret| secret.annotation(names::GENERATED_FOR));
        self.request().or(recorded).unwrap_or_default()
    }

    pub fn secret_annotations(&self, secret: Option<&Meta>, answer: &str) -> Value {
        let mut annotations = json!({
            names::GENERATED_BY: generated_by(self.kind, self.meta),
            names::GENERATOR_UID: self.meta.uid,
            names::GENERATED_FOR: answer,
        });
        if let Some(secret) = secret
            && let Some(last) = secret.annotation(names::GENERATED_FOR)
            && ![answer, ""].contains(&last)
        {
            let last = hash(last);
            let earlier = earlier_answers(secret).filter(|it| *it != last);
            let all: Vec<_> = [&*last].into_iter().chain(earlier).take(MOST_ANSWERS).collect();
            annotations[names::ANSWERED] = all.join(" ").into();
        }
        annotations
    }

    /// `problem` completes "the Secret …".
    pub fn lost(&self, problem: &str) -> Failure {
        let message =
            format!("Secret/{} {problem}; restore it, or {}", self.meta.name, self.how_to_rotate());
        Failure::new(Reason::SecretLost, message)
    }

    pub fn how_to_rotate(&self) -> String {
        format!("make a new value by giving the annotation {} a new value", names::ROTATE)
    }
}

pub fn is_made_by(kind: &str, secret: &Meta) -> bool {
    secret.annotation(names::GENERATED_BY) == Some(&generated_by(kind, secret))
}

fn earlier_answers(secret: &Meta) -> impl Iterator<Item = &str> {
    secret.annotation(names::ANSWERED).unwrap_or_default().split_whitespace()
}

fn hash(request: &str) -> String {
    blake3::hash(request.as_bytes()).to_hex()[..16].to_owned()
}

/// The mark has the name in it, so that a copy of the Secret is not taken for one.
fn generated_by(kind: &str, named: &Meta) -> String {
    format!("{kind}/{}", named.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meta(annotations: &[(&str, Option<&str>)]) -> Meta {
        let set =
            annotations.iter().filter_map(|(key, value)| Some(((*key).into(), (*value)?.into())));
        Meta { name: "db".into(), uid: "new".into(), annotations: set.collect(), ..Meta::default() }
    }

    #[test]
    fn only_a_request_that_neither_side_has_recorded_replaces_a_value() {
        let status = Status::default();
        for (request, handled, uid, answered, expected) in [
            (Some("2"), Some("1"), "new", "1", Step::Generate),
            (Some("1"), None, "new", "", Step::Generate),
            (None, Some("1"), "new", "1", Step::Keep),
            (Some(""), Some("1"), "new", "1", Step::Keep),
            // A crash between the two writes.
            (Some("2"), Some("1"), "new", "2", Step::Keep),
            // A re-created object, and a Secret restored from before a rotation.
            (Some("1"), None, "old", "2", Step::Adopt),
            (Some("2"), Some("2"), "new", "1", Step::Adopt),
        ] {
            let object = meta(&[(names::ROTATE, request), (names::GENERATED_FOR, handled)]);
            let secret = meta(&[
                (names::GENERATED_BY, Some("Kind/db")),
                (names::GENERATOR_UID, Some(uid)),
                (names::GENERATED_FOR, Some(answered)),
            ]);
            let credential = Credential { kind: "Kind", meta: &object, status: &status };
            assert_eq!(credential.step(Some(&secret)), Ok(expected), "{object:?} {secret:?}");
        }
    }
}
