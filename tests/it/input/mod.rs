//! Reading capture files and table files.

mod input_clock;
mod mirror_ports;
mod multiple_files;
mod single_file;
mod table_files;
