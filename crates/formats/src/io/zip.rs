//! Reads a ZIP archive's central directory and verifies its members. The directory is enough to
//! download a single member of a remote archive.

use std::fmt::Display;
use std::io::{self, Read};

use flate2::CrcReader;
pub use rawzip::ReaderAt;
use rawzip::extra_fields::{ExtraFieldId, ExtraFields};
use rawzip::{CompressionMethod, ZipLocator};
use serde::{Deserialize, Serialize};

use super::charset::TextEncoding;

/// The limit on a member's uncompressed size. The largest known input is 1.6 GB.
const MAX_MEMBER_BYTES: u64 = 16 << 30;
/// The limit that rejects ZIP bombs. Known inputs reach a ratio of about 60.
const MAX_COMPRESSION_RATIO: u64 = 300;
/// The size up to which any ratio is allowed, since a small blank table compresses very well.
const RATIO_EXEMPT_BYTES: u64 = 256 << 20;
/// The limit on the member count. A textured city model has a few hundred thousand members.
const MAX_MEMBERS: usize = 3_000_000;
/// The maximum distance from the end-of-central-directory record to the end of the file.
const TAIL_BYTES: usize = 66 << 10;
/// The read buffer size for the central directory, which can be tens of megabytes long.
const DIRECTORY_BUFFER_BYTES: usize = 4 << 20;

/// The size of the fixed part of a local header, which ends with the lengths of the two variable parts.
const LOCAL_HEADER_BYTES: usize = 30;

/// A member's compression method, or the reason why the member cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Compression {
    Stored,
    Deflate,
    Encrypted,
    /// The member exceeds [`MAX_MEMBER_BYTES`] or [`MAX_COMPRESSION_RATIO`].
    TooLarge,
    /// The compression method is not supported.
    Other,
}

/// A file's entry in a central directory. Its serialized form is stored in download jobs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ZipMember {
    /// The path in the archive, with forward slashes.
    pub name: String,
    /// The uncompressed size in bytes.
    pub size: u64,
    /// The CRC-32 of the uncompressed bytes.
    pub crc: u32,
    /// The byte range from the member's local header to the next member or the central directory.
    pub span: std::ops::Range<u64>,
    #[serde(rename = "packed_size")]
    pub(crate) compressed_size: u64,
    #[serde(rename = "packing")]
    pub(crate) compression: Compression,
}

/// The rule by which the names of members are decoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemberNaming {
    /// A name that the archive declares in UTF-8 is used. The others are all UTF-8 or all cp932.
    Declared,
    /// All names are UTF-8 or all are cp932, whatever is declared. Citations of format version 1 have these.
    Undeclared,
}

/// Lists the files in an archive of `size` bytes in order of name, omitting hidden files.
pub fn read_directory(zip: impl ReaderAt, size: u64) -> Result<Vec<ZipMember>, rawzip::Error> {
    read_directory_with(zip, size, MemberNaming::Declared)
}

pub(super) fn read_directory_with(
    zip: impl ReaderAt,
    size: u64,
    naming: MemberNaming,
) -> Result<Vec<ZipMember>, rawzip::Error> {
    let archive = ZipLocator::new()
        .locate_in_reader(zip, &mut vec![0; TAIL_BYTES], size)
        .map_err(|(_, error)| error)?;
    let mut buffer =
        vec![0; DIRECTORY_BUFFER_BYTES.min(size as usize).max(rawzip::RECOMMENDED_BUFFER_SIZE)];
    let mut directory = archive.entries(&mut buffer);
    let mut raw_members = Vec::new();
    // Stored citations find a member by its decoded name, so this choice must not change.
    let mut encoding = TextEncoding::UTF_8;
    while let Some(header) = directory.next_entry()? {
        if raw_members.len() == MAX_MEMBERS {
            return Err(
                io::Error::other(format!("the archive has over {MAX_MEMBERS} members")).into()
            );
        }
        let size = header.uncompressed_size_hint();
        let compressed_size = header.compressed_size_hint();
        let max_size = compressed_size
            .saturating_mul(MAX_COMPRESSION_RATIO)
            .clamp(RATIO_EXEMPT_BYTES, MAX_MEMBER_BYTES);
        let compression = match header.compression_method() {
            _ if header.flags().is_encrypted() => Compression::Encrypted,
            _ if size > max_size => Compression::TooLarge,
            CompressionMethod::STORE => Compression::Stored,
            CompressionMethod::DEFLATE => Compression::Deflate,
            _ => Compression::Other,
        };
        let start = header.local_header_offset();
        let raw_name = header.file_path().as_bytes().to_vec();
        let declared_name =
            find_utf8_name(&raw_name, header.flags().is_utf8(), header.extra_fields())
                .filter(|_| naming == MemberNaming::Declared);
        if declared_name.is_none() && str::from_utf8(&raw_name).is_err() {
            encoding = TextEncoding::CP932;
        }
        let member = ZipMember {
            name: declared_name.unwrap_or_default(),
            size,
            crc: header.crc32(),
            span: start..start,
            compressed_size,
            compression,
        };
        raw_members.push((raw_name, member));
    }

    // Visit the members from last to first, so that each span can end where the next one starts.
    raw_members.sort_by_key(|(_, member)| std::cmp::Reverse(member.span.start));
    let mut next_start = archive.directory_offset();
    let decoded = raw_members.into_iter().map(|(raw_name, member)| {
        let span = member.span.start..std::mem::replace(&mut next_start, member.span.start);
        let name = if member.name.is_empty() {
            encoding.decode_lossy(&raw_name)
        } else {
            member.name.as_str().into()
        };
        // Decode before replacing backslashes: in cp932, 0x5C can be the second byte of a character.
        let name = name.replace('\\', "/");
        ZipMember { name, span, ..member }
    });
    let mut members: Vec<_> = decoded
        .filter(|member| {
            !member.name.ends_with('/') && !member.name.split('/').any(is_ignored_file)
        })
        .collect();
    // Overlapping members would let a small archive expand without bound.
    let is_overlapping = |member: &&ZipMember| {
        member.compressed_size >= member.span.end.saturating_sub(member.span.start)
    };
    if let Some(member) = members.iter().find(is_overlapping) {
        return Err(
            io::Error::other(format!("member {} overlaps the next entry", member.name)).into()
        );
    }
    members.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(members)
}

