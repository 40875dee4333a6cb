//! What the parser adds to Helm's reading: places, secrecy, limits, messages and hooks.

use serde_json::json;
use valfold_values::{
    Error, ErrorKind, Hook, Limits, Node, Path, Scalar, parse, parse_documents,
    parse_documents_with, separate_json_values,
};

use super::{assert_contains, origin, read, try_read};

fn within(text: &str, depth: usize, nodes: usize) -> Result<Node, ErrorKind> {
    parse(text.as_bytes(), origin("a"), false, Limits { depth, nodes }).map_err(|error| error.kind)
}

#[test]
fn an_entry_has_the_line_of_its_key() {
    let node = read("# note\na:\n  b:\n    - x\n\n    - &y y\nc:\n  *y\n---\nd: 1\n");
    let line = |path: &str| path.parse::<Path>().unwrap().get(&node).unwrap().line;
    assert_eq!(["a", "a.b", "a.b[0]", "a.b[1]", "c", "d"].map(line), [2, 3, 4, 6, 7, 10]);
}

#[test]
fn documents_can_be_read_apart() {
    let documents = parse_documents(
        b"---\n- 1\n---\n# none\n---\na: 1\n",
        origin("a"),
        false,
        Limits::default(),
    );
    let documents: Vec<_> = documents.unwrap().iter().map(Node::to_json).collect();
    assert_eq!(documents, [json!([1]), json!({"a": 1})]);
}

