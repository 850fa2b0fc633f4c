//! Compressed captures, told by their first bytes.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

use super::regular_file::Changed;

pub type ByteSource = Box<dyn Read + Send>;

const BUFFER_BYTES: usize = 128 << 10;
/// The most history that a file can make its decompressor keep: what `xz -9` and `zstd --long` need.
const WINDOW_LOG: u32 = 27;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Lz4,
    Bzip2,
}

impl Compression {
    pub fn of(header: &[u8]) -> Option<Compression> {
        Some(match header {
            [0x1f, 0x8b, ..] => Compression::Gzip,
            // The second is a frame to be skipped, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Compression::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Compression::Xz,
            [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Compression::Lz4,
            [b'B', b'Z', b'h', ..] => Compression::Bzip2,
            _ => return None,
        })
    }

    /// The content of `packed`, which may be several compressed files one after another.
    pub fn unpack(self, packed: impl Read + Send + 'static) -> io::Result<ByteSource> {
        let packed = BufReader::with_capacity(BUFFER_BYTES, packed);
        let (name, decoder): (_, ByteSource) = match self {
            Compression::Gzip => ("gzip", Box::new(GzipMembers(Some(GzDecoder::new(packed))))),
            Compression::Bzip2 => ("bzip2", Box::new(bzip2::bufread::MultiBzDecoder::new(packed))),
            Compression::Lz4 => ("lz4", Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(packed)))),
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                decoder.window_log_max(WINDOW_LOG)?;
                ("zstd", Box::new(decoder))
            }
            Compression::Xz => {
                // The limit is on the decoder's own state too.
                let stream = liblzma::stream::Stream::new_stream_decoder(
                    (1 << WINDOW_LOG) + (1 << 20),
                    liblzma::stream::CONCATENATED,
                )?;
                ("xz", Box::new(liblzma::bufread::XzDecoder::new_stream(packed, stream)))
            }
        };
        Ok(Box::new(Decompressed { name, decoder: BufReader::with_capacity(BUFFER_BYTES, decoder) }))
    }
}

struct Decompressed {
    name: &'static str,
    decoder: BufReader<ByteSource>,
}

impl Read for Decompressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Damage takes the rest of one read with it, so every read has the same size whoever asks.
        let mut ready = self.decoder.fill_buf().map_err(|error| {
            let is_the_files = error.raw_os_error().is_some() || error.get_ref().is_some_and(|e| e.is::<Changed>());
            match is_the_files || error.kind() == io::ErrorKind::UnexpectedEof {
                true => error,
                false if error.to_string().contains("memory") => io::Error::other(format!(
                    "its {} data needs more memory than the limit of 128 MiB; unpack it into `-r -`",
                    self.name
                )),
                false => io::Error::other(format!("its {} data cannot be unpacked: {error}", self.name)),
            }
        })?;
        let length = ready.read(buffer)?;
        self.decoder.consume(length);
        Ok(length)
    }
}

/// Unlike the crate's own, this passes over the zeros with which a tape or a disk may pad a file.
struct GzipMembers<R: BufRead>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let rest = member.get_mut().fill_buf()?;
            match (rest.len(), rest.iter().take_while(|&&byte| byte == 0).count()) {
                (0, _) => self.0 = None,
                (_, 0) => self.0 = self.0.take().map(|member| GzDecoder::new(member.into_inner())),
                (_, zeros) => member.get_mut().consume(zeros),
            }
        }
        Ok(0)
    }
}

/// The decoder reports the end of each frame as the end of the file.
struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.0.read(buffer)?;
            if length > 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
        }
    }
}
