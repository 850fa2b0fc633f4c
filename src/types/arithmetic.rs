//! The semantics of GSQL's arithmetic, bitwise and comparison operators.
//!
//! Constant folding and the batch kernels both use these definitions, so they always compute the same results.

/// A binary arithmetic or bitwise operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    /// Division by a positive divisor, rounded towards minus infinity. GSQL has no syntax for this operator. The
    /// planner uses it to compute the window that a time falls in.
    FloorDivide,
}

impl Arithmetic {
    /// Applies the operator to two integers. Returns `None`, which means NULL, on overflow, on division by zero and for
    /// a negative shift. The result never wraps around, and the function never panics.
    #[inline(always)]
    pub fn apply_to_integers(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
            Self::FloorDivide => a.checked_div_euclid(b),
            // `checked_rem` would reject `i64::MIN % -1`, whose result is 0.
            Self::Remainder => (b != 0).then(|| a.wrapping_rem(b)),
            Self::And => Some(a & b),
            Self::Or => Some(a | b),
            Self::Xor => Some(a ^ b),
            Self::ShiftLeft if b >= 0 => (i128::from(a) << b.min(64)).try_into().ok(),
            Self::ShiftRight if b >= 0 => Some(a >> b.min(63)),
            Self::ShiftLeft | Self::ShiftRight => None,
        }
    }

    /// Applies the operator to two floats. The operators that are defined only for integers return NaN, which becomes
    /// NULL, but the type checker never lets a float reach them.
    #[inline(always)]
    pub fn apply_to_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
            _ => f64::NAN,
        }
    }

    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight)
    }

    /// Returns the operator as it is printed in an expression.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::FloorDivide => "div",
            Self::Remainder => "%",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::ShiftLeft => "<<",
            Self::ShiftRight => ">>",
        }
    }
}

/// A comparison operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// Returns whether the comparison of `a` with `b` is true.
    #[inline(always)]
    pub fn holds<T: Ord>(self, a: T, b: T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
        }
    }

    /// Returns the operator as it is printed in an expression.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::NotEqual => "<>",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }
}
