//! Reading capture files.

mod input_clock;
mod mirror_ports;
mod multiple_files;
mod single_file;
