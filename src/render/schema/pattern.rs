//! Translates Go's regular expressions, in which Helm reads patterns, for the `regex` crate.
//!
//! The two look alike but differ in many corners: `\d` and `\b` are ASCII in Go, a stray `{` is a
//! letter, and `[a&&b]` is no intersection. So each piece is written out in a form with one meaning.

use regex::Regex;

/// Go allows this many repetitions, multiplied over those that are nested.
const MOST_REPEATS: u32 = 1000;
const NOTHING: &str = r"[^\x00-\x{10FFFF}]";
const BAD_ESCAPE: &str = "it has an escape that Go does not know";
const BAD_CLASS: &str = "it names a class that Go does not know";
const BAD_GROUP: &str = "it has a kind of group or a flag that Go does not know";

/// An error says why Go refuses the pattern, and quotes nothing of it.
type Parsed<T> = Result<T, &'static str>;

/// Returns a pattern that matches the same texts. Captures and laziness are left out.
pub fn translate(pattern: &str) -> Parsed<String> {
    let mut parser = Parser(pattern);
    let (mut out, mut group, mut outer) = (String::new(), Group::default(), Vec::new());
    let mut was_repeated = false;
    loop {
        if let Some((min, max)) = parser.repetition()? {
            let last = group.last.filter(|_| !was_repeated).ok_or("it repeats nothing")?;
            let count = max.unwrap_or(min).max(1);
            let product = if max == Some(0) { 1 } else { last.saturating_mul(count) };
            if product > MOST_REPEATS {
                return Err("it repeats more than 1000 times");
            }
            out += &format!("{{{min},{}}}", max.map_or(String::new(), |max| max.to_string()));
            (group.last, was_repeated) = (Some(product), true);
            continue;
        }
        was_repeated = false;
        let flags = group.flags;
        let mut push = |piece: &str| {
            out += &if flags.ignore_case { format!("(?i:{piece})") } else { piece.into() };
            group.follow(Some(1));
        };
        if parser.eat(r"\Q") {
            let (text, rest) = parser.0.split_once(r"\E").unwrap_or((parser.0, ""));
            text.chars().for_each(|c| push(&range(c.into(), c.into())));
            parser.0 = rest;
        } else if parser.eat("(") {
            let (flags, opens) = parser.group_header(flags)?;
            if opens {
                out += "(?:";
                outer.push(std::mem::take(&mut group));
            }
            group.flags = flags;
        } else if parser.eat(")") {
            let parent = outer.pop().ok_or("it closes a group that is not open")?;
            group.follow(None);
            let inner = std::mem::replace(&mut group, parent);
            group.follow(Some(inner.earlier.max(1)));
            out += ")";
        } else if parser.eat("|") {
            group.follow(None);
            out += "|";
        } else if parser.0.is_empty() {
            return if outer.is_empty() { Ok(out) } else { Err("it leaves a group open") };
        } else {
            push(&parser.atom(flags)?);
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignore_case: bool,
    multi_line: bool,
    dot_all: bool,
}

#[derive(Default)]
struct Group {
    flags: Flags,
    /// This is the product of the repetitions in the last piece, if there is a piece to repeat.
    last: Option<u32>,
    /// This is the largest such product among the pieces before it.
    earlier: u32,
}

impl Group {
    fn follow(&mut self, next: Option<u32>) {
        self.earlier = self.earlier.max(self.last.unwrap_or(0));
        self.last = next;
    }
}

/// The parser holds the text that it has yet to read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn take(&mut self, most: usize, wanted: impl Fn(char) -> bool) -> &'a str {
        let length = self.0.chars().take(most).take_while(|c| wanted(*c)).map(char::len_utf8).sum();
        let taken;
        (taken, self.0) = self.0.split_at(length);
        taken
    }

    fn until(&mut self, end: &str) -> Option<&'a str> {
        let taken;
        (taken, self.0) = self.0.split_once(end)?;
        Some(taken)
    }

    fn repetition(&mut self) -> Parsed<Option<(u32, Option<u32>)>> {
        let signs = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
        let sign = signs.into_iter().find_map(|(sign, bounds)| self.eat(sign).then_some(bounds));
        let Some((min, max)) = sign.or_else(|| self.braces()) else { return Ok(None) };
        self.eat("?");
        if max.is_some_and(|max| max < min) {
            return Err("it has a repetition whose bounds are in the wrong order");
        }
        Ok(Some((min, max)))
    }

    /// Reads `{2}`, `{2,}` or `{2,5}`. Any other brace stands for itself.
    fn braces(&mut self) -> Option<(u32, Option<u32>)> {
        let mut ahead = Parser(self.0.strip_prefix('{')?);
        let min = ahead.count()?;
        let max = match ahead.eat(",") {
            false => Some(min),
            true if ahead.0.starts_with('}') => None,
            true => Some(ahead.count()?),
        };
        self.0 = ahead.0.strip_prefix('}')?;
        Some((min, max))
    }

    fn count(&mut self) -> Option<u32> {
        let digits = self.take(usize::MAX, |c| c.is_ascii_digit());
        (digits == "0" || digits.starts_with(|c| c != '0'))
            .then(|| digits.parse().unwrap_or(u32::MAX))
    }

    /// Reads what follows a `(`. Returns the flags from here on, and whether a group opens.
    fn group_header(&mut self, mut flags: Flags) -> Parsed<(Flags, bool)> {
        if !self.eat("?") {
            return Ok((flags, true));
        }
        if ["=", "!", "<=", "<!"].iter().any(|sign| self.eat(sign)) {
            return Err("it has a look-ahead or a look-behind, which Go does not support");
        }
        if self.eat("P<") || self.eat("<") {
            let name = self.take(usize::MAX, |c| c.is_ascii_alphanumeric() || c == '_');
            return (!name.is_empty() && self.eat(">")).then_some((flags, true)).ok_or(BAD_GROUP);
        }
        for on in [true, false] {
            if on || self.eat("-") {
                let letters = self.take(usize::MAX, |c| "imsU".contains(c));
                if letters.is_empty() && !on {
                    return Err(BAD_GROUP);
                }
                let set = |letter, old| if letters.contains(letter) { on } else { old };
                flags.ignore_case = set('i', flags.ignore_case);
                flags.multi_line = set('m', flags.multi_line);
                flags.dot_all = set('s', flags.dot_all);
            }
        }
        let opens = self.eat(":");
        (opens || self.eat(")")).then_some((flags, opens)).ok_or(BAD_GROUP)
    }

    fn atom(&mut self, flags: Flags) -> Parsed<String> {
        let fixed = [
            ("^", if flags.multi_line { "(?m:^)" } else { r"\A" }),
            ("$", if flags.multi_line { "(?m:$)" } else { r"\z" }),
            (".", if flags.dot_all { "(?s:.)" } else { "." }),
            (r"\A", r"\A"),
            (r"\z", r"\z"),
            (r"\b", r"(?-u:\b)"),
            (r"\B", r"(?-u:\B)"),
        ];
        if let Some((_, translation)) = fixed.into_iter().find(|(sign, _)| self.eat(sign)) {
            return Ok(translation.into());
        }
        if self.eat("[") {
            return self.brackets();
        }
        self.escaped_class()?.map_or_else(|| self.character().map(|c| range(c, c)), Ok)
    }

    fn brackets(&mut self) -> Parsed<String> {
        let negation = if self.eat("^") { "^" } else { "" };
        let mut members = String::new();
        // Searching once keeps a long run of `[:` from taking quadratic time.
        let mut may_name_class = true;
        while members.is_empty() || !self.eat("]") {
            if may_name_class && let Some(mut ahead) = self.0.strip_prefix("[:").map(Parser) {
                if let Some(name) = ahead.until(":]") {
                    members += &posix_class(name)?;
                    self.0 = ahead.0;
                    continue;
                }
                may_name_class = false;
            }
            if let Some(class) = self.escaped_class()? {
                members += &class;
                continue;
            }
            let low = self.character()?;
            let is_range = !self.0.starts_with("-]") && self.eat("-");
            let high = if is_range { self.character()? } else { low };
            if high < low {
                return Err("it has a range whose ends are in the wrong order");
            }
            members += &range(low, high);
        }
        Ok(format!("[{negation}{members}]"))
    }

    fn escaped_class(&mut self) -> Parsed<Option<String>> {
        for (plain, negated, members) in
            [(r"\d", r"\D", "0-9"), (r"\s", r"\S", r"\t\n\f\r "), (r"\w", r"\W", "0-9A-Za-z_")]
        {
            if self.eat(plain) {
                return Ok(Some(format!("[{members}]")));
            } else if self.eat(negated) {
                return Ok(Some(format!("[^{members}]")));
            }
        }
        let negated = self.eat(r"\P");
        if !negated && !self.eat(r"\p") {
            return Ok(None);
        }
        let name = if self.eat("{") { self.until("}") } else { Some(self.take(1, |_| true)) };
        let name = name.ok_or(BAD_CLASS)?;
        let class = unicode_class(name.strip_prefix('^').unwrap_or(name)).ok_or(BAD_CLASS)?;
        Ok(Some(if negated == name.starts_with('^') { class } else { format!("[^{class}]") }))
    }

    /// Reads one code point, which an escape can make a surrogate.
    fn character(&mut self) -> Parsed<u32> {
        if !self.eat(r"\") {
            let next = self.take(1, |_| true).chars().next();
            return next.map(u32::from).ok_or("it leaves a bracket open");
        }
        let code = match self.take(3, |c| c.is_digit(8)) {
            "" if self.eat("x") => {
                let braced = self.eat("{");
                let digits =
                    self.take(if braced { usize::MAX } else { 2 }, |c| c.is_ascii_hexdigit());
                let is_whole = if braced { self.eat("}") } else { digits.len() == 2 };
                u32::from_str_radix(digits, 16).ok().filter(|code| is_whole && *code <= 0x10FFFF)
            }
            "" => match self.take(1, |c| c.is_ascii()).chars().next() {
                Some('a') => Some(7),
                Some(c) if c.is_ascii_alphanumeric() => "tnvfr".find(c).map(|at| 9 + at as u32),
                sign => sign.map(u32::from),
            },
            digits if digits.len() == 1 && digits != "0" => {
                return Err("it has a back-reference, which Go does not support");
            }
            digits => u32::from_str_radix(digits, 8).ok(),
        };
        code.ok_or(BAD_ESCAPE)
    }
}

