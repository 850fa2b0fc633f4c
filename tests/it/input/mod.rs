//! Reading capture files and table files.

mod included_files;
mod input_clock;
mod mirror_ports;
mod multiple_files;
mod single_file;
mod table_files;
