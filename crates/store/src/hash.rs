//! Computes the hexadecimal SHA-256 digests by which objects are named.

use std::io::{self, BufReader, Read};

use sha2::{Digest, Sha256};
pub use tochi_model::sha256;

const READ_BUFFER_BYTES: usize = 128 << 10;

/// A reader that computes the SHA-256 of all bytes that are read through it.
pub struct HashingReader<R> {
    inner: R,
    hasher: Sha256,
}

impl<R: Read> HashingReader<R> {
    pub fn new(inner: R) -> Self {
        Self { inner, hasher: Sha256::new() }
    }

    /// Reads the remaining input, and returns the SHA-256 of the whole input in hexadecimal.
    pub fn finish(&mut self) -> io::Result<String> {
        io::copy(&mut BufReader::with_capacity(READ_BUFFER_BYTES, &mut *self), &mut io::sink())?;
        Ok(hex::encode(self.hasher.clone().finalize()))
    }
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..byte_count]);
        Ok(byte_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finish_includes_the_bytes_that_were_not_read() {
        let mut reader = HashingReader::new(&b"abcdef"[..]);
        reader.read_exact(&mut [0; 2]).unwrap();
        assert_eq!(reader.finish().unwrap(), sha256("abcdef"));
    }
}
