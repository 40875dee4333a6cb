//! Artifacts and events by mutual TLS. The servers are stand-ins that know each other as Flux's do.

use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, SanType};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::notifications::Inbox;
use crate::harness::*;

const FROM_GIT: &str = "layers: [{sourceRef: {kind: GitRepository, name: repo}}]";

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// The certificate names no host.
    fn issue(&self, name: &str) -> (rcgen::Certificate, KeyPair) {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        let id = format!("spiffe://test.invalid/{name}");
        params.subject_alt_names = vec![SanType::URI(id.try_into().unwrap())];
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    fn write_client(&self, folder: &Scratch) {
        let (certificate, key) = self.issue("valfold");
        folder.write("tls.crt", certificate.pem().as_bytes());
        folder.write("tls.key", key.serialize_pem().as_bytes());
    }

    fn write_bundle(&self, folder: &Scratch) {
        folder.write("ca.crt", self.0.pem().as_bytes());
    }

    /// The server takes only this authority's clients.
    fn server(&self, name: &str) -> TlsAcceptor {
        let (provider, mut roots) = (Arc::new(default_provider()), RootCertStore::empty());
        roots.add(self.0.der().clone()).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let (certificate, key) = self.issue(name);
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let config = ServerConfig::builder_with_provider(provider);
        let config = config.with_protocol_versions(&[&rustls::version::TLS13]).unwrap();
        let config = config.with_client_cert_verifier(clients.build().unwrap());
        Arc::new(config.with_single_cert(vec![certificate.der().clone()], key).unwrap()).into()
    }
}

/// It takes TLS connections for a plain server.
struct Front {
    /// This is that server's URL with this address, and still says `http` as Flux's do.
    url: String,
    acceptor: Arc<Mutex<TlsAcceptor>>,
}

impl Front {
    fn new(url: &str, acceptor: TlsAcceptor) -> Self {
        let behind = url.split('/').nth(2).unwrap().to_owned();
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = url.replace(&behind, &listener.local_addr().unwrap().to_string());
        let acceptor = Arc::new(Mutex::new(acceptor));
        let current = acceptor.clone();
        let serve = async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (handshake, behind) = (current.lock().accept(stream), behind.clone());
                tokio::spawn(async move {
                    let mut secure = match handshake.into_fallible().await {
                        Ok(secure) => secure,
                        // Closing with bytes unread would reset the connection, and lose the alert.
                        Err((_, mut stream)) => {
                            return tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
                        }
                    };
                    let mut plain = TcpStream::connect(behind).await?;
                    tokio::io::copy_bidirectional(&mut secure, &mut plain).await.map(|it| it.0)
                });
            }
        };
        block_on(async { drop(tokio::spawn(serve)) });
        Self { url, acceptor }
    }

    fn commit(&self, git: &Source, values: &str) {
        git.stage("values.yaml", values.as_bytes());
        let mut artifact = git.store(git.pack());
        let address = self.url.split('/').nth(2).unwrap();
        artifact["url"] = format!("http://{address}/{}", text(&artifact["path"])).into();
        git.announce(artifact);
    }
}

fn flags(folder: &Scratch, more: &[String]) -> Vec<String> {
    let files = [("cert", "tls.crt"), ("key", "tls.key"), ("ca", "ca.crt")];
    let files = files.map(|(flag, file)| format!("--tls-{flag}-file={}", folder.join(file)));
    [&files[..], more].concat()
}

fn strs(all: &[String]) -> Vec<&str> {
    all.iter().map(String::as_str).collect()
}

#[test]
fn artifacts_come_only_from_the_named_server_and_follow_rotated_files() {
    let (ns, folder) = (Cluster::shared().namespace(), Scratch::with(&[]));
    let [first, second] = ["first", "second"].map(Authority::new);
    let git = ns.git("repo", &[]);
    let front = Front::new(text(&git.artifact()["url"]), first.server("flux/sources"));
    front.commit(&git, "replicas: 1");
    let server = "--authorized-artifact-server-spiffe-id=spiffe://self/flux/sources";
    let flags = flags(&folder, &[server.into()]);
    let _controller = ns.controller(&strs(&flags));
    let stack = ns.stack("web", FROM_GIT);
    let until_fails = |part: &str| {
        stack.until(part, |it| text(&condition(it, "Ready")["message"]).contains(part));
        stack.until_failed("ArtifactFailed");
    };
    until_fails("cannot use --tls-cert-file");

    first.write_client(&folder);
    first.write_bundle(&folder);
    stack.until_values(json!({"replicas": 1}));
    let render = [&["render", "--artifact-hosts=127.0.0.1"][..], &strs(&flags)].concat();
    assert_eq!(ns.valfold(&render).ok(), "replicas: 1\n");

    *front.acceptor.lock() = first.server("flux/other");
    front.commit(&git, "replicas: 2");
    until_fails("has a SPIFFE ID that is not authorized");
    *front.acceptor.lock() = second.server("flux/sources");
    until_fails("is not trusted");
    second.write_bundle(&folder);
    until_fails("refused the TLS connection");
    folder.write("tls.key", KeyPair::generate().unwrap().serialize_pem().as_bytes());
    until_fails("does not fit the certificate");
    assert_eq!(stack.values(), json!({"replicas": 1}));

    second.write_client(&folder);
    stack.until_values(json!({"replicas": 2}));
}

#[test]
fn events_wait_for_the_named_server_while_artifacts_stay_plain() {
    let (ns, folder, inbox) = (Cluster::shared().namespace(), Scratch::with(&[]), Inbox::open(202));
    let authority = Authority::new("first");
    authority.write_client(&folder);
    authority.write_bundle(&folder);
    let front = Front::new(&inbox.url, authority.server("other"));
    let server = "--authorized-event-server-spiffe-id=spiffe://test.invalid/flux/";
    let flags = flags(&folder, &[server.into(), format!("--events-addr={}", front.url)]);
    let controller = ns.controller(&strs(&flags));
    let git = ns.git("repo", &[("values.yaml", "replicas: 1")]);
    ns.stack("web", FROM_GIT).until_values(json!({"replicas": 1}));
    until("the refusal", || controller.logs().contains("SPIFFE ID that is not authorized"));

    *front.acceptor.lock() = authority.server("flux/notifications");
    inbox.until("ValueStack", 202, &git.revision());
}

#[test]
fn a_server_cannot_be_named_without_the_files_or_by_another_kind_of_name() {
    for kind in ["artifact", "event"] {
        let flag = format!("--authorized-{kind}-server-spiffe-id");
        let error = |id| valfold(&["controller", &flag, id]).error();
        assert_contains(&error("spiffe://test.invalid"), &["--tls-cert-file"]);
        assert_contains(&error("source-controller"), &["expected an ID such as spiffe://"]);
    }
}
