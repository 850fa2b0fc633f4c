//! Recognises compressed captures by their first bytes, and decompresses them.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

use super::error::FileChanged;

/// The bytes of a capture that can only be read in order.
pub type ByteSource = Box<dyn Read + Send>;

const BUFFER_BYTES: usize = 128 << 10;
/// A file can make its decompressor keep at most 2^27 bytes (128 MiB) of history. That is enough for files that were
/// compressed with `xz -9` or `zstd --long`.
const MAX_WINDOW_LOG: u32 = 27;
/// The limit of the xz decoder also covers the decoder's own state, so it has 1 MiB in addition to the history.
const XZ_MEMORY_LIMIT_BYTES: u64 = (1 << MAX_WINDOW_LOG) + (1 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Lz4,
    Bzip2,
}

impl Compression {
    /// Recognises a compression format by the first bytes of a file.
    pub fn detect(header: &[u8]) -> Option<Compression> {
        Some(match header {
            [0x1f, 0x8b, ..] => Compression::Gzip,
            // The second pattern is a skippable frame, which starts the output of pzstd.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Compression::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Compression::Xz,
            // The second pattern is the legacy format.
            [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Compression::Lz4,
            [b'B', b'Z', b'h', ..] => Compression::Bzip2,
            _ => return None,
        })
    }

    /// Returns a reader of the decompressed data. `compressed` may consist of several concatenated files.
    pub fn decompress(self, compressed: impl Read + Send + 'static) -> io::Result<ByteSource> {
        let compressed = BufReader::with_capacity(BUFFER_BYTES, compressed);
        let decoder: ByteSource = match self {
            Compression::Gzip => Box::new(MultiGzipDecoder { member: Some(GzDecoder::new(compressed)) }),
            Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(compressed)),
            Compression::Lz4 => Box::new(MultiLz4Decoder { decoder: lz4_flex::frame::FrameDecoder::new(compressed) }),
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(compressed)?;
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                Box::new(decoder)
            }
            Compression::Xz => {
                let stream =
                    liblzma::stream::Stream::new_stream_decoder(XZ_MEMORY_LIMIT_BYTES, liblzma::stream::CONCATENATED)?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(compressed, stream))
            }
        };
        Ok(Box::new(Decompressor { compression: self, decoder: BufReader::with_capacity(BUFFER_BYTES, decoder) }))
    }

    fn name(self) -> &'static str {
        match self {
            Compression::Gzip => "gzip",
            Compression::Zstd => "zstd",
            Compression::Xz => "xz",
            Compression::Lz4 => "lz4",
            Compression::Bzip2 => "bzip2",
        }
    }

    /// Rewords a decoder's error for the user.
    fn explain_error(self, error: io::Error) -> io::Error {
        // Errors from the underlying file stay as they are. So does truncation, which the caller detects by its kind.
        let is_from_file =
            error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<FileChanged>());
        if is_from_file || error.kind() == io::ErrorKind::UnexpectedEof {
            return error;
        }
        let name = self.name();
        io::Error::other(if error.to_string().contains("memory") {
            format!(
                "its {name} data needs more memory than the limit of 128 MiB; \
                 unpack it with {name}, and pipe the output into `-r -`"
            )
        } else {
            format!("its {name} data cannot be unpacked: {error}")
        })
    }
}

/// Wraps any decoder in order to buffer its output and to reword its errors.
struct Decompressor {
    compression: Compression,
    decoder: BufReader<ByteSource>,
}

impl Read for Decompressor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // When a decoder finds corrupt data, the output of that whole call is lost. Reading only through `fill_buf`
        // gives every call the same size, so the amount lost does not depend on the size of the caller's buffer.
        let mut available = self.decoder.fill_buf().map_err(|error| self.compression.explain_error(error))?;
        let length = available.read(buffer)?;
        self.decoder.consume(length);
        Ok(length)
    }
}

/// Decodes concatenated gzip members. Unlike `flate2`'s `MultiGzDecoder`, this decoder skips zeros after a member, with
/// which a tape or a disk may pad a file.
struct MultiGzipDecoder<R: BufRead> {
    /// The decoder of the current member, or `None` at the end of the file.
    member: Option<GzDecoder<R>>,
}

impl<R: BufRead> Read for MultiGzipDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.member {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            // The member has ended. It is followed by the end of the file, by padding, or by another member.
            let following = member.get_mut().fill_buf()?;
            let padding = following.iter().take_while(|&&byte| byte == 0).count();
            if following.is_empty() {
                self.member = None;
            } else if padding > 0 {
                member.get_mut().consume(padding);
            } else {
                self.member = self.member.take().map(|finished| GzDecoder::new(finished.into_inner()));
            }
        }
        Ok(0)
    }
}

/// Decodes concatenated lz4 frames. The `lz4_flex` decoder reports the end of each frame as the end of the file.
struct MultiLz4Decoder<R: BufRead> {
    decoder: lz4_flex::frame::FrameDecoder<R>,
}

impl<R: BufRead> Read for MultiLz4Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.decoder.read(buffer)?;
            if length > 0 || buffer.is_empty() || self.decoder.get_mut().fill_buf()?.is_empty() {
                return Ok(length);
            }
        }
    }
}
