//! A reader that limits the size of each row or element, which bounds a parser's memory use.

use std::io::{self, Read};

/// Fails once more than `limit_mib` MiB are read without a call of [`LimitedReader::reset_byte_count`]
/// or a `reset_delimiter` byte.
pub(crate) struct LimitedReader<R> {
    inner: R,
    /// The name of the limited item in the error message, such as `a row`.
    item_name: &'static str,
    limit_mib: usize,
    reset_delimiter: Option<u8>,
    used_bytes: usize,
}

impl<R> LimitedReader<R> {
    pub fn new(
        inner: R,
        item_name: &'static str,
        limit_mib: usize,
        reset_delimiter: Option<u8>,
    ) -> Self {
        Self { inner, item_name, limit_mib, reset_delimiter, used_bytes: 0 }
    }

    /// Resets the count at the start of a new item.
    pub fn reset_byte_count(&mut self) {
        self.used_bytes = 0;
    }
}

impl<R: Read> Read for LimitedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.used_bytes > self.limit_mib << 20 {
            let Self { item_name, limit_mib, .. } = self;
            return Err(io::Error::other(format!(
                "{item_name} exceeds the limit of {limit_mib} MiB"
            )));
        }
        let count = self.inner.read(buffer)?;
        let has_delimiter = self
            .reset_delimiter
            .is_some_and(|byte| memchr::memchr(byte, &buffer[..count]).is_some());
        self.used_bytes = if has_delimiter { 0 } else { self.used_bytes + count };
        Ok(count)
    }
}
