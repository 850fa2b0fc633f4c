//! Checks of the repository itself: the manual and the module structure.

mod layers;
mod transcripts;
