//! Real Helm judges patterns, formats and references, and the gate must say the same.
//!
//! Each schema is a subchart of one chart, so that one run of Helm judges hundreds.
//! `VALFOLD_SEED` picks other samples.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use fastrand::Rng;
use valfold::api::UnknownKeys;

use super::{CheckAlone, chart_yaml, gate};
use crate::harness::{Scratch, Value, json, run, tool};
use crate::render::values::read;

const DRAFT_7: &str = "http://json-schema.org/draft-07/schema#";
const DRAFTS: [&str; 5] = [
    "http://json-schema.org/draft-04/schema#",
    "http://json-schema.org/draft-06/schema#",
    DRAFT_7,
    "https://json-schema.org/draft/2019-09/schema",
    "https://json-schema.org/draft/2020-12/schema",
];

struct Case {
    schema: Value,
    values: Vec<Value>,
}

/// A verdict says whether each value passes. It is `None` if the schema is refused.
type Verdict = Option<Vec<bool>>;

impl Case {
    /// `root` has the schema's other keywords. The draft is 7 unless it names one.
    fn new(rule: Value, mut root: Value, values: Value) -> Self {
        root["properties"]["a"] = json!({"items": rule});
        root.as_object_mut().unwrap().entry("$schema").or_insert(DRAFT_7.into());
        Self { schema: root, values: values.as_array().unwrap().clone() }
    }

    /// Returns the gate's verdict, and whether it warns of an unchecked part.
    fn ours(&self) -> (Verdict, bool) {
        let gate = gate(&[("values.schema.json", &self.schema.to_string())]);
        let check = |values: Value| gate.check_alone(&read(&ascii(&values)), UnknownKeys::Ignore);
        let Ok(warnings) = check(json!({})) else { return (None, false) };
        let passes = self.values.iter().map(|value| check(json!({"a": [value]})).is_ok());
        (Some(passes.collect()), !warnings.is_empty())
    }
}

/// Writes JSON that YAML reads the same, whatever characters it has.
fn ascii(value: &Value) -> String {
    let escape = |c: char| if c < '\x7f' { c.to_string() } else { format!("\\U{:08x}", c as u32) };
    value.to_string().chars().map(escape).collect()
}

fn helms(cases: &[Case]) -> Vec<Verdict> {
    let folder = Scratch::with(&[("Chart.yaml", &chart_yaml("all", "null"))]);
    for (n, case) in cases.iter().enumerate() {
        let write =
            |file, text: String| folder.write(&format!("charts/{n}/{file}"), text.as_bytes());
        write("Chart.yaml", chart_yaml(&format!("case-{n}"), "null"));
        write("values.schema.json", case.schema.to_string());
        // Helm loses an unended last line whose length is a multiple of 4096.
        write("values.yaml", ascii(&json!({"a": case.values})) + "\n");
    }
    let helm = run(tool("helm").args(["template", &folder.join("")]), "");
    assert!(helm.code == 0 || helm.stderr.contains("don't meet the specifications"), "{helm:?}");
    let mut verdicts: Vec<_> = cases.iter().map(|it| Some(vec![true; it.values.len()])).collect();
    for section in helm.stderr.split("case-").skip(1) {
        let (n, errors) = section.split_once(':').unwrap();
        let verdict = &mut verdicts[n.parse::<usize>().unwrap()];
        for rest in errors.split("- at '/a/").skip(1) {
            let index: usize = rest.split(['/', '\'']).next().unwrap().parse().unwrap();
            verdict.as_mut().unwrap()[index] = false;
        }
        verdict.take_if(|passes| !passes.contains(&false));
    }
    verdicts
}

/// Where the gate warns, it may pass more than Helm, but never less. Returns Helm's verdicts.
#[track_caller]
fn assert_agree(cases: &[Case], may_warn: bool) -> Vec<Verdict> {
    let (verdicts, mut differences) = (helms(cases), Vec::new());
    for (case, helm) in cases.iter().zip(&verdicts) {
        match (helm, case.ours()) {
            (_, (_, true)) if !may_warn => {
                differences.push(format!("{} is unchecked", case.schema))
            }
            (None, (None, _) | (_, true)) => {}
            (Some(helm), (Some(ours), warns)) => {
                for ((helm, ours), value) in helm.iter().zip(ours).zip(&case.values) {
                    if *helm != ours && (*helm || !warns) {
                        differences.push(format!("{} on {value}: Helm says {helm}", case.schema));
                    }
                }
            }
            _ => differences.push(format!("{}: Helm reads it: {}", case.schema, helm.is_some())),
        }
    }
    let count = differences.len();
    assert!(count == 0, "{count} differences:\n{}", differences[..count.min(30)].join("\n"));
    verdicts
}