/// Returns a member's name if the archive declares it in UTF-8, by its flag or in Info-ZIP's Unicode Path
/// field. That field has a version, the CRC-32 of the `raw_name` that it translates, and the name.
fn find_utf8_name(
    raw_name: &[u8],
    has_utf8_flag: bool,
    mut extra_fields: ExtraFields<'_>,
) -> Option<String> {
    let name = if has_utf8_flag {
        raw_name
    } else {
        let (_, field) = extra_fields.find(|(id, _)| *id == ExtraFieldId::INFO_ZIP_UNICODE_PATH)?;
        field.strip_prefix(&[1])?.strip_prefix(&rawzip::crc32(raw_name).to_le_bytes())?
    };
    str::from_utf8(name).ok().filter(|name| !name.is_empty()).map(str::to_owned)
}

impl ZipMember {
    /// Returns the range of the compressed bytes in `file`, where the local header is at `start`.
    pub(crate) fn find_data_range(
        &self,
        file: &impl ReaderAt,
        start: u64,
    ) -> io::Result<std::ops::Range<u64>> {
        let mut header = [0; LOCAL_HEADER_BYTES];
        file.read_exact_at(&mut header, start)?;
        let [b'P', b'K', 3, 4, .., name_low, name_high, extra_low, extra_high] = header else {
            return Err(io::Error::other(format!(
                "member {} has no local header at offset {start}",
                self.name
            )));
        };
        let name_length = u64::from(u16::from_le_bytes([name_low, name_high]));
        let extra_field_length = u64::from(u16::from_le_bytes([extra_low, extra_high]));
        let data_start = start + LOCAL_HEADER_BYTES as u64 + name_length + extra_field_length;
        Ok(data_start..data_start.saturating_add(self.compressed_size))
    }
}

/// A reader that verifies a member's size and checksum against the central directory.
pub(super) struct ChecksumReader<R> {
    inner: CrcReader<R>,
    remaining_bytes: u64,
    expected_crc: u32,
}

impl<R: Read> ChecksumReader<R> {
    pub(super) fn new(inner: R, size: u64, expected_crc: u32) -> Self {
        Self { inner: CrcReader::new(inner), remaining_bytes: size, expected_crc }
    }
}

impl<R: Read> Read for ChecksumReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let zip_error =
            |cause: &dyn Display| io::Error::other(format!("the ZIP is damaged: {cause}"));
        let count = self.inner.read(buffer).map_err(|error| zip_error(&error))?;
        self.remaining_bytes = (self.remaining_bytes.checked_sub(count as u64))
            .ok_or_else(|| zip_error(&"this member is longer than its stated size"))?;
        let is_at_end = count == 0 && !buffer.is_empty();
        if is_at_end && (self.remaining_bytes > 0 || self.inner.crc().sum() != self.expected_crc) {
            return Err(zip_error(&"this member does not match its checksum"));
        }
        Ok(count)
    }
}

/// Returns whether `name` is a hidden file or directory, such as macOS and editors create.
pub(crate) fn is_ignored_file(name: &str) -> bool {
    name == "__MACOSX" || (name.starts_with('.') && name != "." && name != "..")
}

#[cfg(test)]
mod tests {
    use rawzip::path::EntryPath;
    use rawzip::{Header, ZipArchiveWriter};

    use super::*;

    #[test]
    fn each_name_is_decoded_by_its_own_declaration() {
        let build_field = |raw_name: &[u8], name: &str| {
            [&[1][..], &rawzip::crc32(raw_name).to_le_bytes(), name.as_bytes()].concat()
        };
        let cp932_name = encoding_rs::SHIFT_JIS.encode("表示/コーポ.csv").0.into_owned();
        let mut archive = ZipArchiveWriter::new(Vec::new());
        for (name, unicode_path) in [
            (EntryPath::from("市民会館.csv"), Vec::new()),
            (EntryPath::verbatim(b"?.csv".to_vec()), build_field(b"?.csv", "𠮷.csv")),
            // The field is stale, because its checksum is that of another name.
            (EntryPath::verbatim(cp932_name), build_field(b"old.csv", "old.csv")),
        ] {
            let id = ExtraFieldId::INFO_ZIP_UNICODE_PATH;
            let builder = archive.new_file(name).extra_field(id, &unicode_path, Header::CENTRAL);
            let (mut member, config) = builder.unwrap().start().unwrap();
            let (_, descriptor) = config.wrap(&mut member).finish().unwrap();
            member.finish(descriptor).unwrap();
        }
        let bytes = archive.finish().unwrap();
        let members = read_directory(bytes.as_slice(), bytes.len() as u64).unwrap();
        let names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
        assert_eq!(names, ["市民会館.csv", "表示/コーポ.csv", "𠮷.csv"]);
    }
}
