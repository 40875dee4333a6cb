//! The real etcd and kube-apiserver, on loopback.

use parking_lot::Mutex;

use super::api::Api;
use super::command::tool;
use super::process::{Process, Scratch, free_port};
use super::wait::until;

pub struct ControlPlane {
    pub server: String,
    pub certificate: String,
    pub admin_token: String,
    pub admin: Api,
    program: &'static str,
    arguments: Vec<String>,
    log: String,
    api_server: Mutex<Option<Process>>,
    etcd: Process,
}

impl ControlPlane {
    /// Starts both with their data in `folder`, and waits until they serve.
    pub fn start(folder: &Scratch, program: &'static str, extra_arguments: &[String]) -> Self {
        let (etcd, etcd_url) = start_etcd(folder);
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let signing = rcgen::KeyPair::generate().unwrap();
        let certificate = serving.cert.pem();
        let mut random = [0; 16];
        aws_lc_rs::rand::fill(&mut random).unwrap();
        let admin_token = hex::encode(random);
        let port = free_port();

        let file = |name: &str, content: &str| folder.write(name, content.as_bytes());
        let mut arguments = vec![
            format!("--etcd-servers={etcd_url}"),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", file("tls.crt", &certificate)),
            format!(
                "--tls-private-key-file={}",
                file("tls.key", &serving.signing_key.serialize_pem())
            ),
            format!(
                "--service-account-signing-key-file={}",
                file("accounts.key", &signing.serialize_pem())
            ),
            format!(
                "--service-account-key-file={}",
                file("accounts.pub", &signing.public_key_pem())
            ),
            format!(
                "--token-auth-file={}",
                file("tokens.csv", &format!("{admin_token},admin,admin,system:masters"))
            ),
        ];
        arguments.extend(FIXED_ARGUMENTS.map(String::from));
        arguments.extend_from_slice(extra_arguments);

        let server = format!("https://127.0.0.1:{port}");
        let admin = Api::new(&server, &certificate, &admin_token);
        let log = folder.join("kube-apiserver.log");
        let plane = Self {
            server,
            certificate,
            admin_token,
            admin,
            program,
            arguments,
            log,
            api_server: Mutex::new(None),
            etcd,
        };
        plane.start_api_server();
        plane
    }

    pub fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    pub fn start_api_server(&self) {
        // Collecting less often trades memory for the CPU that small machines lack.
        let process = Process::spawn(
            tool(self.program).args(&self.arguments).env("GOGC", "300"),
            self.log.as_ref(),
        );
        until("kube-apiserver to be ready", || {
            self.etcd.assert_running();
            process.assert_running();
            self.admin.get("/readyz").is_ok()
        });
        *self.api_server.lock() = Some(process);
    }
}

const FIXED_ARGUMENTS: [&str; 9] = [
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--service-cluster-ip-range=10.0.0.0/24",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--authorization-mode=RBAC",
    // No controller manager makes each namespace's default account, without which Pods are refused.
    "--disable-admission-plugins=ServiceAccount",
    // A webhook's Service has no endpoints here, so nothing is dialled. Its cluster IP would be.
    "--enable-aggregator-routing=true",
    "--profiling=false",
];

fn start_etcd(folder: &Scratch) -> (Process, String) {
    let [client, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let mut etcd = tool("etcd");
    etcd.args([
        format!("--data-dir={}", folder.join("etcd")),
        format!("--listen-client-urls={client}"),
        format!("--advertise-client-urls={client}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
        format!("--quota-backend-bytes={}", 8_u64 << 30),
        "--unsafe-no-fsync".into(),
    ]);
    (Process::spawn(&mut etcd, folder.join("etcd.log").as_ref()), client)
}
