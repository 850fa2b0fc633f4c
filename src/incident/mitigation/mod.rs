//! Decides which BGP routes the open incidents call for, and for how long.
//!
//! | File | Job |
//! |---|---|
//! | `policy.rs` | The settings, and the guards that every route must pass |
//! | `flowspec.rs` | Chooses the Flowspec rules for an attack |
//! | `mitigator.rs` | Applies the policy to the incidents, and passes the routes to the BGP speaker |
//! | `audit.rs` | Records every change |

mod audit;
mod flowspec;
mod mitigator;
mod policy;

pub use audit::{AUDIT_FORMAT_VERSION, AuditLog, MITIGATION_EVENT};
pub use mitigator::Mitigator;
pub use policy::{Guards, MitigationPolicy};
