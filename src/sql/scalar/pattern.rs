//! LIKE and the `regexp_` functions.
//!
//! The patterns run on `regex_automata`, which is the engine of the `regex` crate and also reports its memory. The time
//! for a match is linear in the length of the string for every pattern.
//!
//! A pattern must be a constant, and is compiled once. The kernels here therefore read only their first argument, which
//! is the string. The other arguments are the constants that the call was built from.

use std::sync::Arc;

pub use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use super::function::ScalarCall;
use super::row_loops::{MAX_STRING_BYTES, map_strings_to_bool, map_to_string, map_to_substring};

/// The letters that are valid in the `options` argument of a `regexp_` function.
const OPTION_LETTERS: &str = "cisg";
/// The memory that the engine's bounded backtracker uses in each thread.
const BACKTRACKER_BYTES: usize = 256 << 10;

/// Compiles a regular expression. The error is a one-line reason. `options` can contain these letters:
///
/// | Letter | Effect |
/// |---|---|
/// | `c` | None, because matching is case-sensitive by default. The letter does not override `i`. |
/// | `i` | Ignores case. |
/// | `s` | Lets `.` match a newline. |
/// | `g` | None here. The binder passes it to [`replace`], which then replaces every match. |
///
/// `cache_bytes` bounds each of the caches that a thread fills while it searches.
pub fn compile(pattern: &str, options: &str, cache_bytes: usize) -> Result<Regex, String> {
    if let Some(unknown) = options.chars().find(|letter| !OPTION_LETTERS.contains(*letter)) {
        return Err(format!(
            "unknown option `{unknown}`; the options are c (case-sensitive), i (ignore case), \
             s (`.` matches a newline) and g (replace every match)"
        ));
    }
    // A payload need not be valid UTF-8, so a pattern may match any bytes.
    let syntax = syntax::Config::new()
        .utf8(false)
        .case_insensitive(options.contains('i'))
        .dot_matches_new_line(options.contains('s'));
    let config = Regex::config()
        .utf8_empty(false)
        .hybrid_cache_capacity(cache_bytes)
        .backtrack(cache_bytes >= BACKTRACKER_BYTES);
    Regex::builder().syntax(syntax).configure(config).build(pattern).map_err(|error| {
        if let Some(limit_bytes) = error.size_limit() {
            return format!("it compiles to more than {} MiB, which is the limit", limit_bytes >> 20);
        }
        // The last line of the crate's message is the reason. The lines before it repeat the pattern with carets.
        let message = error.syntax_error().map_or_else(|| error.to_string(), ToString::to_string);
        message.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

/// Translates a LIKE pattern to a regular expression that must match the whole string.
pub fn like_to_regex(pattern: &str, escape: Option<char>) -> String {
    let mut regex = String::from(r"\A");
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                // An escape character at the end of the pattern matches itself.
                let escaped = characters.next().unwrap_or(character);
                regex += &regex_syntax::escape(&escaped.to_string());
            }
            // `%` matches any bytes, because a payload need not be valid UTF-8.
            '%' => regex += "(?s-u:.*)",
            '_' => regex += "(?s:.)",
            _ => regex += &regex_syntax::escape(&character.to_string()),
        }
    }
    regex + r"\z"
}

/// A call that tests whether `regex` matches any part of the string.
pub fn matches(name: &str, regex: Arc<Regex>) -> ScalarCall {
    ScalarCall::new(name, move |args, out| map_strings_to_bool(args, out, |[text]| regex.is_match(text)))
}

/// A call that returns capture group `group` of the first match, or the empty string if that group did not match.
pub fn extract(regex: Arc<Regex>, group: usize) -> ScalarCall {
    ScalarCall::new("regexp_extract", move |args, out| {
        map_to_substring(args, out, |[text]| {
            let mut captures = regex.create_captures();
            regex.captures(text.as_bytes(), &mut captures);
            Some(captures.get_group(group).map_or(&[], |span| &text.as_bytes()[span.range()]))
        });
    })
}

/// A call that replaces the first match, or every match if `replaces_all`. In `replacement`, `\1` stands for group 1.
pub fn replace(regex: Arc<Regex>, replacement: &str, replaces_all: bool) -> ScalarCall {
    let template = replacement_template(replacement);
    let max_replacements = if replaces_all { usize::MAX } else { 1 };
    ScalarCall::new("regexp_replace", move |args, out| {
        map_to_string(args, out, |[text], buffer| {
            let text = text.as_bytes();
            let mut previous_end = 0;
            for captures in regex.captures_iter(text).take(max_replacements) {
                if buffer.len() > MAX_STRING_BYTES {
                    return None;
                }
                let whole_match = captures.get_match()?;
                buffer.extend(&text[previous_end..whole_match.start()]);
                captures.interpolate_bytes_into(text, template.as_bytes(), buffer);
                previous_end = whole_match.end();
            }
            buffer.extend(&text[previous_end..]);
            Some(())
        });
    })
}

/// Translates SQL's replacement syntax to the syntax of the `regex` crate. `\0` to `\9` become `${0}` to `${9}`, `\\`
/// becomes one backslash, and `$` is escaped.
fn replacement_template(replacement: &str) -> String {
    // An escaped backslash is hidden while the groups are translated, so that `\\1` is not read as group 1.
    const BACKSLASH_PLACEHOLDER: &str = "\0";
    let mut template = replacement.replace('$', "$$").replace(r"\\", BACKSLASH_PLACEHOLDER);
    for group in 0..=9 {
        template = template.replace(&format!(r"\{group}"), &format!("${{{group}}}"));
    }
    template.replace(BACKSLASH_PLACEHOLDER, r"\")
}
