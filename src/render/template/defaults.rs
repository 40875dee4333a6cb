//! Lets `default` and `is defined` cover a missing parent, while every other lookup stays strict.

use super::program::TRACE;
use super::scan::{self, Lexeme};

/// The tag's text, cut at the start of each token. A chain such as `vars.a.b[c]` that ends in
/// `default` or `is defined` has become `__.dig(vars.a, 'b', (c))`.
pub(super) fn rewrite(lexeme: &Lexeme, words: &[&str]) -> Vec<String> {
    let starts = || lexeme.tokens.iter().map(|(at, _)| *at).skip(1);
    let bounds = [0].into_iter().chain(starts()).zip(starts().chain([lexeme.text.len()]));
    let mut pieces: Vec<String> = bounds.map(|(from, to)| lexeme.text[from..to].into()).collect();
    let keywords = usize::from(lexeme.kind == scan::Kind::Statement);
    for root in (keywords..words.len()).filter(|at| is_root(words, *at)) {
        let mut steps = Vec::new();
        let mut end = root + 1;
        while let Some(last) = end_of_step(words, end) {
            steps.push((end, last));
            end = last + 1;
        }
        let is_covered = matches!(
            words[end..],
            ["|", "default" | "d", ..]
                | ["is", "defined" | "undefined", ..]
                | ["is", "not", "defined" | "undefined", ..]
        );
        if steps.len() < 2 || !is_covered {
            continue;
        }
        pieces[root].insert_str(0, &format!(" {TRACE}.dig("));
        for (first, last) in steps.into_iter().skip(1) {
            let word = words[last];
            let key = match word {
                "]" => ")".to_owned(),
                _ if word.starts_with(|c: char| c.is_ascii_digit()) => format!("{word})"),
                _ => format!("'{word}')"),
            };
            pieces[first] = pieces[first].replacen(words[first], ", (", 1);
            pieces[last] = pieces[last].replacen(word, &key, 1);
        }
        pieces[end - 1].push(')');
    }
    pieces
}

fn is_root(words: &[&str], at: usize) -> bool {
    scan::is_identifier(words[at])
        && !scan::is_operator(words[at])
        && words[at] != "else"
        && !matches!(words[..at], [.., "." | "|" | "is"] | [.., "is", "not"])
}

/// The last token of the attribute or subscript that starts at `first`. A slice is neither.
fn end_of_step(words: &[&str], first: usize) -> Option<usize> {
    match words.get(first..)? {
        [".", name, ..] if name.starts_with(scan::is_word) => Some(first + 1),
        ["[", inside @ ..] => {
            let mut depth = 0;
            let last = inside.iter().position(|word| {
                depth += scan::nesting(word);
                depth < 0 || depth == 0 && *word == ":"
            })?;
            (last > 0 && inside[last] == "]").then_some(first + 1 + last)
        }
        _ => None,
    }
}
