//! LIKE and regular expressions. Matching takes time in proportion to the text, whatever the pattern.

use regex::bytes::{Regex, RegexBuilder};

use super::ScalarCall;
use super::row_loops::{MAX_TEXT_BYTES, test, to_part, to_text};

/// `options` are letters: `i` ignores case, and `s` lets `.` match a line's end.
pub fn compile(pattern: &str, options: &str) -> Result<Regex, String> {
    if let Some(unknown) = options.chars().find(|letter| !"icsg".contains(*letter)) {
        return Err(format!("`{unknown}` is no option; they are i, s and g"));
    }
    let built = RegexBuilder::new(pattern)
        .case_insensitive(options.contains('i'))
        .dot_matches_new_line(options.contains('s'))
        .build();
    // The last line has the reason, and those before it draw the place.
    built.map_err(|error| error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned())
}

/// The regular expression that means what a LIKE pattern does.
pub fn of_like(pattern: &str, escape: Option<char>) -> String {
    let (mut regex, mut characters) = (String::from(r"\A"), pattern.chars());
    while let Some(c) = characters.next() {
        match c {
            _ if Some(c) == escape => regex += &regex::escape(&characters.next().unwrap_or(c).to_string()),
            // Any bytes, since a payload need not be text.
            '%' => regex += "(?s-u:.*)",
            '_' => regex += "(?s:.)",
            _ => regex += &regex::escape(&c.to_string()),
        }
    }
    regex + r"\z"
}

/// Each of these reads its first argument. The others are the constants that it was made from.
pub fn matches(name: &str, regex: Regex) -> ScalarCall {
    ScalarCall::new(name, move |arguments, out| {
        test(arguments, out, |[text]| regex.is_match(text));
    })
}

pub fn extract(regex: Regex, group: usize) -> ScalarCall {
    ScalarCall::new("regexp_extract", move |arguments, out| {
        to_part(arguments, out, |[text]| {
            Some(regex.captures(text.bytes()).and_then(|found| found.get(group)).map_or(&[], |part| part.as_bytes()))
        });
    })
}

/// In the replacement, `\1` is the first group.
pub fn replace(regex: Regex, replacement: &str, is_global: bool) -> ScalarCall {
    let mut template = replacement.replace('$', "$$").replace(r"\\", "\0");
    (0..10).for_each(|group| template = template.replace(&format!(r"\{group}"), &format!("${{{group}}}")));
    let template = template.replace('\0', r"\");
    ScalarCall::new("regexp_replace", move |arguments, out| {
        to_text(arguments, out, |[text], result| {
            let (text, mut copied) = (text.bytes(), 0);
            for found in regex.captures_iter(text).take(if is_global { usize::MAX } else { 1 }) {
                let whole = found.get(0).filter(|_| result.len() <= MAX_TEXT_BYTES)?;
                result.extend(&text[std::mem::replace(&mut copied, whole.end())..whole.start()]);
                found.expand(template.as_bytes(), result);
            }
            result.extend(&text[copied..]);
            Some(())
        });
    })
}
