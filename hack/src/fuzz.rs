//! The targets of `hack/fuzz`. None may panic or hang, and most check a property besides.

#![no_main]

use std::sync::{Arc, LazyLock};

use age::secrecy::ExposeSecret;
use valfold::files::{ByPath, Pattern, Patterns};
use valfold::render::template::{Delimiters, Evaluator};
use valfold::render::{Engine, Limits, sops};
use valfold::values::{self, Node, Path, PathPattern};

const TREE: values::Limits = values::Limits { depth: 50, nodes: 10_000 };
static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("VALFOLD_FUZZ").unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| match TARGET.as_str() {
    "paths" => paths(text),
    "globs" => globs(text),
    "templates" => templates(text),
    "sops" => sops_metadata(text),
    "yaml" => round_trip(text),
    other => panic!("there is no target {other}"),
});

fn parse(text: &str, secret: bool) -> Result<Node, values::Error> {
    values::parse(text.as_bytes(), Arc::default(), secret, TREE)
}

fn paths(text: &str) {
    _ = text.parse::<PathPattern>();
    // Control characters are printed as escapes, for the terminal's sake.
    if let Ok(path) = text.parse::<Path>()
        && !text.contains(char::is_control)
    {
        assert_eq!(path.to_string().parse().as_ref(), Ok(&path));
    }
}

/// The first line is the pattern, and the others are paths. The indexes must lose no match.
fn globs(text: &str) {
    let mut lines = text.lines();
    let Some(Ok(pattern)) = lines.next().map(Pattern::new) else { return };
    let paths = lines.filter_map(valfold::files::pattern::normalise);
    let filler = (0..70).map(|number| format!("{}{number}", pattern.prefix()));
    let all: ByPath<()> = paths.chain(filler).map(|path| (path, ())).collect();
    let filed = Patterns::new(std::slice::from_ref(&pattern));
    let is_match = |path: &&str| path.starts_with(pattern.prefix()) && pattern.matches(path);
    assert!(all.matching(&pattern).map(|(path, _)| path).eq(all.paths().filter(is_match)));
    assert!(all.paths().filter(is_match).all(|path| filed.matching(path).next().is_some()));
}

/// No message may show the secret.
fn templates(text: &str) {
    const SECRET: &str = "s3cr3t-4711";
    let engine = Engine::new(Limits { template_fuel: 2000, ..Limits::default() }, 0);
    let mut x = parse("{text: a, list: [1, {b: c}]}", false).unwrap();
    values::merge(&mut x, &parse(&format!("secret: {SECRET}"), true).unwrap(), &[]).unwrap();
    for delimiters in [Delimiters::Braces, Delimiters::Angles] {
        let mut evaluator = Evaluator::new(&engine, delimiters, [("x".into(), x.clone())].into());
        let shown = match evaluator.documents(text.as_bytes(), &Arc::default(), false) {
            Ok(documents) => format!("{documents:?}"),
            Err(failure) => failure.message,
        };
        assert!(text.contains(SECRET) || !shown.contains(SECRET), "{shown}");
    }
}

/// The text goes into the metadata of a file whose data key opens. It cannot forge the MAC.
fn sops_metadata(text: &str) {
    static SEALED: LazyLock<(sops::Keys, String)> = LazyLock::new(|| {
        let identity = age::pq::Identity::generate();
        let key = age::encrypt_and_armor(&identity.to_public(), &[7; 32]).unwrap();
        let secret = identity.to_string();
        let keys = sops::Keys::from_files([("a.agekey", secret.expose_secret().as_bytes())]);
        (keys.unwrap(), format!("[{{recipient: {}, enc: {key:?}}}]", identity.to_public()))
    });
    let (keys, age) = &*SEALED;
    let file = format!("sops:\n  age: &a {age}\n  lastmodified: x\n  mac: x\n{text}");
    assert!(sops::decrypt(file.as_bytes(), Arc::default(), keys, TREE).is_err());
}

fn round_trip(text: &str) {
    let Ok(tree) = parse(text, false) else { return };
    for emit in [values::emit_yaml, values::emit_json] {
        let Ok(printed) = emit(&tree, 1 << 16) else { continue };
        assert_eq!(parse(&printed, false).as_ref(), Ok(&tree), "{printed}");
    }
}
