//! The reasons for which a registration is refused.

/// Why [`Extensions`](crate::Extensions) has refused a registration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RegistrationError {
    #[error("`{0}` is not a valid name; use letters, digits and underscores, and do not start with a digit")]
    InvalidName(String),
    #[error("the name `{0}` is already in use")]
    DuplicateName(String),
    #[error("the function `{0}` needs at least one parameter")]
    NoParameters(String),
}
