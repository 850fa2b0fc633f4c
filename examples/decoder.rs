//! Builds the `wireql` command with the stream `NTP`, which has a row for each message of the Network Time Protocol.
//!
//! ```sh
//! cargo run --example decoder -- query -r ntp.pcap "SELECT srcIP, mode, count(*) FROM NTP GROUP BY srcIP, mode"
//! ```

use std::process::ExitCode;

use wireql::{
    DataType, DecodeError, Extensions, Packet, RegistrationError, RowWriter, Selection, StreamDecoder, StreamSchema,
    Transport, Value,
};

const NTP_PORT: u16 = 123;
const MODES: [&str; 8] = ["reserved", "active", "passive", "client", "server", "broadcast", "control", "private"];

struct NtpDecoder;

impl StreamDecoder for NtpDecoder {
    /// Each message is one datagram, so the decoder remembers nothing.
    type State = ();

    fn select(&self, packet: &Packet) -> Selection {
        let is_ntp = packet.source_port == NTP_PORT || packet.destination_port == NTP_PORT;
        if is_ntp { Selection::Packet } else { Selection::Skip }
    }

    fn decode(&self, _: &mut (), packet: &Packet, rows: &mut RowWriter) -> Result<(), DecodeError> {
        let &[first_byte, stratum, ..] = packet.payload else {
            return Err(if packet.is_truncated { DecodeError::Incomplete } else { DecodeError::Malformed });
        };
        let mode = usize::from(first_byte & 7);
        rows.push(|field| match field {
            "version" => Value::Integer((first_byte >> 3 & 7).into()),
            "mode" => MODES[mode].into(),
            // Control and private messages have another layout.
            "stratum" if mode < 6 => Value::Integer(stratum.into()),
            _ => Value::Null,
        })
    }
}

fn main() -> Result<ExitCode, RegistrationError> {
    let schema = StreamSchema::new("NTP", Transport::Udp)
        .description("NTP messages, to or from port 123")
        .field("version", DataType::Integer, "The version of NTP")
        .field("mode", DataType::String, "The kind of message, such as 'client'; a monlist reply is 'private'")
        .field("stratum", DataType::Integer, "The sender's distance from a reference clock");
    let mut extensions = Extensions::new();
    extensions.add_stream(schema, NtpDecoder)?;
    Ok(wireql::main_with(extensions))
}
