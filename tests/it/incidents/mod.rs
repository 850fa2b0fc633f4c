//! Tests incidents, their routes and notifications, and their mitigation through BGP.

pub mod attacks;
pub mod bgp;
mod grouping;
mod notifications;
pub mod policy;
mod tuning;