#[test]
fn errors_say_where_and_what_to_do() {
    for (text, place, advice) in [
        ("a: 1\nb: {{ x }}\n", "a.yaml:2: ", "quote a value that starts with {{"),
        ("a:\n\tb: 1\n", "a.yaml:2: ", "indent with spaces"),
        ("a: 1\nb: 'open\n\nc: 2\n", "a.yaml:2: ", "close the quote"),
        ("a: 1\nb:2\n\nc: 3\n", "a.yaml:2: ", "a space after the colon"),
        ("a: 1\nb: 2\nc: \u{1b}\n", "a.yaml:3: ", "control character"),
        ("a: 1\nb: *gone\n", "a.yaml:2: ", "*gone"),
        ("a: 1\nb: [!!str, c]\n", "a.yaml:2: ", "invalid YAML"),
        ("a: [1,\n<<<<<<< HEAD\n 2,\n=======\n 3,\n>>>>>>> topic\n 4]", "a.yaml:2: ", "conflict"),
        ("a: 1\nb: !!binary /+KCQQ==", "a.yaml:2: ", "not UTF-8"),
        (r#"{"half": "\ud83d"}"#, "a.yaml:1: ", "write the character itself"),
        ("\n- 1\n", "a.yaml:2: ", "a list, not a map"),
    ] {
        assert_contains(&try_read(text).unwrap_err().to_string(), &[place, advice]);
    }
}

#[test]
fn no_error_or_debug_text_quotes_a_secret() {
    let secret = |text: &str| parse(text.as_bytes(), origin("a"), true, Limits::default());
    for value in [
        "*hunter2",
        "!hunter2",
        "!!hunter2",
        "!x!hunter2 a",
        "!!int hunter2",
        "\"hunter2\\q\"",
        "hunter2: x: y",
        "[hunter2",
        "@hunter2",
    ] {
        let error = secret(&format!("password: {value}\n")).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }

    let mut node = read("user: ann");
    valfold_values::merge(&mut node, &secret("db: {password: hunter2, ports: [1]}").unwrap(), &[])
        .unwrap();
    assert_eq!(format!("{node:?}"), r#"{"db": ***, "user": "ann"}"#);
    assert!(node.has_secret() && !node.secret);
    let masked = json!({"db": {"password": "***", "ports": ["***"]}, "user": "ann"});
    assert_eq!(node.masked().to_json(), masked);
}

#[test]
fn limits_are_exact_and_count_aliases() {
    assert!(within("a: [[1]]", 3, 4).is_ok());
    assert_eq!(within("a: [[1]]", 2, 4), Err(ErrorKind::Limit));
    assert_eq!(within("a: [[1]]", 3, 3), Err(ErrorKind::Limit));

    let aliased = "a: &a [[1]]\nb: [*a]";
    assert!(within(aliased, 4, 8).is_ok());
    assert_eq!(within(aliased, 3, 8), Err(ErrorKind::Limit));
    assert_eq!(within(aliased, 4, 7), Err(ErrorKind::Limit));

    let from_json = |depth, nodes| {
        Node::from_json(&json!({"a": [[1]]}), origin("a"), false, Limits { depth, nodes }).is_ok()
    };
    assert_eq!([from_json(3, 4), from_json(2, 4), from_json(3, 3)], [true, false, false]);
}

#[test]
fn bombs_are_refused() {
    let laughs: String =
        (1..30).map(|n| format!("l{n}: &l{n} [*l{0}, *l{0}, *l{0}]\n", n - 1)).collect();
    let long = "x".repeat(100_000);
    for bomb in [
        format!("l0: &l0 ha\n{laughs}"),
        format!("a: &a {long}\nb: [{}]", "*a,".repeat(1000)),
        format!("a: &a {long}\nb: [{}]", "{*a : 1},".repeat(1000)),
        format!("a: &a {{? {long} : 1}}\nb: [{}]", "{<<: *a},".repeat(1000)),
        format!("a: {}", "[".repeat(100_000)),
        format!("a: {}", "{<<: ".repeat(100_000)),
        format!("a:\n{}", "- ".repeat(100_000)),
    ] {
        assert_eq!(try_read(&bomb).unwrap_err().kind, ErrorKind::Limit);
    }
}

#[test]
fn a_hook_sees_the_text_and_may_replace_values() {
    struct Log(Vec<String>);
    impl Hook for Log {
        fn scalar(&mut self, scalar: &Scalar, _: &Node) -> Result<Option<Node>, Error> {
            if !scalar.key {
                self.0.push(format!("{}={} {}", scalar.path, scalar.text, scalar.plain));
            }
            Ok((scalar.text == "MARK").then(|| read("typed: [1]")))
        }

        fn duplicate_key(&mut self, path: &Path, earlier: u32, line: u32) {
            self.0.push(format!("{path} on {earlier} and {line}"));
        }
    }
    let text = b"a: [1.10, 'no']\n<<: {b: 1}\nb: 2\nb: MARK\n";
    let mut log = Log(Vec::new());
    let node = parse_documents_with(text, origin("a"), false, Limits::default(), &mut log).unwrap();
    assert_eq!(node, [read("{a: [1.1, 'no'], b: {typed: [1]}}")]);
    let seen = [
        "a[0]=1.10 true",
        "a[1]=no false",
        "<<.b=1 true",
        "b=2 true",
        "b=MARK true",
        "b on 3 and 4",
    ];
    assert_eq!(log.0, seen);

    let shallow = Limits { depth: 2, ..Limits::default() };
    let error = parse_documents_with(text, origin("a"), false, shallow, &mut log).unwrap_err();
    assert_eq!((error.kind, error.line), (ErrorKind::Limit, 4));
}

#[test]
fn binary_that_is_text_is_read() {
    assert_eq!(read("a: !!binary |\n  aGVs\n  bG8=\n"), read("a: hello"));
}

#[test]
fn surrogate_pairs_are_joined_in_json_only() {
    struct Spans(Vec<std::ops::Range<usize>>);
    impl Hook for Spans {
        fn scalar(&mut self, scalar: &Scalar, _: &Node) -> Result<Option<Node>, Error> {
            self.0.push(scalar.span());
            Ok(None)
        }
    }
    let text = r#"{"\uD83D\uDE00": "\u00e9\ud83d\ude00\\\ud83d\ude80", "b": "\\ud83d\\ude00"}"#;
    assert_eq!(read(text).to_json(), serde_json::from_str::<serde_json::Value>(text).unwrap());
    assert_eq!(read(r"{a: '\ud83d\ude00'}").to_json(), json!({"a": r"\ud83d\ude00"}));

    let mut spans = Spans(Vec::new());
    parse_documents_with(text.as_bytes(), origin("a"), false, Limits::default(), &mut spans)
        .unwrap();
    let written = Vec::from_iter(spans.0.into_iter().map(|span| &text[span]));
    assert_eq!(format!("{{{}: {}, {}: {}}}", written[0], written[1], written[2], written[3]), text);
}

#[test]
fn json_values_back_to_back_become_documents_on_their_own_lines() {
    let yaml =
        separate_json_values("{\r\n \"a\": 1\r\n}\r\n\r\n {\"b\": \"\\ud83d\\ude00\"}{\"c\": 3}");
    let documents =
        parse_documents(yaml.as_bytes(), origin("a"), false, Limits::default()).unwrap();
    assert_eq!(documents, ["a: 1", "b: 😀", "c: 3"].map(read));
    assert_eq!([documents[0].line, documents[1].line], [1, 5]);
    assert_eq!(separate_json_values("{}\n---\n{}"), "{}\n---\n{}");
}