/// A sample proves little unless Helm passes and refuses a good part of it.
#[track_caller]
fn assert_mixed(verdicts: &[Verdict]) {
    let all: Vec<bool> = verdicts.iter().flatten().flatten().copied().collect();
    let passed = all.iter().filter(|passes| **passes).count();
    let refused = verdicts.iter().filter(|verdict| verdict.is_none()).count();
    println!("{} schemas, {refused} refused; {} values, {passed} pass", verdicts.len(), all.len());
    assert!(passed.min(all.len() - passed) * 20 > all.len());
}

fn rng() -> Rng {
    Rng::with_seed(std::env::var("VALFOLD_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

fn word<'a>(rng: &mut Rng, words: &'a str) -> &'a str {
    rng.choice(words.split_whitespace().collect::<Vec<_>>()).unwrap()
}

/// Serves `{"type": <name>}` at `/type/<name>` on loopback, and returns its URL.
fn serve_schemas() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let name = head[0].split(' ').nth(1).unwrap().strip_prefix("/type/");
            let status = if name.is_some() { 200 } else { 404 };
            let body = json!({"type": name, "properties": {"x": {}}});
            write!(stream, "HTTP/1.0 {status} -\r\n\r\n{body}").unwrap();
        }
    });
    url
}

#[test]
fn known_corners() {
    let text = json!({"type": "string"});
    let tree = |anchor: &str, name: Value, reference: &str, to: &str, draft: &str| {
        let inner = json!({"$id": "tree", anchor: name, "properties": {"kid": {reference: to}}});
        json!({"$schema": draft, anchor: name, "$defs": {"tree": inner}, "type": "object"})
    };
    let cases = [
        (json!({"pattern": r"^[\w-.]+$"}), json!({}), json!(["a-b.c", "é"]), "yn"),
        (json!({"pattern": "^{{.*}}$"}), json!({}), json!(["{{ x }}", "x"]), "yn"),
        (json!({"pattern": r"^[\pL-]{1,63}$"}), json!({}), json!(["é-a", "1"]), "yn"),
        (json!({"pattern": "^(?!a)"}), json!({}), json!(["b"]), ""),
        (json!({}), json!({"definitions": {"unused": {"pattern": "(?=a)"}}}), json!([1]), ""),
        (json!({"format": "uri"}), json!({}), json!(["https://example.com/{tenant}"]), "y"),
        (json!({"format": "hostname"}), json!({}), json!(["example.com."]), "y"),
        (json!({"format": "regex"}), json!({}), json!(["(?i)error", "(?=a)"]), "yn"),
        (json!({"format": "email"}), json!({}), json!(["Ops <ops@example.com>"]), "n"),
        (
            json!({"contains": {}, "unevaluatedItems": false}),
            json!({"$schema": DRAFTS[3]}),
            json!([[1], 1]),
            "ny",
        ),
        (json!({"enum": [1, 1]}), json!({}), json!([1]), ""),
        (json!({"$ref": DRAFT_7}), json!({}), json!([text, {"type": 1}]), "yn"),
        (
            json!({"$ref": "#/definitions/s"}),
            json!({"$id": "shop/1.0.0/values.schema.json", "definitions": {"s": text}}),
            json!(["x", 1]),
            "yn",
        ),
        (
            json!({"$ref": "#/definitions/pull policy"}),
            json!({"definitions": {"pull policy": text}}),
            json!(["x", 1]),
            "yn",
        ),
        (
            json!({"$ref": "tree"}),
            tree("$dynamicAnchor", json!("node"), "$dynamicRef", "#node", DRAFTS[4]),
            json!([1, {"kid": {}}, {"kid": 1}]),
            "yyn",
        ),
        (
            json!({"$ref": "tree"}),
            tree("$recursiveAnchor", json!(true), "$recursiveRef", "#", DRAFTS[3]),
            json!([1, {"kid": {}}, {"kid": 1}]),
            "yyn",
        ),
    ];
    let expected = cases.each_ref().map(|case| case.3);
    let cases = cases.map(|(rule, root, values, _)| Case::new(rule, root, values));
    let spell =
        |it: Verdict| it.into_iter().flatten().map(|it| if it { 'y' } else { 'n' }).collect();
    assert_eq!(
        assert_agree(&cases, false).into_iter().map(spell).collect::<Vec<String>>(),
        expected
    );
}

