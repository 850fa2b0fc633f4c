//! Registers the streams `QUIC` and `HTTP_RESPONSE`.

use super::{Extensions, RegistrationError};
use crate::packet::app::{HttpResponseDecoder, QuicDecoder};

pub fn register(extensions: &mut Extensions) -> Result<(), RegistrationError> {
    extensions.add_stream(QuicDecoder::schema(), QuicDecoder)?;
    extensions.add_stream(HttpResponseDecoder::schema(), HttpResponseDecoder)
}
