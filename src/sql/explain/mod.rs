//! Describes a plan, as text or as JSON.

mod json;
mod text;
