//! The API server's own record of who asked for what.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::process::Scratch;
use super::text::text;

/// How much the API server records. The harness's own requests are always left out.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Audit {
    /// Every request, on arrival too, so that a write is in the log before its effect can be seen.
    #[default]
    Full,
    /// One short line for each finished write, so that measurements carry little of the cost.
    FinishedWrites,
}

const WRITE_VERBS: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

impl Audit {
    pub(super) fn api_server_arguments(self, folder: &Scratch) -> Vec<String> {
        let others = json!({"level": "None", "userGroups": ["system:masters"]});
        let rules = match self {
            Self::Full => json!([
                others,
                {"level": "Request", "resources": [{"group": "helm.toolkit.fluxcd.io"}, {"group": "valfold.dev"}]},
                {"level": "Metadata"},
            ]),
            Self::FinishedWrites => {
                json!([others, {"level": "Metadata", "verbs": WRITE_VERBS, "omitStages": ["RequestReceived"]}])
            }
        };
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
        vec![
            format!(
                "--audit-policy-file={}",
                folder.write("audit-policy.json", policy.to_string().as_bytes())
            ),
            format!("--audit-log-path={}", folder.write("audit.log", b"")),
            "--audit-log-maxsize=100000".into(),
        ]
    }
}

/// One request to the API server.
#[derive(Clone, Debug)]
pub struct Request {
    pub verb: String,
    /// The plural, with any subresource: `secrets`, `valuestacks/status`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub user: String,
    pub impersonated: String,
    pub user_agent: String,
    /// Which of the account's tokens was used.
    pub credential: String,
    /// `None` while it is being served.
    pub code: Option<u64>,
    /// When it was answered, in RFC 3339 with microseconds.
    pub time: String,
    /// What was sent, for HelmReleases and valfold's kinds.
    pub body: Value,
}

impl Request {
    fn of(event: &Value) -> Self {
        let field = |pointer: &str| event.pointer(pointer).map(text).unwrap_or_default().to_owned();
        let resource =
            format!("{}/{}", field("/objectRef/resource"), field("/objectRef/subresource"));
        Self {
            verb: field("/verb"),
            resource: resource.trim_end_matches('/').into(),
            namespace: field("/objectRef/namespace"),
            name: field("/objectRef/name"),
            uri: field("/requestURI"),
            user: field("/user/username"),
            impersonated: field("/impersonatedUser/username"),
            user_agent: field("/userAgent"),
            credential: field("/user/extra/authentication.kubernetes.io~1credential-id/0"),
            code: event["responseStatus"]["code"].as_u64(),
            time: field("/stageTimestamp"),
            body: event["requestObject"].clone(),
        }
    }

    /// Whether it tried to change an object. Events, which are sent late and best-effort, Leases and dry runs do not count.
    pub fn is_write(&self) -> bool {
        WRITE_VERBS.contains(&self.verb.as_str())
            && !["events", "leases"].contains(&self.resource.as_str())
            && !self.uri.contains("dryRun=All")
    }
}

/// `patch secrets web-values`, followed by the status code if the request was refused.
impl std::fmt::Display for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", self.verb, self.resource, self.name)?;
        self.code.filter(|code| *code >= 300).map_or(Ok(()), |code| write!(f, " ({code})"))
    }
}

/// Follows the log file.
pub struct AuditLog {
    reader: BufReader<File>,
    line: Vec<u8>,
    positions: HashMap<String, usize>,
    requests: Vec<Request>,
}

impl AuditLog {
    pub fn open(folder: &Scratch) -> Self {
        let reader = BufReader::new(File::open(folder.join("audit.log")).unwrap());
        Self { reader, line: Vec::new(), positions: HashMap::new(), requests: Vec::new() }
    }

    /// Every request so far, in the order of their first lines.
    pub fn read(&mut self) -> &[Request] {
        // A line that is still being written stays in `line` for the next call.
        while self.reader.read_until(b'\n', &mut self.line).unwrap() > 0
            && self.line.ends_with(b"\n")
        {
            let event: Value = serde_json::from_slice(&std::mem::take(&mut self.line)).unwrap();
            let position = *self
                .positions
                .entry(text(&event["auditID"]).into())
                .or_insert(self.requests.len());
            match self.requests.get_mut(position) {
                Some(earlier_stage) => *earlier_stage = Request::of(&event),
                None => self.requests.push(Request::of(&event)),
            }
        }
        &self.requests
    }
}
