//! Only some URLs may be fetched. A tenant can write a source's status, so its URL is untrusted.

use reqwest::Url;

use super::tls;
use crate::api::{Failure, ObjectId, Reason};
use crate::files::pattern::matches_name;

#[derive(Debug, Clone, Default)]
pub struct Hosts {
    /// Each entry is a host or `host:port`, in which `*` stands for one label of the name.
    pub allowed: Vec<String>,
    /// This `host:port` replaces source-controller's, as with a port-forward.
    pub source_controller: Option<String>,
    pub source_watcher: Option<String>,
    /// Artifacts are fetched by mutual TLS, whatever their URLs say.
    uses_tls: bool,
}

impl Hosts {
    /// With no `allowed` hosts, the Services of `namespace` are trusted. Flux's `*_LOCALHOST`
    /// variables apply.
    pub fn new(mut allowed: Vec<String>, namespace: &str, uses_tls: bool) -> Self {
        if allowed.is_empty() {
            allowed =
                vec![format!("*.{namespace}.svc"), format!("*.{namespace}.svc.cluster.local")];
        }
        let variable = |name| std::env::var(name).ok().filter(|host| !host.is_empty());
        Self {
            allowed,
            source_controller: variable("SOURCE_CONTROLLER_LOCALHOST"),
            source_watcher: variable("SOURCE_WATCHER_LOCALHOST"),
            uses_tls,
        }
    }

    /// The result is the URL to fetch, which differs from `url` if its host has a stand-in, or
    /// is a Service in a cluster domain that no entry names.
    pub fn check(&self, source: &ObjectId, url: &str) -> Result<Url, Failure> {
        let denied = |why: String| {
            Failure::new(Reason::AccessDenied, format!("the artifact of {source} {why}"))
        };
        let mut url =
            Url::parse(&if self.uses_tls { tls::with_https(url) } else { url.to_owned() })
                .ok()
                .filter(|url| {
                    matches!(url.scheme(), "http" | "https") && !url.authority().contains('@')
                })
                .ok_or_else(|| denied("has no plain HTTP URL; check its controller".to_owned()))?;
        let host = url.host_str().unwrap_or_default().trim_end_matches('.').to_owned();
        let port = url.port_or_known_default().unwrap_or_default();
        if !self.trusts(&host, port) {
            // What follows `.svc` may be the cluster's domain or a stranger's. A Pod finds the
            // Service without it.
            let short = short_service_name(&host).filter(|short| self.trusts(short, port));
            short.and_then(|short| url.set_host(Some(&short)).ok()).ok_or_else(|| {
                denied(format!("is on {host}; to trust that host, add it to --artifact-hosts"))
            })?;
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
        match self.stand_in(&host) {
            None => Ok(url),
            Some(local) => Url::parse(&format!("{}://{local}{}", url.scheme(), url.path()))
                .map_err(|error| denied(format!("cannot be fetched from {local:?}: {error}"))),
        }
    }

    fn trusts(&self, host: &str, port: u16) -> bool {
        let with_port = format!("{host}:{port}");
        self.allowed.iter().any(|allowed| {
            let allowed = allowed.trim_end_matches('.');
            same_labels(allowed, host) || same_labels(allowed, &with_port)
        })
    }

    /// Downloads from `host` go to its stand-in, if it has one.
    pub fn stand_in(&self, host: &str) -> Option<&String> {
        let is_watcher = host.starts_with("source-watcher");
        if is_watcher { &self.source_watcher } else { &self.source_controller }.as_ref()
    }
}

/// Gives `<service>.<namespace>.svc` without the cluster domain that follows it.
fn short_service_name(host: &str) -> Option<String> {
    let [service, namespace, "svc", _] = Vec::from_iter(host.splitn(4, '.'))[..] else {
        return None;
    };
    Some(format!("{service}.{namespace}.svc"))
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
        let hosts =
            Hosts { source_controller: None, ..Hosts::new(Vec::new(), "flux-system", false) };
        let source = ObjectId::new("GitRepository", "apps", "web");
        let service = "source-controller.flux-system.svc.cluster.local.";
        let check = |host: &str, path: &str| hosts.check(&source, &format!("http://{host}{path}"));

        let own = "/gitrepository/apps/web/a.tar.gz";
        assert_eq!(check(service, own).unwrap().host_str(), Some(service));
        for host in ["a.apps.svc.cluster.local", "a.b.flux-system.svc.example.com", "127.0.0.1"] {
            assert_eq!(check(host, own).unwrap_err().reason, Reason::AccessDenied, "{host}");
        }
        for path in ["web2/a", "web/../db/a", "web/%2e%2e/db/a", "web/..%2fdb/a"] {
            assert!(check(service, &format!("/gitrepository/apps/{path}")).is_err(), "{path}");
        }
        for domain in ["corp.internal.", "example.com", "svc.example.com"] {
            let url = check(&format!("a.flux-system.svc.{domain}:9090"), own).unwrap();
            assert_eq!(url.authority(), "a.flux-system.svc:9090");
        }
    }

    #[test]
    fn mutual_tls_changes_the_scheme_and_keeps_a_port_that_is_named() {
        let hosts = Hosts { source_controller: None, ..Hosts::new(vec!["a".into()], "", true) };
        for (host, port) in [("a", 443), ("a:80", 80)] {
            let url = format!("http://{host}/bucket/apps/web/a.tar.gz");
            let url = hosts.check(&ObjectId::new("Bucket", "apps", "web"), &url).unwrap();
            assert_eq!((url.scheme(), url.port_or_known_default()), ("https", Some(port)));
        }
    }
}
