//! Encodes a sequence of 64-bit words as little-endian bytes.

/// Iterates over the words in `bytes`. An incomplete word at the end is ignored.
pub fn decode_words(bytes: &[u8]) -> impl ExactSizeIterator<Item = u64> {
    let (words, _) = bytes.as_chunks();
    words.iter().map(|word| u64::from_le_bytes(*word))
}

/// Appends the words to `out`.
pub fn encode_words(words: &[u64], out: &mut Vec<u8>) {
    for word in words {
        out.extend(word.to_le_bytes());
    }
}
