//! The keywords that restrict where a word can be a name, and the keywords of syntax that GSQL does not support.
//!
//! Most keywords appear in none of these lists. They are recognised only where the grammar expects them, so words such
//! as `end`, `filter` and `window` remain available as column names.

use super::diagnostic::closest_match;

/// Words that must be quoted to be used as names, because the grammar would otherwise be ambiguous.
pub const RESERVED: [&str; 17] = [
    "SELECT", "FROM", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "JOIN", "ON", "AS", "AND", "OR", "NOT", "IN", "IS",
    "BETWEEN", "NULL",
];

/// Words that can be names, but not aliases without AS. In that position, they start the next clause or statement.
pub const RESERVED_FOR_ALIAS: [&str; 19] = [
    "QUERY",
    "ALERT",
    "PARAM",
    "TABLE",
    "DEFINE",
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "CROSS",
    "USING",
    "UNION",
    "WITH",
    "QUALIFY",
    "CLOSING_WHEN",
    "DISTINCT",
    "SUPERGROUP",
    "CLEANING_WHEN",
    "CLEANING_BY",
];

/// Keywords of SQL and Gigascope that GSQL does not support, each with advice on what to write instead.
pub const UNSUPPORTED: [(&str, &str); 9] = [
    ("TIMEVAL", "write a duration such as 1500ms, or a time such as TIMESTAMP '2024-05-01T12:00:00Z'"),
    ("INTERSECT", "JOIN the two queries on their window and their other columns"),
    ("EXCEPT", "LEFT JOIN the two queries on their window and other columns, and keep rows whose right side IS NULL"),
    ("NATURAL", "list the common columns, as in `JOIN b USING (tb, srcIP)`"),
    ("EXISTS", "use a JOIN on the window, or FILTER_JOIN"),
    ("SEMI", "use FILTER_JOIN, which returns each left row that has a match once"),
    ("ANTI", "use LEFT JOIN, and keep the rows whose right side IS NULL"),
    ("ASOF", "JOIN on a range of time, and use QUALIFY to keep the closest match"),
    ("GROUPS", "use ROWS to count rows, or RANGE to measure a distance in the ORDER BY key"),
];

/// Shorter keywords are never suggested, because too many names are one edit away from `ON`, `AS` or `AND`.
const MIN_SUGGESTED_LENGTH: usize = 4;

pub fn is_reserved(word: &str) -> bool {
    RESERVED.iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
}

/// If `word` looks like a misspelt keyword, returns that keyword. For example, `FORM` returns `FROM`.
pub fn intended_keyword(word: &str) -> Option<&'static str> {
    let candidates = RESERVED.into_iter().chain(RESERVED_FOR_ALIAS);
    let keyword = closest_match(word, candidates.filter(|keyword| keyword.len() >= MIN_SUGGESTED_LENGTH))?;
    let is_misspelt = !word.eq_ignore_ascii_case(keyword) && word.len().abs_diff(keyword.len()) <= 1;
    is_misspelt.then_some(keyword)
}
