//! Reads URLs as Helm's validator does, which is far more lenient than RFC 3986.

use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

pub struct Url<'a> {
    pub scheme: Option<&'a str>,
    authority: Option<&'a str>,
    /// In a URL such as `urn:a:b`, this is all that follows the scheme.
    path: &'a str,
    query: Option<&'a str>,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        if text.contains(|c: char| c.is_ascii_control()) || !has_whole_escapes(fragment) {
            return None;
        }
        let (text, query) = text.split_once('?').map_or((text, None), |(a, b)| (a, Some(b)));
        let (scheme, rest) = match text.split_once(':') {
            Some((scheme, rest)) if !scheme.contains('/') => {
                let starts_well = scheme.starts_with(|c: char| c.is_ascii_alphabetic());
                (starts_well && is_made_of(scheme, "+-.")).then_some((Some(scheme), rest))?
            }
            _ => (None, text),
        };
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) if scheme.is_some() || !rest.starts_with('/') => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                (Some(authority), path)
            }
            _ => (None, rest),
        };
        let url = Self { scheme, authority, path, query };
        let is_valid = has_whole_escapes(path) && authority.is_none_or(is_authority);
        (is_valid || url.is_opaque()).then_some(url)
    }

    fn is_opaque(&self) -> bool {
        self.scheme.is_some() && self.authority.is_none() && !self.path.starts_with('/')
    }

    /// Returns the path with its escapes, or nothing for a URL such as `urn:a:b`.
    pub fn path(&self) -> &'a str {
        if self.is_opaque() { "" } else { self.path }
    }
}

/// Resolves `reference` to an absolute URL without a fragment, spelt so that equal ones compare equal.
pub fn join(base: &str, reference: &str) -> Option<String> {
    let (base, url) = (Url::parse(base)?, Url::parse(reference)?);
    let scheme = url.scheme.or(base.scheme)?.to_ascii_lowercase();
    let is_relative = url.scheme.is_none() && url.authority.is_none();
    let query = url.query.or(base.query.filter(|_| is_relative && url.path.is_empty()));
    let query = query.map_or(String::new(), |query| format!("?{query}"));
    let anchor =
        if url.scheme.is_none() && (is_relative || base.is_opaque()) { &base } else { &url };
    if anchor.is_opaque() {
        return Some(format!("{scheme}:{}{query}", anchor.path));
    }
    let path = match url.path {
        "" => anchor.path.into(),
        path if path.starts_with('/') => path.into(),
        path => format!("{}/{path}", base.path.rsplit_once('/').unwrap_or_default().0),
    };
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(format!("/{}", escape(name.as_bytes(), "%"))),
        }
    }
    let slash = if path.ends_with("/.") || path.ends_with("/..") { "/" } else { "" };
    let authority = anchor.authority.unwrap_or_default();
    Some(format!("{scheme}://{authority}{}{slash}{query}", segments.concat()))
}

/// Escapes a path as Go does, but leaves the characters in `kept`.
pub fn escape(path: &[u8], kept: &str) -> String {
    let is_kept =
        |c: char| c.is_ascii_alphanumeric() || "-_.~$&+,/:;=@".contains(c) || kept.contains(c);
    let spell = |byte: &u8| match char::from(*byte) {
        c if is_kept(c) => c.to_string(),
        _ => format!("%{byte:02X}"),
    };
    path.iter().map(spell).collect()
}

/// Returns what follows the `#`, without its escapes.
pub fn fragment(url: &str) -> String {
    percent_decode_str(url.split_once('#').unwrap_or_default().1).decode_utf8_lossy().into()
}

/// Says whether the text has only ASCII letters, digits and the given signs.
pub fn is_made_of(text: &str, signs: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

fn has_whole_escapes(text: &str) -> bool {
    let is_hex = |digits: &str| digits.bytes().all(|c| c.is_ascii_hexdigit());
    text.split('%').skip(1).all(|rest| rest.get(..2).is_some_and(is_hex))
}

fn is_authority(text: &str) -> bool {
    const SIGNS: &str = "-._~!$&'()*+,;=%";
    let (user, host) = text.rsplit_once('@').unwrap_or(("", text));
    let host = match host.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|c| c.is_ascii_digit()) => host,
        _ => host,
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            // Of the ASCII characters, a host may escape only the percent sign.
            let is_allowed = |escape: &str| escape >= "8" || escape.starts_with("25");
            is_made_of(&host.replace(|c: char| !c.is_ascii() || "]<>\"".contains(c), ""), SIGNS)
                && host.split('%').skip(1).all(is_allowed)
        }
    };
    is_host && is_made_of(&user.replace([':', '@'], ""), SIGNS) && has_whole_escapes(text)
}
