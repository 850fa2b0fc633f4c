//! Tests incidents, their routes and notifications, and their mitigation through BGP.

pub mod attacks;
mod bgp;
mod grouping;
mod notifications;
mod policy;
mod tuning;