#[test]
fn seeded_patterns() {
    const PIECES: &str = r"a a b k K é 1 - _ . . ^ $ | * + ? *? {2} {1,} {0,2} {,2} {02} {2,1} {0} {40} { } ]
        ( ) (a|b) (?:a*) (?i) (?s) (?m) (?U) (?-i) (?i:k) (?) (?i-) (?x) (?P<n>a) (?<n>b) (?=a) (?<!a) (?#a)
        \d \D \w \W \s \S \b \B \A \z \Z \. \- \_ \/ \< \é \n \v \e \0 \1 \141 \8 \x61 \x{e9} \x{D800} \x6 \u0061
        \Qa.\E \Q* \E \pL \PL \p{Lu} \p{^Ll} \p{Greek} \p{letter} \p{Any} \p{ASCII} \p{Alphabetic} \p{Cs} \ # &";
    const MEMBERS: &str = r"a b k é - - ^ ] [ . && ~~ -- a-z z-a 0-9 \d \W \s \S \b \] \n \pL \P{Lu} \x00-\x{DFFF}
        [:alpha:] [:^lower:] [:space:] [:word:] [:nope:] [:";
    let texts = json!([
        "", "a", "b", "aa", "ab", "A", "k", "K", "\u{212a}", "é", "É", "α", "1", "١", "-", "_",
        " ", "\n", "a\n", "\nb", "\r", "\u{b}", "\u{a0}", "a.", "a{,2}", "{", "]", "[", "&", "~",
        "aéa", "*"
    ]);
    let mut rng = rng();
    let mut pattern = || {
        let pieces = (0..rng.usize(1..5)).map(|_| match rng.u8(..4) {
            0 => format!(
                "[{}]",
                (0..rng.usize(1..4)).map(|_| word(&mut rng, MEMBERS)).collect::<String>()
            ),
            _ => word(&mut rng, PIECES).into(),
        });
        let pattern: String = pieces.collect();
        [format!("^(?:{pattern})$"), format!("(?i){pattern}"), pattern][rng.usize(..3)].clone()
    };
    let mut cases: Vec<_> = (0..400)
        .map(|_| Case::new(json!({"pattern": pattern()}), json!({}), texts.clone()))
        .collect();
    let keys: Value =
        texts.as_array().unwrap().iter().map(|it| json!({it.as_str().unwrap(): 1})).collect();
    for _ in 0..40 {
        let rule = json!({"patternProperties": {pattern(): {}}, "additionalProperties": false});
        cases.push(Case::new(rule, json!({}), keys.clone()));
    }
    cases.push(Case::new(
        json!({"format": "regex"}),
        json!({}),
        (0..1000).map(|_| pattern()).collect(),
    ));
    assert_mixed(&assert_agree(&cases, false));
}

#[test]
fn seeded_formats() {
    const URLS: &str = "https://u:p@example.com:80/a/{b}?c=%#d http://[::1]:80/%7Bb%7D urn:a:%7B ../a%20b //h%C3%A9/%7B a://b:1:2";
    let valid = [
        ("date", "2024-02-29 2023-02-28 0000-12-31"),
        ("time", "23:59:60Z 01:02:03.5+01:00 00:59:60+01:00 22:59:60-01:00"),
        ("date-time", "2024-02-29T23:59:60z 2023-11-30t01:02:03.25-23:59"),
        ("duration", "P1Y2M3DT4H5M6S P2W PT1S P1D"),
        ("period", "2024-02-29T00:00:00Z/P1D PT1H/2024-02-29T00:00:00Z"),
        ("email idn-email", r#"a.b+c@example.com "a@b"@x a@[10.0.0.1] a@[IPv6:::1] @a"#),
        ("hostname idn-hostname", "example.com. a-b.1 xn--a"),
        ("ipv4", "10.0.0.255 1.2.3.4"),
        ("ipv6", "::1 1:2:3:4:5:6:7:8 ::ffff:1.2.3.4 1:2:3:4:5:6:7:: 1:2:3:4:5::1.2.3.4"),
        ("uri iri uri-reference iri-reference uri-template", URLS),
        ("json-pointer relative-json-pointer", "/a~0/~1 0# 10/a"),
        ("uuid", "123e4567-e89b-12d3-A456-426614174000"),
        ("semver unknown", "1.20.0 0.1.2-rc.1+b-1.02 1.2.3-0a.10"),
    ];
    let signs: Vec<char> = "0012369aAfTZPWM-+.:/@[]{}%#?~_\"\\<| é\n".chars().collect();
    let (mut rng, mut cases) = (rng(), Vec::new());
    for (formats, samples) in valid {
        for format in formats.split(' ') {
            let mut mutant = || {
                let mut text: Vec<char> = word(&mut rng, samples).chars().collect();
                for _ in 0..rng.usize(..3) {
                    let start = rng.usize(..=text.len());
                    let end = text.len().min(start + rng.choice([0, 0, 1, 1, 1, 3, 99]).unwrap());
                    let (sign, times) =
                        (*rng.choice(&signs).unwrap(), rng.choice([0, 1, 1, 1, 1, 63]));
                    text.splice(start..end, vec![sign; times.unwrap()]);
                }
                String::from_iter(text)
            };
            cases.push(Case::new(
                json!({"format": format}),
                json!({}),
                (0..400).map(|_| mutant()).collect(),
            ));
        }
    }
    assert_mixed(&assert_agree(&cases, false));
}

#[test]
fn seeded_ids_and_references() {
    // Every URL on the web is under this server, so Helm asks no one else.
    let server = serve_schemas();
    let roots =
        format!("# shop/1.0/values.json values.schema.json {server}/a/root.json {server} urn:a:b");
    let ids = format!(
        "s.json s.json dir/s.json ../s.json #s #s #/properties/s s.json#s é.json urn:a:s {server}/s.json"
    );
    let others = "# #s #/none #/definitions/none s.json ./dir/../s.json s.json#/definitions/n #/definitions/n urn:a:c #/a%";
    let (mut rng, mut cases) = (rng(), Vec::new());
    for _ in 0..400 {
        let draft = rng.usize(..5);
        let id = |draft| if draft == 0 { "id" } else { "$id" };
        let holder = word(&mut rng, "definitions definitions $defs elsewhere");
        let (name, token) = rng
            .choice([
                ("s", "s"),
                ("a b", "a b"),
                ("a b", "a%20b"),
                ("a/~", "a~1~0"),
                ("<é>", "<é>"),
                ("%", "%25"),
            ])
            .unwrap();
        let mut target = json!({"type": "string", "definitions": {"n": {"minLength": 2}}});
        let mut reference = format!("#/{holder}/{token}");
        if rng.bool() {
            // Helm wrongly refuses valid `definitions` in draft 2019-09 inside another draft.
            let own_draft = rng.choice([0, 1, 2, 4, draft, draft, draft, draft]).unwrap();
            let own_id = word(&mut rng, &ids);
            (target["$schema"], target[id(own_draft)]) = (DRAFTS[own_draft].into(), own_id.into());
            if rng.bool() {
                reference = own_id.into();
            }
        }
        match rng.u8(..8) {
            0 => target["$anchor"] = "s".into(),
            1 => target["$ref"] = "#/definitions/n".into(),
            2 | 3 => target["allOf"] = json!([{"$ref": "#/definitions/n"}]),
            4 => reference = word(&mut rng, others).into(),
            _ => {}
        }
        let mut root = json!({"$schema": DRAFTS[draft], "definitions": {"n": {"maxLength": 1}}});
        root[holder][name] = target;
        if rng.bool() {
            root[id(draft)] = word(&mut rng, &roots).into();
        }
        let mut rule = json!({"$ref": reference});
        if rng.u8(..4) == 0 {
            rule[word(&mut rng, "const enum")] = json!([1]);
        }
        cases.push(Case::new(rule, root, json!(["x", "xy", 1, [1]])));
    }
    assert_mixed(&assert_agree(&cases, true));
}

fn random_rule(rng: &mut Rng, depth: usize, server: &str) -> Value {
    if depth == 0 {
        let name = word(rng, "string integer object array");
        return match rng.u8(..8) {
            0 | 1 => json!({"$ref": format!("{server}/type/{name}")}),
            2 => {
                json!({"minimum": 1, "exclusiveMinimum": if rng.u8(..4) == 0 { json!(true) } else { json!(1) }})
            }
            3 => json!({"dependencies": {"x": ["y"]}, "dependentRequired": {"y": ["x"]}}),
            _ => json!({"type": name}),
        };
    }
    let mut rule = json!({});
    for _ in 0..rng.usize(1..3) {
        let keyword = word(
            rng,
            "not oneOf anyOf allOf if contains items properties dependencies unevaluated",
        );
        let mut inner = || {
            let depth = rng.usize(..depth);
            random_rule(rng, depth, server)
        };
        let more = match keyword {
            "not" => json!({keyword: inner()}),
            "if" => json!({"if": inner(), "then": inner(), "else": inner()}),
            "contains" => json!({"contains": inner(), "maxContains": 1}),
            "items" => json!({"items": [inner()], "additionalItems": inner()}),
            "properties" | "dependencies" => json!({keyword: {"x": inner()}}),
            "unevaluated" => {
                json!({"allOf": [inner()], "unevaluatedProperties": false, "unevaluatedItems": false})
            }
            _ => json!({keyword: [inner(), inner()]}),
        };
        rule.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    }
    rule
}

#[test]
fn a_remote_reference_never_refuses_what_helm_passes() {
    let (server, mut rng) = (serve_schemas(), rng());
    let values = json!(["x", 1, 2, null, {}, {"x": 1}, {"y": 1}, {"x": "x", "y": 1}, [], [1], [1, "x"], ["x", "x"]]);
    let case = |_| {
        let root = json!({"$schema": rng.choice(DRAFTS)});
        Case::new(random_rule(&mut rng, 2, &server), root, values.clone())
    };
    assert_mixed(&assert_agree(&(0..400).map(case).collect::<Vec<_>>(), true));
}
