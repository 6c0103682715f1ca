//! The trait for positioned reads from a file or from an object in a bucket.

use std::io;

use positioned_io::{ReadAt, Size};

/// A byte source that any number of threads can read at any offset.
pub trait RandomAccess: ReadAt + Size + Send + Sync + 'static {
    /// Returns the length in bytes.
    fn length(&self) -> io::Result<u64> {
        self.size()?
            .ok_or_else(|| io::Error::other("the input has no known size, expected a regular file"))
    }
}

impl<T: ReadAt + Size + Send + Sync + 'static> RandomAccess for T {}
