//! Output files and the log.

mod log;
mod pcap_writer;
mod rotation;
