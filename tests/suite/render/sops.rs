//! Decryption, judged by the real `sops`.

use valfold::render::sops::{Keys, decrypt, is_encrypted};
use valfold::values::{Limits, Node};

use crate::harness::{Cluster, Scratch, assert_contains, json, repo_path, run, tool};
use crate::render::values::{origin, read};

const PLAIN: &str = r#"# a comment
user: ann # another
password: hunter2
scalars: [yes, "on", 0755, "0755", 1.10, 1.0, 1e30, -3, true, false, null, "", "é🚀\n", 12:30:45]
times: [2024-01-15, 2024-01-15T10:30:00.50+02:00]
binary: [!!binary aGVsbG8=, !!binary YQ==]
list:
  # inside a list
  - a
  # sops:enc
  - {password: 1, "on": [[], {}]}
base: &base {a: 1}
derived: {<<: *base, b: 2}
shown_unencrypted: [yes, 2024-01-15, 1.0, 1.5, 1e30, 1_0, "1_0", true, null, ""]
"#;

/// An age key pair, made for one test.
pub struct KeyPair {
    pub identity: String,
    pub recipient: String,
}

impl KeyPair {
    pub fn new(flags: &[&str]) -> Self {
        Self::of(run(tool("age-keygen").args(flags), "").ok())
    }

    fn of(identity: String) -> Self {
        let recipient = run(tool("age-keygen").arg("-y"), &identity).ok().trim().into();
        Self { identity, recipient }
    }

    fn keys(&self) -> Keys {
        Keys::from_files([("identity.agekey", self.identity.as_bytes())]).unwrap()
    }

    pub fn encrypt(&self, name: &str, plain: &str, flags: &[&str]) -> String {
        sops(name, plain, "", &[&["-e", "--age", &self.recipient], flags].concat())
    }
}

fn sops(name: &str, content: &str, identity: &str, arguments: &[&str]) -> String {
    let folder = Scratch::with(&[(name, content)]);
    let mut sops = tool("sops");
    sops.env("SOPS_AGE_KEY", identity).current_dir(folder.join(""));
    run(sops.args(arguments).arg(name), "").ok()
}

fn open(sealed: &str, keys: &Keys) -> Result<Node, String> {
    decrypt(sealed.as_bytes(), origin("a.yaml"), keys, Limits::default()).map_err(|it| it.message)
}

#[track_caller]
fn assert_agrees(key: &KeyPair, name: &str, plain: &str, flags: &[&str]) -> Node {
    let sealed = key.encrypt(name, plain, flags);
    assert!(is_encrypted(&read(&sealed)));
    let opened = open(&sealed, &key.keys()).unwrap();
    let expected = read(&sops(name, &sealed, &key.identity, &["-d"]));
    assert_eq!(opened.to_json(), expected.to_json(), "{flags:?}");
    assert_eq!(
        open(&format!("\u{feff}{}", sealed.replace('\n', "\r\n")), &key.keys()),
        Ok(expected)
    );
    opened
}

#[test]
fn yaml_decrypts_as_sops_does_whatever_part_is_encrypted() {
    let key = KeyPair::new(&[]);
    for flags in [
        &[][..],
        &["--encrypted-regex", "^(password|scalars)$"],
        &["--unencrypted-regex", "^(user|list|scalars|times)$"],
        &["--encrypted-suffix", "word"],
        &["--encrypted-comment-regex", "sops:enc"],
        &["--unencrypted-comment-regex", "sops:enc"],
    ] {
        assert_agrees(&key, "a.yaml", PLAIN, flags);
    }
}

#[test]
fn only_what_was_encrypted_is_secret() {
    let flags = ["--mac-only-encrypted", "--encrypted-regex", "^password$"];
    let opened =
        assert_agrees(&KeyPair::new(&[]), "a.yaml", "user: ann\npassword: hunter2\n", &flags);
    assert_eq!(opened.masked(), read("{user: ann, password: '***'}"));
    assert_eq!(opened.get("password").unwrap().place(), "a.yaml:2");
}