/// The result means the same inside and outside brackets. No text holds a surrogate.
fn range(low: u32, high: u32) -> String {
    let low = char::from_u32(low).map_or(0xE000, u32::from);
    let high = char::from_u32(high).map_or(0xD7FF, u32::from);
    match low.cmp(&high) {
        std::cmp::Ordering::Less => format!(r"[\x{{{low:X}}}-\x{{{high:X}}}]"),
        std::cmp::Ordering::Equal => format!(r"\x{{{low:X}}}"),
        std::cmp::Ordering::Greater => NOTHING.into(),
    }
}

fn posix_class(name: &str) -> Parsed<String> {
    const NAMES: &str =
        "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
    let is_known = NAMES.split(' ').any(|known| known == name.strip_prefix('^').unwrap_or(name));
    is_known.then(|| format!("[[:{name}:]]")).ok_or(BAD_CLASS)
}

/// Go knows general categories and scripts, in any case and with any separators.
fn unicode_class(name: &str) -> Option<String> {
    let name = name.replace(['_', '-', ' '], "").to_ascii_lowercase();
    if name == "cs" || name == "surrogate" {
        return Some(NOTHING.into());
    }
    let is_word = name.bytes().all(|c| c.is_ascii_alphabetic()) && !name.starts_with("is");
    let classes = ["gc", "sc"].map(|property| format!(r"\p{{{property}={name}}}"));
    // Repeating it no times has the name looked up without an automaton being built.
    classes.into_iter().find(|class| is_word && Regex::new(&format!("{class}{{0}}")).is_ok())
}
