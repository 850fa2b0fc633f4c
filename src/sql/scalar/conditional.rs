//! CASE, `coalesce`, `least`, `greatest` and concatenation.
//!
//! These functions take any number of arguments, and can return a value even if an argument is NULL. The binder has
//! already converted the values that a function chooses from to a single type.

use std::hint::select_unpredictable;

use super::function::ScalarCall;
use super::row_loops::MAX_STRING_BYTES;
use crate::types::{Column, ScalarRef, simd};

/// The name of the call that [`case`] returns.
pub const CASE: &str = "case";
/// The name of the call that [`coalesce`] returns.
pub const COALESCE: &str = "coalesce";

/// Implements CASE. The arguments are `condition, result, condition, result, ..., else_result`.
pub fn case() -> ScalarCall {
    ScalarCall::new(CASE, |args, out| {
        let (branches, [else_result]) = args.as_chunks::<2>() else { return };
        // A NULL has the word 0, so a NULL condition counts as false.
        if out.ty.may_hold_bytes() {
            for row in 0..else_result.len() {
                let branch = branches.iter().find(|[condition, _]| condition.words[row] != 0);
                let result = branch.map_or(else_result, |[_, result]| result);
                out.push(result.scalar(row));
            }
            return;
        }

        // Inline values need no jump for each row. Start with the ELSE column, and apply the branches from the last to
        // the first, so that the first true condition determines the result.
        out.words.clone_from(&else_result.words);
        out.nulls.clone_from(&else_result.nulls);
        for [condition, result] in branches.iter().rev() {
            copy_selected_rows(result, condition.words.iter().map(|&word| word != 0), out);
        }
    })
}

/// Returns the first argument that is not NULL.
pub fn coalesce() -> ScalarCall {
    ScalarCall::new(COALESCE, |args, out| {
        let row_count = args[0].len();
        if out.ty.may_hold_bytes() {
            for row in 0..row_count {
                out.push(values_ignoring_nulls(args, row).next().unwrap_or(ScalarRef::Null));
            }
            return;
        }

        // As in `case`, inline values are applied from the last argument to the first.
        out.fill_constant(out.ty, ScalarRef::Null, row_count);
        for values in args.iter().rev() {
            if values.has_nulls() {
                copy_selected_rows(values, values.nulls.iter().map(|is_null| !is_null), out);
            } else {
                out.words.clone_from(&values.words);
                out.nulls.clear();
            }
        }
    })
}

/// Returns the smallest argument that is not NULL.
pub fn least() -> ScalarCall {
    row_by_row("least", |args, row| values_ignoring_nulls(args, row).min().unwrap_or(ScalarRef::Null))
}

/// Returns the largest argument that is not NULL.
pub fn greatest() -> ScalarCall {
    row_by_row("greatest", |args, row| values_ignoring_nulls(args, row).max().unwrap_or(ScalarRef::Null))
}

/// Joins strings. With `skips_nulls` the call is `concat`, which ignores NULL arguments. Otherwise the call is `||`,
/// which returns NULL if any argument is NULL.
pub fn concat(skips_nulls: bool) -> ScalarCall {
    let name = if skips_nulls { "concat" } else { "||" };
    ScalarCall::new(name, move |args, out| {
        let mut buffer = Vec::new();
        for row in 0..args[0].len() {
            let parts = || values_ignoring_nulls(args, row).map(ScalarRef::as_bytes);
            let propagates_null = !skips_nulls && args.iter().any(|column| column.is_null(row));
            if propagates_null || parts().map(<[u8]>::len).sum::<usize>() > MAX_STRING_BYTES {
                out.push(ScalarRef::Null);
                continue;
            }
            buffer.clear();
            for part in parts() {
                buffer.extend(part);
            }
            out.push(ScalarRef::Bytes(&buffer));
        }
    })
}

/// A call whose result in each row is the value that `choose` returns for that row.
fn row_by_row(name: &str, choose: for<'a> fn(&[&'a Column], usize) -> ScalarRef<'a>) -> ScalarCall {
    ScalarCall::new(name, move |args, out| {
        for row in 0..args[0].len() {
            out.push(choose(args, row));
        }
    })
}

/// The values of the arguments that are not NULL in `row`.
fn values_ignoring_nulls<'a>(args: &[&'a Column], row: usize) -> impl Iterator<Item = ScalarRef<'a>> {
    args.iter().filter(move |column| !column.is_null(row)).map(move |column| column.scalar(row))
}

/// Copies the rows for which `selection` is true from `source` to `out`. Both columns must hold only inline values.
///
/// The loops have no branches, so that the compiler vectorises them.
#[inline(always)]
fn copy_selected_rows(source: &Column, selection: impl Iterator<Item = bool> + Clone, out: &mut Column) {
    simd::dispatch(
        #[inline(always)]
        || {
            let words = out.words.iter_mut().zip(&source.words).zip(selection.clone());
            words.for_each(|((old, &new), is_selected)| *old = select_unpredictable(is_selected, new, *old));
            if source.has_nulls() {
                out.nulls.resize(out.words.len(), false);
                let nulls = out.nulls.iter_mut().zip(&source.nulls).zip(selection);
                nulls.for_each(|((old, &new), is_selected)| *old = select_unpredictable(is_selected, new, *old));
            } else {
                out.nulls.iter_mut().zip(selection).for_each(|(is_null, is_selected)| *is_null &= !is_selected);
            }
            // Drop the NULL mask if no row is NULL, because later kernels are faster without it.
            let has_nulls = out.nulls.iter().fold(false, |any, is_null| any | is_null);
            if !has_nulls {
                out.nulls.clear();
            }
        },
    );
}
