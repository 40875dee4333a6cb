//! The emitted bytes. A change to what these tests pin upgrades every release of every user.

use valfold_values::{TooLarge, emit_json, emit_yaml};

use super::read;

const INPUT: &str = r#"
words: [plain, a/b.c_d-e, "yes", "nULL", "1.10", "", "two words", "-a", "<<"]
numbers: [1.0, -0.0, 0x10, 1.5, 0.0001, 0.00001, 9007199254740993, 18446744073709551615,
          9007199254740992.0, 1e21, -1.25e-300]
text: "é🚀/ \" \\ \n\r\t\0\x7f\x85\u2028\ufeff"
nested: [[1, [2]], {b: {c: ~}, a: [off]}]
Z: {}
80: []
"#;

#[test]
fn yaml_is_pinned() {
    let expected = r#""80": []
Z: {}
nested:
  - - 1
    - - 2
  - a:
      - false
    b:
      c: null
numbers:
  - 1
  - -0.0
  - 16
  - 1.5
  - 0.0001
  - 1.0e-5
  - 9007199254740993
  - 18446744073709551615
  - 9.007199254740992e+15
  - 1.0e+21
  - -1.25e-300
text: "é🚀/ \" \\ \n\r\t\u0000\u007f\u0085\u2028\ufeff"
words:
  - plain
  - a/b.c_d-e
  - "yes"
  - "nULL"
  - "1.10"
  - ""
  - "two words"
  - "-a"
  - "<<"
"#;
    assert_eq!(emit_yaml(&read(INPUT), usize::MAX).unwrap(), expected);
    assert_eq!(emit_yaml(&read(""), usize::MAX).unwrap(), "{}\n");
}

#[test]
fn json_is_pinned() {
    let expected = r#"{
  "a": [
    1,
    1.0e+21,
    {
      "b": null
    },
    []
  ],
  "c": {},
  "d": "é/\n\u0085",
  "e": true
}
"#;
    let node = read(r#"{e: on, d: "é/\n\N", c: {}, a: [1.0, 1e21, {b: ~}, []]}"#);
    assert_eq!(emit_json(&node, usize::MAX).unwrap(), expected);
}

#[test]
fn a_key_of_over_1000_bytes_is_explicit() {
    let emit = |key: &str| emit_yaml(&read(&format!("? {key}\n: 1")), usize::MAX).unwrap();
    let (short, long) = ("k".repeat(1000), "k".repeat(1001));
    assert_eq!(emit(&short), format!("{short}: 1\n"));
    assert_eq!(emit(&long), format!("? {long}\n: 1\n"));
}

#[test]
fn the_size_limit_is_exact() {
    let node = read(INPUT);
    for emit in [emit_yaml, emit_json] {
        let size = emit(&node, usize::MAX).unwrap().len();
        assert_eq!(emit(&node, size).unwrap().len(), size);
        for max_bytes in 0..size {
            assert_eq!(emit(&node, max_bytes), Err(TooLarge { max_bytes }));
        }
    }
}
