//! The `append!` macro.

/// Appends formatted text to a `&mut String`. This is `write!` without the `Result`, which is always `Ok` for a string.
macro_rules! append {
    ($text:expr, $($format:tt)*) => {{
        let _ = std::fmt::Write::write_fmt($text, format_args!($($format)*));
    }};
}
pub(crate) use append;
