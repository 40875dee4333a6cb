//! A tunnel makes one connection to a Service, by a port-forward to one of its Pods.

use std::net::Ipv4Addr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use reqwest::Url;
use serde::Deserialize;
use serde_json::Value as Json;
use tokio::net::TcpListener;

use crate::api::{LabelSelector, names};
use crate::cluster::{Api, ApiError, Detail, Resource};

const DEADLINE: Duration = Duration::from_secs(30);

/// The result has the same path on the loopback interface, and is good for one connection. It is
/// `None` if the host is no Service.
pub async fn open(api: &Api, url: &Url) -> Result<Option<Url>, String> {
    let labels: Vec<&str> = url.host_str().unwrap_or_default().split('.').collect();
    let [service, namespace, "svc", ..] = labels[..] else { return Ok(None) };
    let port = url.port_or_known_default().unwrap_or_default();
    let (pod, port) = backend(api, namespace, service, port).await?;

    let pods = kube::Api::<Pod>::namespaced(api.client().clone(), namespace);
    let mut forwarder = tokio::time::timeout(DEADLINE, pods.portforward(&pod, &[port]))
        .await
        .map_err(|_| format!("the Pod {pod} did not answer in 30s"))?
        .map_err(|error| ApiError::from(error).message)?;
    let mut remote = forwarder.take_stream(port).ok_or("the port was not opened")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(words)?;
    let address = listener.local_addr().map_err(words)?;
    let url = Url::parse(&format!("{}://{address}{}", url.scheme(), url.path())).map_err(words)?;
    tokio::spawn(async move {
        if let Ok((mut local, _)) = listener.accept().await {
            drop(listener);
            // The download reports a connection that breaks.
            _ = tokio::io::copy_bidirectional(&mut local, &mut remote).await;
        }
        forwarder.abort();
    });
    Ok(Some(url))
}

fn words(error: impl ToString) -> String {
    error.to_string()
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

/// The backend is a ready Pod and its port. Of Flux's replicas only the leader is ready.
async fn backend(
    api: &Api,
    namespace: &str,
    name: &str,
    port: u16,
) -> Result<(String, u16), String> {
    let path = Resource::known("Service").path(namespace, name);
    let service: Option<Json> = api.get(&path, Detail::Whole).await.map_err(words)?;
    let spec = &service.ok_or(format!("there is no Service {namespace}/{name}"))?["spec"];
    let mapping = items(&spec["ports"]).find(|mapping| mapping["port"] == port);
    let target = &mapping.ok_or(format!("the Service {name} has no port {port}"))?["targetPort"];
    let match_labels = Deserialize::deserialize(&spec["selector"])
        .map_err(|_| format!("the Service {name} selects no Pods"))?;
    let selector = LabelSelector { match_labels, ..LabelSelector::default() }.to_string();

    let path = Resource::known("Pod").collection_path(namespace);
    let pods: Vec<Json> = api.list(&path, &selector, Detail::Whole).await.map_err(words)?;
    let serving = pods.iter().find_map(|pod| {
        let mut conditions = items(&pod["status"]["conditions"]);
        let is_ready = conditions.any(|it| it["type"] == names::READY && it["status"] == "True");
        if !is_ready || !pod["metadata"]["deletionTimestamp"].is_null() {
            return None;
        }
        let mut ports = items(&pod["spec"]["containers"]).flat_map(|it| items(&it["ports"]));
        let named = ports.find(|port| port["name"] == *target).map(|port| &port["containerPort"]);
        let number = u16::deserialize(named.unwrap_or(target)).ok()?;
        Some((pod["metadata"]["name"].as_str()?.to_owned(), number))
    });
    serving.ok_or(format!("the Service {namespace}/{name} has no ready Pod"))
}
