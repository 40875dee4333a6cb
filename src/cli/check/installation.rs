//! These checks look at the parts that an installation consists of.

use http::Method;
use serde_json::Value as Json;

use super::{Finding, State};
use crate::api::{Failure, names};
use crate::cli::shared::health::{self, Leader, Leases};
use crate::cluster::{Detail, Raw, Resource};
use crate::workspace::live::LiveCluster;
use crate::workspace::local::Manifest;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Flux's installers put its version on each of its objects.
const FLUX_CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/helmreleases.helm.toolkit.fluxcd.io";

/// The kinds of generated credentials are optional, and so are not listed.
const KINDS: [&str; 4] =
    [names::VALUE_STACK, names::VALUE_STACK_SET, names::VALUE_LAYER, names::ROLLOUT_POLICY];
const FLUX_KINDS: [&str; 3] = [names::HELM_RELEASE, names::KUSTOMIZATION, "GitRepository"];

pub fn versions(live: &LiveCluster) -> Result<Finding, Failure> {
    let server = live.api.call::<Json>(Method::GET, "/version", "application/json", None);
    let server = live.block_on(server).map_err(|error| error.failure("reach the cluster"))?;
    let crd = live.block_on(live.api.get::<Raw>(FLUX_CRD, Detail::Metadata)).ok().flatten();
    let flux = crd.as_ref().and_then(|it| it.metadata.labels.get("app.kubernetes.io/version"));
    let flux = flux.map(|version| format!(", Flux {version}")).unwrap_or_default();
    let kubernetes = server["gitVersion"].as_str().unwrap_or_default();
    Ok(State::Passed.of("versions", format!("valfold {VERSION}, Kubernetes {kubernetes}{flux}")))
}

pub fn kinds(live: &LiveCluster) -> Finding {
    let absent = |kinds: &[&'static str]| {
        let asked = kinds.iter().map(async |&kind| {
            let found = live.api.discover(&Resource::known(kind).api_version, kind).await;
            found.map(|found| found.is_none().then_some(kind))
        });
        let absent = live.block_on(futures::future::try_join_all(asked));
        absent.map(|kinds| Vec::from_iter(kinds.into_iter().flatten()).join(", "))
    };
    let (state, message) = match (absent(&KINDS), absent(&FLUX_KINDS)) {
        (Err(error), _) | (_, Err(error)) => {
            (State::Unknown, error.failure("list the cluster's kinds").message)
        }
        (Ok(own), _) if !own.is_empty() => {
            (State::Failed, format!("the cluster lacks {own}; apply the CRDs of valfold {VERSION}"))
        }
        (_, Ok(flux)) if !flux.is_empty() => {
            let advice = "install or upgrade Flux, unless another tool reads the outputs";
            (State::Warning, format!("the cluster lacks Flux's {flux}; {advice}"))
        }
        _ => (State::Passed, "valfold's and Flux's CRDs are installed".to_owned()),
    };
    state.of("crds", message)
}

pub fn controller(live: &LiveCluster, namespaces: &[&str], stacks: &[Manifest]) -> Vec<Finding> {
    let finding = |state: State, message: String| state.of("controller", message);
    let leases = Leases::read(live, namespaces);
    let describe = |Leader { pod, lease, version }| match version.as_deref() {
        Some(VERSION) => finding(State::Passed, format!("{pod} holds {lease}")),
        other => {
            let other = other.unwrap_or("an earlier version");
            let advice = "use the same version here, since the two may render differently";
            finding(State::Warning, format!("{pod} holds {lease} and runs {other}; {advice}"))
        }
    };
    let mut findings = Vec::from_iter(leases.leaders().map(describe));
    let health = leases.health(&Vec::from_iter(stacks));
    match (health.answers, health.message) {
        (Some(false), Some(message)) => findings.push(finding(State::Failed, message)),
        _ if !findings.is_empty() => {}
        _ if let Some(refusal) = leases.refusal => findings.push(finding(State::Unknown, refusal)),
        _ => findings.push(finding(
            State::Failed,
            format!(
                "none holds a Lease in {}; look at the Deployment valfold, which needs \
                 --enable-leader-election, or pass --flux-namespace",
                namespaces.first().unwrap_or(&"")
            ),
        )),
    }
    findings
}

pub fn webhook(live: &LiveCluster) -> Finding {
    let health = health::webhook(live);
    let message =
        health.message.as_deref().unwrap_or("the API server reached it at the last probe");
    let state = match health.answers {
        Some(true) => State::Passed,
        Some(false) => State::Failed,
        None if message == health::NO_WEBHOOK => State::Warning,
        None => State::Unknown,
    };
    state.of("webhook", message)
}
