//! The user's kubeconfig is found and read as kubectl would.

use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use k8s_openapi::jiff::Timestamp;
use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};

/// kubectl renews a token that has less than this left.
const EXPIRY_MARGIN_SECONDS: f64 = 10.0;

pub async fn load(file: Option<&Path>, context: Option<&str>) -> Result<Config, String> {
    let config = read(file, context).await.map_err(|error| error.to_string())?;
    if !has_expired_token(&config) {
        return Ok(config);
    }
    refresh_token(file, context)?;
    read(file, context).await.map_err(|error| error.to_string())
}

async fn read(file: Option<&Path>, context: Option<&str>) -> Result<Config, KubeconfigError> {
    let options = KubeConfigOptions { context: context.map(Into::into), ..Default::default() };
    match file.map_or_else(read_default, Kubeconfig::read_from) {
        Ok(found) => Config::from_custom_kubeconfig(found, &options).await,
        Err(error) if file.is_some() || context.is_some() => Err(error),
        Err(error) => Config::incluster().map_err(|_| error),
    }
}

/// kubectl skips the files in KUBECONFIG that do not exist, and kube does not.
fn read_default() -> Result<Kubeconfig, KubeconfigError> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let present = std::env::split_paths(&list).filter(|path| path.exists());
    let merged = present.map(Kubeconfig::read_from).reduce(|first, next| first?.merge(next?));
    merged.unwrap_or_else(Kubeconfig::read)
}

fn has_expired_token(config: &Config) -> bool {
    let provider = config.auth_info.auth_provider.as_ref().filter(|it| it.name == "oidc");
    let is_valid = |token: &String| {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let expiry = serde_json::from_slice::<serde_json::Value>(&claims).ok()?["exp"].as_f64()?;
        Some(expiry > Timestamp::now().as_second() as f64 + EXPIRY_MARGIN_SECONDS)
    };
    provider.is_some_and(|it| it.config.get("id-token").and_then(is_valid) != Some(true))
}

/// Many providers take a refresh token only once. kubectl saves the next one in the kubeconfig,
/// while kube would lose it and so log the user out.
fn refresh_token(file: Option<&Path>, context: Option<&str>) -> Result<(), String> {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["get", "--raw=/version", "--request-timeout=30s"]).stdin(Stdio::null());
    kubectl.args(file.iter().flat_map(|file| ["--kubeconfig".as_ref(), file.as_os_str()]));
    kubectl.args(context.map(|name| format!("--context={name}")));
    let why = match kubectl.output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(format!("the OIDC token has expired, and kubectl cannot refresh it ({why})"))
}
