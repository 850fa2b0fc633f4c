//! Builds the `wireql` command with the function `hops_travelled(ttl)`.
//!
//! ```sh
//! cargo run --example scalar_function -- query -r demo.pcap \
//!     "SELECT hops_travelled(ttl) AS hops, count(*) FROM IP GROUP BY hops"
//! ```

use std::process::ExitCode;

use wireql::{Arguments, DataType, Extensions, RegistrationError, Signature, Value};

/// Operating systems send their packets with one of these TTLs.
const INITIAL_TTLS: [i64; 4] = [32, 64, 128, 255];

fn hops_travelled(arguments: Arguments) -> Value {
    let ttl = arguments.integer(0);
    let initial = INITIAL_TTLS.into_iter().find(|initial| (0..=*initial).contains(&ttl));
    initial.map_or(Value::Null, |initial| Value::Integer(initial - ttl))
}

fn main() -> Result<ExitCode, RegistrationError> {
    let signature = Signature::new("hops_travelled", DataType::Integer)
        .parameter("ttl", DataType::Integer)
        .description("The likely number of routers that a packet has passed");
    let mut extensions = Extensions::new();
    extensions.add_function(signature, hops_travelled)?;
    Ok(wireql::main_with(extensions))
}
