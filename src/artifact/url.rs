//! Only some URLs may be fetched. A tenant can write a source's status, so its URL is untrusted.

use reqwest::Url;

use crate::api::{Failure, ObjectId, Reason};
use crate::files::pattern::matches_name;

#[derive(Debug, Clone, Default)]
pub struct Hosts {
    /// Each entry is a host or `host:port`, in which `*` stands for one label of the name.
    pub allowed: Vec<String>,
    /// This `host:port` replaces source-controller's, as with a port-forward.
    pub source_controller: Option<String>,
    pub source_watcher: Option<String>,
}

impl Hosts {
    /// With no `allowed` hosts, the Services of `namespace` are trusted. Flux's `*_LOCALHOST`
    /// variables apply.
    pub fn new(mut allowed: Vec<String>, namespace: &str) -> Self {
        if allowed.is_empty() {
            allowed =
                vec![format!("*.{namespace}.svc"), format!("*.{namespace}.svc.cluster.local")];
        }
        let variable = |name| std::env::var(name).ok().filter(|host| !host.is_empty());
        Self {
            allowed,
            source_controller: variable("SOURCE_CONTROLLER_LOCALHOST"),
            source_watcher: variable("SOURCE_WATCHER_LOCALHOST"),
        }
    }

    /// The result is the URL to fetch, which differs from `url` if its host has a stand-in.
    pub fn check(&self, source: &ObjectId, url: &str) -> Result<Url, Failure> {
        let denied = |why: String| {
            Failure::new(Reason::AccessDenied, format!("the artifact of {source} {why}"))
        };
        let url = Url::parse(url)
            .ok()
            .filter(|url| {
                matches!(url.scheme(), "http" | "https") && !url.authority().contains('@')
            })
            .ok_or_else(|| denied("has no plain HTTP URL; check its controller".to_owned()))?;
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        if !self.allowed.iter().any(|allowed| {
            let allowed = allowed.trim_end_matches('.');
            same_labels(allowed, host) || same_labels(allowed, &with_port)
        }) {
            return Err(denied(format!(
                "is on {host}; to trust that host, add it to --artifact-hosts"
            )));
        }
        let home = format!("/{}/{}/{}/", source.kind.to_lowercase(), source.namespace, source.name);
        let escapes = |rest: &str| {
            let decoded = percent_encoding::percent_decode_str(rest).decode_utf8_lossy();
            decoded.split(['/', '\\']).any(|part| part == "..")
        };
        if url.path().strip_prefix(&home).is_none_or(escapes) {
            return Err(denied(format!(
                "is not under {home}; a source may serve only its own files"
            )));
        }
        match self.stand_in(host) {
            None => Ok(url),
            Some(local) => Url::parse(&format!("{}://{local}{}", url.scheme(), url.path()))
                .map_err(|error| denied(format!("cannot be fetched from {local:?}: {error}"))),
        }
    }

    /// Downloads from `host` go to its stand-in, if it has one.
    pub fn stand_in(&self, host: &str) -> Option<&String> {
        let is_watcher = host.starts_with("source-watcher");
        if is_watcher { &self.source_watcher } else { &self.source_controller }.as_ref()
    }
}

fn same_labels(pattern: &str, host: &str) -> bool {
    pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(|(part, label)| matches_name(part, label))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_only_a_sources_own_folder_on_a_service_of_the_namespace_passes() {
        let hosts = Hosts { source_controller: None, ..Hosts::new(Vec::new(), "flux-system") };
        let source = ObjectId::new("GitRepository", "apps", "web");
        let service = "source-controller.flux-system.svc.cluster.local.";
        let check = |host: &str, path: &str| hosts.check(&source, &format!("http://{host}{path}"));

        let own = "/gitrepository/apps/web/a.tar.gz";
        assert_eq!(check(service, own).unwrap().host_str(), Some(service));
        for host in ["a.apps.svc.cluster.local", "a.flux-system.svc.example.com", "127.0.0.1"] {
            assert_eq!(check(host, own).unwrap_err().reason, Reason::AccessDenied, "{host}");
        }
        for path in ["web2/a", "web/../db/a", "web/%2e%2e/db/a", "web/..%2fdb/a"] {
            assert!(check(service, &format!("/gitrepository/apps/{path}")).is_err(), "{path}");
        }
    }
}
