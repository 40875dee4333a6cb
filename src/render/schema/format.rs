//! Checks the values of `format` that Helm knows, as leniently or as strictly as Helm does.

use std::net::Ipv6Addr;

use k8s_openapi::jiff::civil::Date;
use percent_encoding::percent_decode_str;

use super::pattern;
use super::url::{self, Url, is_made_of};

type Check = fn(&str) -> bool;

/// Any other format allows every text.
pub const FORMATS: [(&str, Check); 19] = [
    ("date", is_date),
    ("date-time", is_date_time),
    ("duration", is_duration),
    ("email", is_email),
    ("hostname", is_hostname),
    ("ipv4", is_ipv4),
    ("ipv6", is_ipv6),
    ("iri", is_uri),
    ("iri-reference", is_uri_reference),
    ("json-pointer", is_pointer),
    ("period", is_period),
    ("regex", |text| pattern::translate(text).is_ok()),
    ("relative-json-pointer", is_relative_pointer),
    ("semver", is_semver),
    ("time", |text| check_time(text).is_some()),
    ("uri", is_uri),
    ("uri-reference", is_uri_reference),
    ("uri-template", is_uri_template),
    ("uuid", is_uuid),
];

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit())
}

fn has_leading_zero(text: &str) -> bool {
    text.len() > 1 && text.starts_with('0')
}

fn is_number(text: &str) -> bool {
    is_digits(text) && !has_leading_zero(text)
}

fn after_digits(text: &str) -> Option<&str> {
    Some(text.trim_start_matches(|c: char| c.is_ascii_digit())).filter(|rest| *rest != text)
}

fn is_date(text: &str) -> bool {
    let is_spelt_out =
        text.split('-').map(str::len).eq([4, 2, 2]) && text.split('-').all(is_digits);
    is_spelt_out && text.parse::<Date>().is_ok()
}

fn check_time(text: &str) -> Option<()> {
    // Helm reads each field as an integer of two characters, of which the first may be a sign.
    let field = |text: &str, most| {
        text.parse::<i32>().ok().filter(|n| text.len() == 2 && (0..=most).contains(n))
    };
    let minutes = |text: &str| {
        let (hours, minutes) = text.split_once(':')?;
        Some(field(hours, 23)? * 60 + field(minutes, 59)?)
    };
    let (local, seconds) =
        (minutes(text.get(..5)?)?, field(text.get(5..8)?.strip_prefix(':')?, 60)?);
    let rest = text.get(8..)?;
    let utc = match rest.strip_prefix('.').map_or(Some(rest), after_digits)?.split_at_checked(1)? {
        ("z" | "Z", "") => local,
        ("+", offset) => local - minutes(offset)?,
        ("-", offset) => local + minutes(offset)?,
        _ => return None,
    };
    // A leap second comes only in the last minute of a day.
    (seconds < 60 || utc == -1 || utc == 24 * 60 - 1).then_some(())
}

fn is_date_time(text: &str) -> bool {
    text.split_once(['t', 'T'])
        .is_some_and(|(date, time)| is_date(date) && check_time(time).is_some())
}

fn is_duration(text: &str) -> bool {
    let counts = |text: &str, units: &str| {
        let after =
            |rest, unit| after_digits(rest).and_then(|it| it.strip_prefix(unit)).unwrap_or(rest);
        units.chars().fold(text, after).is_empty()
    };
    text.strip_prefix('P').is_some_and(|text| match text.split_once('T') {
        Some((date, time)) => counts(date, "YMD") && !time.is_empty() && counts(time, "HMS"),
        None => !text.is_empty() && (counts(text, "YMD") || counts(text, "W")),
    })
}

fn is_period(text: &str) -> bool {
    text.split_once('/').is_some_and(|(start, end)| {
        is_date_time(start) && (is_date_time(end) || is_duration(end))
            || is_duration(start) && is_date_time(end)
    })
}

fn is_ipv4(text: &str) -> bool {
    let is_byte = |text: &str| {
        !has_leading_zero(text) && text.parse::<i32>().is_ok_and(|n| (0..=255).contains(&n))
    };
    text.split('.').count() == 4 && text.split('.').all(is_byte)
}

fn is_ipv6(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok()
}

fn is_hostname(text: &str) -> bool {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label =
        |label: &str| (1..=63).contains(&label.len()) && label.trim_matches('-') == label;
    name.len() <= 253 && is_made_of(name, "-.") && name.split('.').all(is_label)
}

fn is_email(text: &str) -> bool {
    let Some((local, domain)) = text.rsplit_once('@') else { return false };
    let is_local = match local.as_bytes() {
        // Helm does not look at the closing quote.
        [b'"', quoted @ .., _] => !quoted.contains(&b'"') && !quoted.contains(&b'\\'),
        [] => true,
        _ => {
            local.split('.').all(|word| !word.is_empty() && is_made_of(word, "!#$%&'*+-/=?^_`{|}~"))
        }
    };
    let is_domain = match domain.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        Some(address) => address.strip_prefix("IPv6:").map_or_else(|| is_ipv4(address), is_ipv6),
        None => is_hostname(domain),
    };
    text.len() <= 254 && local.len() <= 64 && is_local && is_domain
}

fn is_uri(text: &str) -> bool {
    Url::parse(text).is_some_and(|url| url.scheme.is_some())
}

pub fn is_uri_reference(text: &str) -> bool {
    !text.contains('\\') && Url::parse(text).is_some()
}

/// Helm looks for paired braces only in the path, and only if Go would have escaped it otherwise.
fn is_uri_template(text: &str) -> bool {
    let decode = |text| percent_decode_str(text).collect::<Vec<u8>>();
    let is_paired = |segment| {
        let mut braces = decode(segment);
        braces.retain(|c| b"{}".contains(c));
        braces.chunks(2).all(|pair| pair == b"{}")
    };
    Url::parse(text).map(|url| url.path()).is_some_and(|path| {
        url::escape(&decode(path), "") == path || path.split('/').all(is_paired)
    })
}

fn is_pointer(text: &str) -> bool {
    (text.is_empty() || text.starts_with('/'))
        && text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']))
}

fn is_relative_pointer(text: &str) -> bool {
    let (levels, rest) = text.split_at(text.find(['/', '#']).unwrap_or(text.len()));
    is_number(levels) && (rest == "#" || is_pointer(rest))
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|c| c == b'-' || c.is_ascii_hexdigit())
}

fn is_semver(text: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && is_made_of(label, "-");
    let (version, build) = text.split_once('+').unwrap_or((text, "0"));
    let (core, pre_release) = version.split_once('-').unwrap_or((version, "0"));
    core.split('.').count() == 3
        && core.split('.').all(is_number)
        && pre_release.split('.').all(|it| is_label(it) && (is_number(it) || !is_digits(it)))
        && build.split('.').all(is_label)
}
