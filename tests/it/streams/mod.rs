//! The streams above the packet: connections, application messages and flow exports.

mod connections;
mod dns_tls_http;
mod flow_exports;
