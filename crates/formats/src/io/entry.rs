//! [`FileEntry`], a readable file that is on disk or is a member of a ZIP archive.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::bufread::{DeflateDecoder, MultiGzDecoder};
use rawzip::{FileReader, RangeReader};
use tempfile::NamedTempFile;
use tochi_model::InputError;

use super::charset::TextEncoding;
use super::zip::{ChecksumReader, Compression, ZipMember};
use crate::Result;

/// A buffer size that keeps system calls rare and still fits in the CPU cache.
pub(crate) const READ_BUFFER_BYTES: usize = 128 << 10;
/// The first two bytes of a gzip stream.
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// An input file, on disk or inside a ZIP archive. It can be opened any number of times.
#[derive(Debug, Clone)]
pub struct FileEntry {
    /// The path as the user gave it, for messages.
    display_path: String,
    /// The file name or the path from the outermost ZIP archive, for provenance.
    location: String,
    /// The full path through all directories and ZIP archives, for source detection.
    path: String,
    /// The uncompressed size in bytes.
    size: u64,
    content: Content,
    /// The archive that contains this file, if any.
    zip: Option<Arc<FileEntry>>,
    /// The encoding that the user requests, which overrides any declaration.
    encoding: Option<TextEncoding>,
    /// The encoding that the file's HTTP response declares.
    http_charset: Option<TextEncoding>,
}

#[derive(Debug, Clone)]
enum Content {
    /// A file that is opened on each read, since a directory may have more files than the open-file limit.
    Path(PathBuf),
    /// A file that is already open.
    File(Arc<FileReader>),
    /// A gzip-compressed file and its compressed size.
    Gzip(Arc<FileReader>, u64),
    Member(Member),
}

/// The position of a ZIP member's compressed bytes in its archive.
#[derive(Debug, Clone)]
struct Member {
    file: Arc<FileReader>,
    range: Range<u64>,
    compression: Compression,
    crc: u32,
}

impl FileEntry {
    /// Creates an entry for the file at `path`.
    pub fn from_path(path: &Path) -> Result<Self> {
        let convert_error = |error| InputError::new(path.display(), error);
        let directory = std::path::absolute(path).map_err(convert_error)?.with_file_name("");
        let location = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let canonical_path = directory.canonicalize().map_err(convert_error)?.join(&location);
        Ok(Self {
            display_path: path.display().to_string(),
            path: canonical_path.to_string_lossy().replace('\\', "/"),
            size: path.metadata().map_err(convert_error)?.len(),
            location,
            content: Content::Path(path.to_owned()),
            zip: None,
            encoding: None,
            http_charset: None,
        })
    }

    /// Creates an entry for an open `file`. `size` is the uncompressed size, even if `is_gzipped`.
    pub fn from_file(location: &str, size: u64, file: File, is_gzipped: bool) -> io::Result<Self> {
        let stored_size = file.metadata()?.len();
        let file = Arc::new(FileReader::from(file));
        Ok(Self {
            display_path: location.to_owned(),
            location: location.to_owned(),
            path: location.to_owned(),
            size,
            content: if is_gzipped {
                Content::Gzip(file, stored_size)
            } else {
                Content::File(file)
            },
            zip: None,
            encoding: None,
            http_charset: None,
        })
    }

