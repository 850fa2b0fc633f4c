//! Output files.

mod pcap_writer;
mod rotation;