#[test]
fn json_and_several_documents_decrypt_as_sops_does() {
    let key = KeyPair::new(&[]);
    let values =
        r#"[1, 1.5, 1e21, 9007199254740994, 12345678901234567890, "<é🚀/", true, null, {}]"#;
    assert_agrees(&key, "a.json", &format!(r#"{{"z": {values}, "a_unencrypted": {values}}}"#), &[]);
    let opened = assert_agrees(&key, "a.yaml", "m: {a: 1}\n---\nm: {b: 2}\n", &[]);
    assert_eq!(opened, read("m: {a: 1, b: 2}"));
}

#[test]
fn any_recipient_opens_a_file_and_no_one_else() {
    let [first, second, stranger] = [&[][..], &["-pq"], &[]].map(KeyPair::new);
    let both = format!("{},{}", first.recipient, second.recipient);
    let sealed = sops("a.yaml", "a: 1", "", &["-e", "--age", &both]);
    assert_eq!(open(&sealed, &first.keys()), Ok(read("a: 1")));
    assert_eq!(open(&sealed, &second.keys()), Ok(read("a: 1")));
    let error = open(&sealed, &stranger.keys()).unwrap_err();
    assert_contains(&error, &["a.yaml:2", &first.recipient, &stranger.recipient, "updatekeys"]);

    assert_eq!(first.keys().fingerprint(), first.keys().fingerprint());
    assert_ne!(first.keys().fingerprint(), stranger.keys().fingerprint());
}

#[test]
fn key_groups_need_their_threshold() {
    let pairs = [(); 3].map(|()| KeyPair::new(&[]));
    let groups = pairs.each_ref().map(|pair| format!("{{age: [{}]}}", pair.recipient)).join(",");
    let rules = format!("creation_rules: [{{shamir_threshold: 2, key_groups: [{groups}]}}]");
    let config = Scratch::with(&[("rules.yaml", &rules)]);
    let sealed = sops("a.yaml", "a: 1", "", &["--config", &config.join("rules.yaml"), "-e"]);
    let keys = |pairs: &[KeyPair]| {
        Keys::from_files(pairs.iter().map(|pair| ("k.agekey", pair.identity.as_bytes()))).unwrap()
    };
    assert_eq!(open(&sealed, &keys(&pairs)), Ok(read("a: 1")));
    assert_eq!(open(&sealed, &keys(&pairs[1..])), Ok(read("a: 1")));
    assert_contains(&open(&sealed, &keys(&pairs[2..])).unwrap_err(), &["2 key groups are needed"]);
}

#[test]
fn tampering_is_refused() {
    let key = KeyPair::new(&[]);
    let sealed = key.encrypt("a.yaml", "a: hunter2\nl: [1, 2]\nb_unencrypted: shown\n", &[]);
    let lines: Vec<&str> = sealed.lines().collect();
    let without = |line: usize| sealed.replace(&format!("{}\n", lines[line]), "");
    let swapped = [&lines[..2], &[lines[3], lines[2]], &lines[4..]].concat().join("\n");
    for (tampered, expected) in [
        (sealed.replace("shown", "other"), "MAC does not match"),
        (without(0), "MAC does not match"),
        (swapped, "MAC does not match"),
        (sealed.replacen("type:int", "type:comment", 1), "MAC does not match"),
        (sealed.replace("lastmodified: \"2", "lastmodified: \"1"), "MAC does not match"),
        (sealed.replace(" mac:", " other:"), "sops.mac is missing"),
        (sealed.replacen("a: ", "moved: ", 1), "a.yaml:1: moved was changed or moved"),
        (sealed.replacen("data:", "data:AAAA", 1), "a.yaml:1: a was changed or moved"),
        (format!("new: 1\n{sealed}"), "a.yaml:1: new was added in the clear"),
        (format!("{sealed}a: null\n"), "a duplicate key"),
        (sealed.replacen("a: ", "a: &a ", 1) + "copy: *a\n", "an alias"),
        (sealed.replace("YWdlLWVu", "AAAAAAAA"), "data key for this recipient is damaged"),
    ] {
        assert!(is_encrypted(&read(&tampered)));
        let error = open(&tampered, &key.keys()).unwrap_err();
        assert_contains(&error, &[expected]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn under_mac_only_encrypted_an_alias_may_join_only_clear_values() {
    let key = KeyPair::new(&[]);
    let flags = ["--mac-only-encrypted", "--encrypted-regex", "^password$"];
    let sealed = key.encrypt("a.yaml", "password: hunter2\n", &flags).replacen(": ", ": &p ", 1);
    let with = |more: &str| open(&format!("{sealed}{more}"), &key.keys());
    assert_eq!(
        with("a: &a {k: [1]}\nb: *a"),
        Ok(read("{password: hunter2, a: {k: [1]}, b: {k: [1]}}"))
    );
    for more in
        ["copy: *p", "*p : key", "a: &a x\ndb: {password: *a}", "    x: &m {password: x}\ndb: *m"]
    {
        assert_contains(&with(more).unwrap_err(), &["an alias"]);
    }
}

#[test]
fn key_types_that_valfold_lacks_are_named() {
    let key = KeyPair::new(&[]);
    let sealed = key.encrypt("a.yaml", "a: 1", &[]);
    for (field, kind) in [("pgp", "PGP"), ("kms", "AWS KMS"), ("hc_vault", "Vault")] {
        let error = open(&sealed.replace(" age:", &format!(" {field}:")), &key.keys()).unwrap_err();
        assert_contains(&error, &[kind, "which valfold cannot use"]);
    }
    for (name, content, expected) in [
        ("sops.asc", "hunter2", "sops.asc for PGP"),
        ("keys.txt", &key.identity, "ends in .agekey"),
        ("k.agekey", &key.recipient, "k.agekey:1: this is a public key"),
        ("k.agekey", "# note\nhunter2", "k.agekey:2: this is not an age key"),
        ("k.agekey", "AGE-PLUGIN-YUBIKEY-1", "no age plugins"),
    ] {
        let error = Keys::from_files([(name, content.as_bytes())]).unwrap_err();
        assert_contains(&error, &[expected]);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_charts_own_sops_settings_are_not_encryption() {
    assert!(!is_encrypted(&read("sops: {enabled: true, version: 3.9.0}")));
    assert!(!is_encrypted(&read("extraObjects: [{sops: {mac: x}}]")));
}

#[test]
fn the_example_is_published_only_to_stacks_with_the_key() {
    let file = |path: &str| std::fs::read_to_string(repo_path(path)).unwrap();
    let example = |name: &str| file(&format!("examples/encrypted-values/{name}"));
    let script = example("encrypt");
    let commands = &script[script.find("age-keygen").unwrap()..];
    let guide = file("docs/guide/encrypted-values.md");
    assert_contains(&guide, &[commands, &example("manifests/stack.yaml")]);

    let plain = example("secrets.yaml");
    let copy = Scratch::with(&[("secrets.yaml", &plain), ("platform/values.yaml", "")]);
    run(tool("sh").args(["-c", &script]).current_dir(copy.path()), "").ok();
    let key = KeyPair::of(file(&copy.join("identity.agekey")));
    let sealed = file(&copy.join("platform/secrets.sops.yaml"));

    let ns = Cluster::shared().namespace();
    let controller = ns.controller(&[]);
    let git = ns.git_from("examples/encrypted-values/platform");
    git.commit(&[("secrets.sops.yaml", &sealed)]);
    ns.secret("sops-age", &[("identity.agekey", &key.identity)]);
    let release = ns.helm_release("shop", "shop-values");
    ns.apply_folder("examples/encrypted-values/manifests");
    let stack = ns.object("ValueStack", "shop");
    let values =
        json!({"database": {"host": "db.apps.svc", "user": "shop", "password": "an-example"}});
    stack.until_values(values.clone());
    let token = stack.until_signalled(&release);

    copy.write("platform/values.yaml", example("platform/values.yaml").as_bytes());
    let objects = format!("{}\n---\n{}", stack.get(), ns.object("Secret", "sops-age").get());
    let objects = copy.write("objects.yaml", objects.as_bytes());
    let source = format!("--source=platform={}", copy.join("platform"));
    let rendered = crate::harness::valfold(&["render", &objects, &source, "--secrets=show"]);
    assert_eq!(rendered.ok(), stack.output_text());

    let stranger = KeyPair::new(&[]);
    ns.secret("other-key", &[("identity.agekey", &stranger.identity)]);
    let layers = "layers: [{sourceRef: {kind: GitRepository, name: platform}, valuesFiles: [secrets.sops.yaml]}]";
    let decryption = "decryption: {provider: sops, secretRef: {name: other-key}}";
    let other = ns.stack("other", &format!("{layers}\n{decryption}"));
    assert_contains(&other.until_failed("DecryptionFailed"), &[&key.recipient]);
    let keyless = ns.stack("keyless", layers);
    assert_contains(&keyless.until_failed("DecryptionFailed"), &["spec.decryption"]);
    assert!(!other.output().exists() && !keyless.output().exists());

    git.commit(&[("secrets.sops.yaml", &format!("added: 1\n{sealed}"))]);
    assert_contains(&stack.until_failed("DecryptionFailed"), &["secrets.sops.yaml:1"]);
    assert_eq!(stack.values(), values);

    git.commit(&[("secrets.sops.yaml", &key.encrypt("a.yaml", &plain, &[]))]);
    stack.until_ready();
    assert_eq!(stack.until_signalled(&release), token);
    assert!(!format!("{}{}", stack.get(), controller.logs()).contains("an-example"));
}