    #[cfg(test)]
    pub(crate) fn from_bytes(location: &str, mut bytes: &[u8]) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        let size = io::copy(&mut bytes, &mut file).unwrap();
        Self::from_file(location, size, file, false).unwrap()
    }

    /// Creates an entry for `member`, whose local header is at offset `start` in `file`.
    pub(crate) fn from_zip_member(
        zip: &Arc<Self>,
        member: &ZipMember,
        file: &Arc<FileReader>,
        start: u64,
    ) -> Result<Self> {
        let range = member
            .find_data_range(file, start)
            .map_err(|error| zip.error(format!("the file is not a valid ZIP archive ({error})")))?;
        let ZipMember { name, size, crc, compression, .. } = member;
        Ok(Self {
            display_path: format!("{}/{name}", zip.display_path),
            location: format!("{}/{name}", zip.location),
            path: format!("{}/{name}", zip.path),
            size: *size,
            content: Content::Member(Member {
                file: Arc::clone(file),
                range,
                compression: *compression,
                crc: *crc,
            }),
            zip: Some(Arc::clone(zip)),
            encoding: zip.encoding,
            http_charset: None,
        })
    }

    /// Creates an entry for `member` of the remote archive named `zip`. The file `span` contains only the
    /// archive's bytes in the range [`ZipMember::span`].
    pub fn from_downloaded_member(zip: &str, member: &ZipMember, span: File) -> Result<Self> {
        let zip = Self::from_file(zip, member.span.end - member.span.start, span, false)
            .map_err(|error| InputError::new(zip, error))?;
        let file = zip.open_shared()?;
        Ok(Self { zip: None, ..Self::from_zip_member(&Arc::new(zip), member, &file, 0)? })
    }

    /// Replaces the location that provenance records with `stem` and the file's extension.
    pub fn with_location_stem(self, stem: &str) -> Self {
        let extension = self.name().rsplit('.').next().unwrap_or_default().to_lowercase();
        Self { location: format!("{stem}.{extension}"), ..self }
    }

    /// Sets the encoding that the user requests for the text. The members of a ZIP archive inherit it.
    pub fn with_encoding(self, encoding: Option<TextEncoding>) -> Self {
        Self { encoding, ..self }
    }

    /// Returns the encoding that the user requests, if any.
    pub fn encoding(&self) -> Option<TextEncoding> {
        self.encoding
    }

    pub(super) fn with_http_charset(self, http_charset: Option<TextEncoding>) -> Self {
        Self { http_charset, ..self }
    }

    pub(super) fn http_charset(&self) -> Option<TextEncoding> {
        self.http_charset
    }

    /// Returns the file name, or the path from the outermost ZIP archive, for provenance.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Returns the canonical path, which identifies the file however it was specified.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Iterates over the names of the enclosing directories and ZIP archives, innermost first.
    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        self.path.rsplit('/').skip(1)
    }

    /// Returns the file name with its extension.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the lowercase path without its extension, which the parts of a Shapefile share.
    pub fn path_stem(&self) -> String {
        self.path.rsplit_once('.').map_or(&*self.path, |(stem, _)| stem).to_lowercase()
    }

    /// Returns whether the file name ends in a dot and `extension`, ignoring ASCII case.
    pub fn has_extension(&self, extension: &str) -> bool {
        self.name()
            .rsplit_once('.')
            .is_some_and(|(_, actual)| actual.eq_ignore_ascii_case(extension))
    }

    /// Returns the uncompressed size in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns the ZIP archive that contains this file, if any.
    pub fn zip(&self) -> Option<&Self> {
        self.zip.as_deref()
    }

    /// Creates an error that names this file.
    pub fn error(&self, cause: impl Display) -> InputError {
        InputError::new(self, cause)
    }

    /// Opens the decompressed bytes. Reading to the end fails if a ZIP member is truncated or corrupt.
    pub fn open(&self) -> Result<BufReader<Box<dyn Read + Send>>> {
        let open_range = |file: &Arc<FileReader>, range| {
            BufReader::with_capacity(
                READ_BUFFER_BYTES / 4,
                RangeReader::new(Arc::clone(file), range),
            )
        };
        let reader: Box<dyn Read + Send> = match &self.content {
            Content::Path(path) => Box::new(File::open(path).map_err(|error| self.error(error))?),
            Content::File(file) => Box::new(open_range(file, 0..self.size)),
            Content::Gzip(file, stored_size) => {
                Box::new(MultiGzDecoder::new(open_range(file, 0..*stored_size)))
            }
            Content::Member(member) => {
                let compressed = open_range(&member.file, member.range.clone());
                let inner: Box<dyn Read + Send> = match member.compression {
                    Compression::Stored => Box::new(compressed),
                    Compression::Deflate => Box::new(DeflateDecoder::new(compressed)),
                    Compression::Encrypted => {
                        return Err(
                            self.error("the ZIP member is encrypted; extract the archive first")
                        );
                    }
                    Compression::TooLarge => {
                        return Err(self.error(
                            "the uncompressed size exceeds the limit of 16 GiB, or of 300 times the compressed size",
                        ));
                    }
                    Compression::Other => {
                        return Err(self.error(
                            "unsupported compression method, expected Store or Deflate; extract the archive first",
                        ));
                    }
                };
                Box::new(ChecksumReader::new(inner, self.size, member.crc))
            }
        };
        Ok(BufReader::with_capacity(READ_BUFFER_BYTES, reader))
    }

    /// Reads up to `length` bytes from the start of the file.
    pub fn read_head(&self, length: u64) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        let mut reader = self.open()?.into_inner().take(length);
        reader.read_to_end(&mut head).map_err(|error| self.error(error))?;
        Ok(head)
    }

    /// Returns whether the bytes that [`FileEntry::open`] reads are a gzip stream.
    pub(crate) fn has_gzip_magic(&self) -> Result<bool> {
        Ok(self.read_head(GZIP_MAGIC.len() as u64)? == GZIP_MAGIC)
    }

    /// Wraps a deflated ZIP member as a gzip stream without recompressing. Other files give `None`.
    pub fn open_as_gzip(&self) -> Option<impl Read + use<>> {
        // The magic number, method 8 (deflate), no flags or timestamp, and an unknown operating system.
        const HEADER: &[u8] = &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
        let Content::Member(member @ Member { compression: Compression::Deflate, .. }) =
            &self.content
        else {
            return None;
        };
        let body = RangeReader::new(Arc::clone(&member.file), member.range.clone());
        let trailer = [member.crc.to_le_bytes(), (self.size as u32).to_le_bytes()].concat();
        Some(HEADER.chain(body).chain(io::Cursor::new(trailer)))
    }

    /// Finds the file on disk with the same stem and `extension`, in lower or upper case.
    pub fn find_sibling(&self, extension: &str) -> Option<Self> {
        let Content::Path(path) = &self.content else { return None };
        [extension, &extension.to_uppercase()]
            .iter()
            .find_map(|candidate| Self::from_path(&path.with_extension(candidate)).ok())
    }

    /// Returns the CRC-32 of a ZIP member.
    pub(crate) fn checksum(&self) -> Option<u32> {
        if let Content::Member(member) = &self.content { Some(member.crc) } else { None }
    }

    /// Returns a path to the file's bytes, copying them to a temporary file if necessary.
    pub fn materialize(&self) -> Result<LocalFile> {
        if let Content::Path(path) = &self.content {
            return Ok(LocalFile::Original(path.clone()));
        }
        let mut bytes = self.open()?;
        let copy =
            NamedTempFile::new().and_then(|mut copy| io::copy(&mut bytes, &mut copy).map(|_| copy));
        Ok(LocalFile::Temporary(copy.map_err(|error| self.error(error))?))
    }

    /// Opens the bytes as a seekable file, copying them to a temporary file if necessary.
    pub(crate) fn open_seekable(&self) -> Result<File> {
        File::open(self.materialize()?.path()).map_err(|error| self.error(error))
    }

    /// Opens the bytes for positioned reads from several threads.
    pub(crate) fn open_shared(&self) -> Result<Arc<FileReader>> {
        match &self.content {
            Content::File(file) => Ok(Arc::clone(file)),
            _ => Ok(Arc::new(self.open_seekable()?.into())),
        }
    }
}

/// A file on disk with the bytes of a [`FileEntry`]. A temporary copy is deleted on drop.
pub enum LocalFile {
    Original(PathBuf),
    Temporary(NamedTempFile),
}

impl LocalFile {
    /// Returns the path of the file.
    pub fn path(&self) -> &Path {
        match self {
            Self::Original(path) => path,
            Self::Temporary(copy) => copy.path(),
        }
    }
}

impl Display for FileEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display_path)
    }
}
