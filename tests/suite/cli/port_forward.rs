//! Artifacts by port-forward. The API server is real; the kubelet behind it is a stand-in.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tungstenite::Message;
use tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};

use super::*;

const POD_PORT: u16 = 9090;

/// Gives the artifact the URL of a Service, and returns where it really is.
pub fn move_behind(git: &Source, service: &str) -> String {
    let mut artifact = git.artifact();
    let url = text(&artifact["url"]).to_owned();
    let address = url.split('/').nth(2).unwrap();
    artifact["url"] = url.replace(address, &format!("{service}.svc.corp.invalid.")).into();
    git.announce(artifact);
    address.to_owned()
}

struct Handshake<'a>(&'a mut String);

impl Callback for Handshake<'_> {
    fn on_request(
        self,
        request: &Request,
        mut response: Response,
    ) -> Result<Response, ErrorResponse> {
        *self.0 = request.uri().to_string();
        response
            .headers_mut()
            .insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().unwrap());
        Ok(response)
    }
}

/// Carries one HTTP request to `server`, and returns the URL that the API server asked for.
fn kubelet(listener: TcpListener, server: &str) -> String {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
    let tls = StreamOwned::new(
        ServerConnection::new(Arc::new(config)).unwrap(),
        listener.accept().unwrap().0,
    );
    let mut asked = String::new();
    let mut socket = tungstenite::accept_hdr(tls, Handshake(&mut asked)).ok().unwrap();

    // A message starts with its channel: 0 for data and 1 for errors. The first names the port.
    let frame = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [0, 1] {
        socket.send(frame(channel, &POD_PORT.to_le_bytes())).unwrap();
    }
    let mut request = Vec::new();
    while !request.ends_with(b"\r\n\r\n") {
        request.extend(socket.read().unwrap().into_data().iter().skip(1));
    }
    let mut pod = TcpStream::connect(server).unwrap();
    pod.write_all(&request).unwrap();
    pod.shutdown(Shutdown::Write).unwrap();
    let mut answer = Vec::new();
    pod.read_to_end(&mut answer).unwrap();
    answer.chunks(100).for_each(|chunk| socket.send(frame(0, chunk)).unwrap());
    while socket.read().is_ok() {}
    asked
}

#[test]
fn an_artifact_is_fetched_through_the_ready_pod_of_its_service() {
    let ns = Cluster::shared().namespace();
    let git = ns.git("repo", &[("values.yaml", "replicas: 1")]);
    let server = move_behind(&git, &format!("source-controller.{}", ns.name));
    ns.stack("web", &format!("layers: [{{{REPO}}}]"));
    let render = || ns.valfold(&["render", "--flux-namespace", &ns.name]);
    assert_contains(&render().error(), &["port-forward", "no Service", "--source repo=DIR"]);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = json!({"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}});
    let node = ns.apply("{apiVersion: v1, kind: Node, metadata: {name: $NAMESPACE}}");
    node.patch_status(json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": endpoint}));
    ns.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}");
    ns.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: source-controller},
          spec: {selector: {app: sources}, ports: [{port: 80, targetPort: http}]}}",
    );
    let [_, leader] = ["follower", "leader"].map(|name| {
        let container = json!({"name": "a", "image": "none", "ports": [{"name": "http", "containerPort": POD_PORT}]});
        let metadata = json!({"name": name, "labels": {"app": "sources"}});
        let spec = json!({"nodeName": ns.name, "containers": [container]});
        ns.apply_json(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
    });
    assert_contains(&render().error(), &["no ready Pod"]);

    leader.patch_status(json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    let kubelet = std::thread::spawn(move || kubelet(listener, &server));
    assert_eq!(render().ok(), "replicas: 1\n");
    assert_eq!(kubelet.join().unwrap(), format!("/portForward/{}/leader?port={POD_PORT}", ns.name));
}
