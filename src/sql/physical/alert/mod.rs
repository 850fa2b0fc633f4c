//! The parts of a plan that concern alerts.
//!
//! The binder collects the options of an ALERT statement in [`AlertOptions`]. Once the alert's columns are known, the
//! compiler resolves those options into the [`Receivers`], the [`MessagePart`]s and the [`LifeCycle`] of its output.
//! The top-level `alert` module acts on them at run time.

mod key_lineage;
mod life_cycle;
mod options;
mod protected;
mod routes;
mod severity;
mod subject;

pub use key_lineage::{KeyLineage, KeyPart};
pub use life_cycle::{LifeCycle, RankColumn};
pub use options::{AlertOptions, MessagePart, PcapOption, Receivers, SYSLOG_RECEIVER};
pub use protected::ProtectedAddresses;
pub use routes::{NotificationRoute, RouteQuery, Routing};
pub use severity::{SEVERITIES, SEVERITY_ERROR, SEVERITY_NOTICE, SEVERITY_WARNING, severity_name};
pub use subject::{AlertSubject, SubjectRole};
