//! Parses the entries of GROUP BY, and expands ROLLUP and CUBE into grouping sets.
//!
//! An *element* is a single key, or a list of keys in parentheses. A grouping set includes either all the keys of an
//! element or none of them. For example, `ROLLUP (a, (b, c))` has two elements, and expands to the sets `(a, b, c)`,
//! `(a)` and `()`.

use super::ast::{ExprWithAlias, GroupByItem};
use super::cursor::{ParseResult, Parser};
use super::diagnostic::Diagnostic;
use super::lexer::TokenKind;

/// The maximum number of grouping sets in one query. Each set becomes a stage of the plan.
pub const MAX_GROUPING_SETS: usize = 256;

/// A CUBE of n elements has 2^n grouping sets.
const MAX_CUBE_ELEMENTS: usize = MAX_GROUPING_SETS.ilog2() as usize;

/// The syntax that turns a list of elements into grouping sets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GroupingSyntax {
    /// Every prefix of the list is a set.
    Rollup,
    /// Every subset of the list is a set.
    Cube,
    /// Every element is a set.
    GroupingSets,
}

impl GroupingSyntax {
    /// Returns the grouping sets. Both an element and a set are lists of key indexes.
    fn expand(self, elements: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
        let count = elements.len();
        match self {
            GroupingSyntax::Rollup => (0..=count).rev().map(|length| elements[..length].concat()).collect(),
            GroupingSyntax::Cube => {
                // Bit i of the mask selects element i.
                let subset = |mask: usize| {
                    let selected = (0..count).filter(|index| (mask >> index) & 1 == 1);
                    selected.flat_map(|index| elements[index].clone()).collect()
                };
                (0..1 << count).rev().map(subset).collect()
            }
            GroupingSyntax::GroupingSets => elements,
        }
    }
}

impl Parser<'_> {
    pub fn parse_group_by_item(&mut self) -> ParseResult<GroupByItem> {
        let start = self.current_span();
        let Some(syntax) = self.consume_grouping_syntax() else {
            let keys = self.parse_grouping_element()?;
            return Ok(GroupByItem { sets: vec![(0..keys.len()).collect()], keys });
        };

        let mut keys = Vec::new();
        let mut elements: Vec<Vec<usize>> = Vec::new();
        for element_keys in self.parse_parenthesised_list(Self::parse_grouping_element)? {
            elements.push((keys.len()..keys.len() + element_keys.len()).collect());
            keys.extend(element_keys);
        }
        let is_too_large = elements.len() >= MAX_GROUPING_SETS
            || (syntax == GroupingSyntax::Cube && elements.len() > MAX_CUBE_ELEMENTS);
        if is_too_large {
            return Err(Diagnostic::new(start, format!("a query may have at most {MAX_GROUPING_SETS} grouping sets")));
        }
        Ok(GroupByItem { keys, sets: syntax.expand(elements) })
    }

    /// Consumes ROLLUP, CUBE, GROUPING SETS or GROUPING_SETS. A single word that no `(` follows is a column name.
    fn consume_grouping_syntax(&mut self) -> Option<GroupingSyntax> {
        if self.consume_sequence(&["GROUPING", "SETS"]) {
            Some(GroupingSyntax::GroupingSets)
        } else if !self.peek_nth_is(1, "(") {
            None
        } else if self.consume("ROLLUP") {
            Some(GroupingSyntax::Rollup)
        } else if self.consume("CUBE") {
            Some(GroupingSyntax::Cube)
        } else if self.consume("GROUPING_SETS") {
            Some(GroupingSyntax::GroupingSets)
        } else {
            None
        }
    }

    /// Parses a single key, `(key, ...)` or `()`.
    fn parse_grouping_element(&mut self) -> ParseResult<Vec<ExprWithAlias>> {
        if self.consume_sequence(&["(", ")"]) {
            return Ok(Vec::new());
        }
        // The token after the parentheses distinguishes the list `(a, b)` from the expression `(a + b) / 2`.
        let is_list = self.offset_after_parentheses().is_some_and(|n| {
            self.peek_nth_is_any(n, &[",", ")", ";", "HAVING", "ORDER", "LIMIT"]) || *self.peek_nth(n) == TokenKind::End
        });
        if is_list {
            self.parse_parenthesised_list(Self::parse_expr_with_alias)
        } else {
            Ok(vec![self.parse_expr_with_alias()?])
        }
    }
}
