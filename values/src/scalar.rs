//! Helm gives a scalar the meaning that Go's reader of YAML 1.1 does. Errors are messages.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use smol_str::SmolStr;

use super::{Number, Value};

pub(super) const STANDARD_TAG: &str = "tag:yaml.org,2002:";

pub(super) fn resolve(text: &str, plain: bool, tag: Option<&str>) -> Result<Value, String> {
    let string = || Value::String(text.into());
    let Some(tag) = tag else {
        return Ok(plain.then(|| typed(text)).flatten().unwrap_or_else(string));
    };
    let name = tag.strip_prefix(STANDARD_TAG).unwrap_or_default();
    let value = match (name, typed(text)) {
        ("str", _) => Some(string()),
        ("null", value @ Some(Value::Null))
        | ("bool", value @ Some(Value::Bool(_)))
        | ("int", value @ Some(Value::Number(Number::Signed(_) | Number::Unsigned(_)))) => value,
        ("float", Some(Value::Number(n @ (Number::Signed(_) | Number::Float(_))))) => {
            Some(Value::Number(Number::Float(n.as_f64())))
        }
        ("null" | "bool" | "int" | "float", _) => None,
        ("timestamp", _) => is_timestamp(text).then(string),
        ("binary", _) => Some(binary(text)?),
        // Helm makes `password: !abc123` an empty string.
        _ if plain && text.is_empty() => {
            return Err("a value that starts with ! is read as a tag and lost; quote it".into());
        }
        _ => Some(string()),
    };
    value.ok_or_else(|| format!("the value is not a valid !!{name}; correct it or drop the tag"))
}

/// This gives the value of one unquoted word without starting a parser. The result is `None` for any
/// text that YAML's syntax may have a say in.
pub fn parse_word(text: &str) -> Option<Value> {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_./-+@=".contains(&b));
    is_word.then(|| typed(text).unwrap_or_else(|| Value::String(text.into())))
}

/// The result is `None` for unquoted text that means a string.
fn typed(text: &str) -> Option<Value> {
    let float = |n| Some(Value::Number(Number::Float(n)));
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            Some(Value::Bool(true))
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            Some(Value::Bool(false))
        }
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => float(f64::NEG_INFINITY),
        ".nan" | ".NaN" | ".NAN" => float(f64::NAN),
        _ => number(text).map(Value::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    match text.as_bytes().first()? {
        b'0'..=b'9' | b'+' | b'-' => {}
        b'.' if underscores_join_digits(text) => {}
        _ => return None,
    }
    let text: Cow<str> =
        if text.contains('_') { text.replace('_', "").into() } else { text.into() };
    integer(&text).or_else(|| {
        // Rust's grammar for floats is Go's, apart from the words that `is_finite` rules out.
        text.parse().ok().filter(|n: &f64| n.is_finite()).map(Number::Float)
    })
}

fn underscores_join_digits(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    text.match_indices('_')
        .all(|(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit))
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        // Go's reader takes a sign after this one prefix.
        return i64::from_str_radix(text.strip_prefix("0b")?, 2).ok().map(Number::Signed);
    }
    let size = u64::from_str_radix(digits, radix).ok()?;
    let signed = if text.starts_with('-') { -i128::from(size) } else { size.into() };
    match i64::try_from(signed) {
        Ok(n) => Some(Number::Signed(n)),
        Err(_) => (text.len() == unsigned.len()).then_some(Number::Unsigned(size)),
    }
}

/// A timestamp is a date, alone or with `T`, a time and a zone, or with a space and a time.
fn is_timestamp(text: &str) -> bool {
    let within = |text: &str, separator: char, bounds: &[(u32, u32)]| {
        let fits = |(field, (low, high)): (&str, &(u32, u32))| {
            !field.starts_with('+') && field.parse().is_ok_and(|n: u32| (*low..=*high).contains(&n))
        };
        text.split(separator).count() == bounds.len() && text.split(separator).zip(bounds).all(fits)
    };
    let is_date =
        |text: &str| text.find('-') == Some(4) && within(text, '-', &[(0, 9999), (1, 12), (1, 31)]);
    let is_time = |text: &str| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
        within(whole, ':', &[(0, 23), (0, 59), (0, 59)])
            && !fraction.is_empty()
            && fraction.bytes().all(|b| b.is_ascii_digit())
    };
    let is_zoned_time = |text: &str| match text.split_once(['+', '-']) {
        Some((time, zone)) => is_time(time) && within(zone, ':', &[(0, 24), (0, 60)]),
        None => text.strip_suffix('Z').is_some_and(is_time),
    };
    match (text.split_once(['T', 't']), text.split_once(' ')) {
        (Some((date, time)), _) => is_date(date) && is_zoned_time(time),
        (_, Some((date, time))) => is_date(date) && is_time(time),
        _ => is_date(text),
    }
}

/// Helm replaces the bytes that are not UTF-8, which ruins the data without a word.
fn binary(text: &str) -> Result<Value, &'static str> {
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    let engine = GeneralPurpose::new(&base64::alphabet::STANDARD, config);
    let bytes = (engine.decode(text.replace(['\r', '\n'], "")))
        .map_err(|_| "the value is not a valid !!binary; correct it or drop the tag")?;
    let text = String::from_utf8(bytes)
        .map_err(|_| "this !!binary is not UTF-8, and values hold only text; drop the tag to keep it as base64")?;
    Ok(Value::String(text.into()))
}

/// Helm makes a string of every key.
pub(super) fn key(value: Value) -> Result<SmolStr, &'static str> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(flag) => Ok(flag.to_string().into()),
        Value::Number(Number::Signed(n)) => Ok(n.to_string().into()),
        Value::Number(Number::Float(n)) => Ok(float_key(n as f32).into()),
        Value::Number(Number::Unsigned(_)) => Err("this number is too large for a key; quote it"),
        Value::Null => Err("a key is null or missing; quote it if it is meant as text"),
        Value::List(_) | Value::Map(_) => {
            Err("a map or list cannot be a key; quote a value that starts with {{")
        }
    }
}

/// This matches Go's `%g` for a float32.
fn float_key(n: f32) -> String {
    let scientific = format!("{n:e}");
    let parts = scientific.split_once('e');
    match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..6)) => n.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if n.is_nan() => ".nan".into(),
        None if n > 0.0 => ".inf".into(),
        None => "-.inf".into(),
    }
}
