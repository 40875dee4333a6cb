//! The command line reaches a cluster in the ways that kubectl does.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::routing::{get, post};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;

use super::*;

fn with_stack() -> (Namespace, Value) {
    let ns = Cluster::shared().namespace();
    ns.stack("web", "layers: [{values: {a: 1}}]");
    let config = yaml(&std::fs::read_to_string(ns.cluster.kubeconfig()).unwrap());
    (ns, config)
}

fn render(ns: &Namespace, variables: &[(&str, &str)]) -> Output {
    let mut command = isolated(&valfold_binary());
    run(command.envs(variables.iter().copied()).args(["render", "-n", &ns.name]), "")
}

#[test]
fn a_list_of_files_is_merged_without_those_that_are_missing() {
    let (ns, mut config) = with_stack();
    let users = json!({"users": config["users"].take()}).to_string();
    config["users"] = json!([]);
    let folder = Scratch::with(&[("a", &config.to_string()), ("b", &users), ("broken", "[")]);
    let with = |names: &[&str]| {
        let list = Vec::from_iter(names.iter().map(|name| folder.join(name))).join(":");
        render(&ns, &[("KUBECONFIG", &list)])
    };
    assert_eq!(with(&["absent", "a", "absent", "b"]).ok(), "a: 1\n");
    assert_contains(&with(&["a", "broken", "b"]).error(), &["cannot find a cluster"]);
    assert_contains(&with(&["absent"]).error(), &[&folder.join("absent")]);
}

/// Speaks SOCKS5 for one connection to an IPv4 address, which must be `server`.
fn socks5(mut client: TcpStream, server: &str) -> io::Result<u64> {
    let (mut greeting, mut request) = ([0; 3], [0; 10]);
    client.read_exact(&mut greeting)?;
    client.write_all(&[5, 0])?;
    client.read_exact(&mut request)?;
    let [5, 1, 0, 1, a, b, c, d, high, low] = request else { panic!("{request:?}") };
    assert_eq!(format!("{a}.{b}.{c}.{d}:{}", u16::from_be_bytes([high, low])), server);
    let mut upstream = TcpStream::connect(server)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    let (mut from, mut to) = (upstream.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || io::copy(&mut from, &mut to));
    io::copy(&mut client, &mut upstream)
}

#[test]
fn a_socks5_proxy_carries_the_calls() {
    let (ns, mut config) = with_stack();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("socks5://{}", listener.local_addr().unwrap());
    config["clusters"][0]["cluster"]["proxy-url"] = proxy.into();
    let carried = Arc::new(AtomicUsize::new(0));
    let (count, server) = (carried.clone(), ns.cluster.server().replace("https://", ""));
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            count.fetch_add(1, Ordering::SeqCst);
            let server = server.clone();
            std::thread::spawn(move || socks5(client, &server));
        }
    });
    let folder = Scratch::with(&[("config", &config.to_string())]);
    assert_eq!(render(&ns, &[("KUBECONFIG", &folder.join("config"))]).ok(), "a: 1\n");
    assert!(carried.load(Ordering::SeqCst) > 0);
}

#[test]
fn an_expired_oidc_token_is_refreshed_and_the_next_refresh_token_is_kept() {
    let (ns, mut config) = with_stack();
    // The API server takes a ServiceAccount's token, which is a JWT as an ID token is.
    let id_token = ns.cluster.token("flux-system", "valfold");
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let discovery = async |headers: http::HeaderMap| {
        let host = headers["host"].to_str().unwrap();
        json!({"token_endpoint": format!("http://{host}/token")}).to_string()
    };
    let token = async move |body: String| {
        seen.lock().push(body);
        let answer = json!({"access_token": "a", "id_token": id_token, "refresh_token": "second"});
        ([("content-type", "application/json")], answer.to_string())
    };
    let routes = axum::Router::new().route("/.well-known/openid-configuration", get(discovery));
    let provider = Server::start(routes.route("/token", post(token)));
    let expired = format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
    config["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": provider.url, "client-id": "cli", "id-token": expired, "refresh-token": "first",
    }}});
    let folder = Scratch::with(&[("config", &config.to_string())]);
    let path = folder.join("config");
    let without_kubectl = || render(&ns, &[("KUBECONFIG", &path), ("PATH", &folder.join("none"))]);
    assert_contains(&without_kubectl().error(), &["OIDC token has expired", "kubectl"]);

    assert_eq!(render(&ns, &[("KUBECONFIG", &path)]).ok(), "a: 1\n");
    assert_contains(&std::fs::read_to_string(&path).unwrap(), &["refresh-token: second"]);
    assert_eq!(without_kubectl().ok(), "a: 1\n");
    assert_eq!(*requests.lock(), ["grant_type=refresh_token&refresh_token=first"]);
}

#[test]
fn a_call_that_is_throttled_is_made_again() {
    let (ns, config) = with_stack();
    let (proxy, mut calls) = (Proxy::start(ns.api()), 0);
    proxy.treat(move |_| {
        calls += 1;
        if calls % 2 == 1 { Treatment::Throttle } else { Treatment::Pass }
    });
    let token = text(&config["users"][0]["user"]["token"]);
    let path = ns.cluster.kubeconfig_for(proxy.url(), token);
    assert_eq!(render(&ns, &[("KUBECONFIG", &path)]).ok(), "a: 1\n");
    valfold(&["suspend", "web", "-n", &ns.name, "--kubeconfig", &path]).ok();
    assert_eq!(ns.object("ValueStack", "web").get()["spec"]["suspend"], true);
}
