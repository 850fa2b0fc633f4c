//! The streams above the packet: connections and application messages.

mod connections;
mod dns_tls_http;
mod http_responses;
mod quic;
mod tcp_health;
