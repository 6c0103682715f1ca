//! Stores input files as payloads, which are objects that are keyed by their SHA-256, and reopens them
//! as the [`Document`]s that parsers read.

pub(crate) mod layer_parser;

use std::fmt::{self, Display};
use std::io::{self, Read};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzEncoder;
use parking_lot::Mutex;
use tochi_formats::FileEntry;
use tochi_formats::io::zip::MemberNaming;
use tochi_formats::vector::shapefile::{self, Shapefile};
use tochi_model::Payload;
use tochi_sources::Document;
use tochi_store::{Database, HashingReader, Objects};

use crate::db::ReadOnlyDatabase;
use crate::db::downloads::{MemberHashes, find_content_hash, insert_member_hashes};

/// The minimum size of a ZIP member whose hash is cached. For a smaller one, hashing is faster than the
/// lookup.
const MIN_CACHED_MEMBER_BYTES: u64 = 256 << 10;

/// Returns the files that become the payloads of `document`.
///
/// A ZIP member is normally stored alone, because a PLATEAU ZIP also has gigabytes of textures. The
/// ZIP of a Shapefile is stored whole, which avoids decompressing it.
pub fn list_payload_files(document: &Document) -> Vec<&FileEntry> {
    match document {
        Document::File(_) | Document::Group(_) => document.files().collect(),
        Document::Shapefile(shapefile) => match shapefile.shp.zip() {
            Some(zip) => vec![zip],
            None => shapefile.parts().collect(),
        },
    }
}

/// Stores files that may have been stored before.
///
/// It recognizes a known ZIP member by its compressed bytes, which hash about 20 times faster than
/// the content.
pub struct PayloadWriter<'a> {
    objects: &'a Objects,
    /// The database with the known member hashes.
    baseline: ReadOnlyDatabase<'a>,
    new_hashes: Mutex<Vec<MemberHashes>>,
}

impl<'a> PayloadWriter<'a> {
    /// Creates a writer that stores into `objects` and looks up member hashes in `baseline`.
    pub fn new(objects: &'a Objects, baseline: ReadOnlyDatabase<'a>) -> Self {
        Self { objects, baseline, new_hashes: Mutex::default() }
    }

    /// Stores `entry` like [`store_payload`], without decompressing a known ZIP member.
    pub fn store_payload(&self, entry: &FileEntry) -> Result<Payload> {
        let is_large = entry.size() >= MIN_CACHED_MEMBER_BYTES;
        let Some(gzip) = entry.open_as_gzip().filter(|_| is_large) else {
            return store_payload(self.objects, entry);
        };
        let compressed_hash =
            HashingReader::new(gzip).finish().map_err(|error| entry.error(error))?;
        let known_hash = self.baseline.read(|tx| find_content_hash(tx, &compressed_hash))?;
        let Some(content_hash) = known_hash else {
            let payload = store_payload(self.objects, entry)?;
            let content = payload.sha256.clone();
            self.new_hashes.lock().push(MemberHashes { compressed: compressed_hash, content });
            return Ok(payload);
        };
        let payload = describe_payload(entry, content_hash);
        // The stored object usually has the same compressed bytes, which is the faster comparison.
        if !self.objects.has_stored_bytes(&payload.object, &compressed_hash)? {
            store_unless_intact(self.objects, entry, &payload)?;
        }
        Ok(payload)
    }

    /// Saves the hashes of the members that were not known to `db`.
    pub fn save_new_hashes(self, db: &Database) -> Result<()> {
        let new_hashes = self.new_hashes.into_inner();
        if new_hashes.is_empty() {
            return Ok(());
        }
        db.write(|tx| insert_member_hashes(tx, &new_hashes))
    }
}

/// Stores `entry` under its hash, unless an intact copy exists. A damaged copy is replaced.
pub fn store_payload(objects: &Objects, entry: &FileEntry) -> Result<Payload> {
    let mut reader = HashingReader::new(entry.open()?.into_inner());
    let sha256 = reader.finish().map_err(|error| entry.error(error))?;
    let payload = describe_payload(entry, sha256);
    store_unless_intact(objects, entry, &payload)?;
    Ok(payload)
}

/// Returns whether the format of `entry` is compressed. Other files are gzipped in the store.
fn is_compressed(entry: &FileEntry) -> bool {
    ["zip", "pbf", "parquet"].iter().any(|extension| entry.has_extension(extension))
}

fn describe_payload(entry: &FileEntry, sha256: String) -> Payload {
    let directory = sha256.get(..2).unwrap_or_default();
    let extension = if is_compressed(entry) { "" } else { ".gz" };
    let object = format!("{directory}/{sha256}{extension}");
    let name = entry.location().to_owned();
    Payload { name, sha256, bytes: entry.size(), object, encoding: None }
}

fn store_unless_intact(objects: &Objects, entry: &FileEntry, payload: &Payload) -> Result<()> {
    let Payload { object, sha256, .. } = payload;
    if objects.is_intact(object)? {
        return Ok(());
    }
    if !is_compressed(entry)
        && let Some(gzip) = entry.open_as_gzip()
    {
        return objects.put(object, gzip);
    }
    let reader = VerifyingReader {
        inner: HashingReader::new(entry.open()?.into_inner()),
        entry,
        expected_sha256: sha256,
    };
    if is_compressed(entry) {
        objects.put(object, reader)
    } else {
        objects.put(object, GzEncoder::new(reader, Compression::fast()))
    }
}

/// A reader that fails at the end of a file whose content has changed since it was hashed, such as
/// a download in progress.
struct VerifyingReader<'a, R> {
    inner: HashingReader<R>,
    entry: &'a FileEntry,
    expected_sha256: &'a str,
}

impl<R: Read> Read for VerifyingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.inner.read(buffer)?;
        let is_at_end = byte_count == 0 && !buffer.is_empty();
        if is_at_end && self.inner.finish()? != self.expected_sha256 {
            let error = self.entry.error("the file changed while it was being read");
            return Err(io::Error::other(error));
        }
        Ok(byte_count)
    }
}

/// The context of the error for a payload whose object is damaged or missing.
#[derive(Debug)]
pub struct UnreadablePayload(pub Payload);

impl Display for UnreadablePayload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "payload {}", self.0.name)
    }
}

/// Opens a stored payload as a file with its original name, content and requested encoding. If its object
/// cannot be opened, the error has the context [`UnreadablePayload`].
pub fn open_payload(objects: &Objects, payload: &Payload) -> Result<FileEntry> {
    let Payload { name, bytes, object, encoding, .. } = payload;
    let encoding = encoding.as_deref().map(str::parse).transpose()?;
    let is_gzipped = object.strip_suffix(".gz").is_some();
    let file = objects.open(object).with_context(|| UnreadablePayload(payload.clone()))?;
    Ok(FileEntry::from_file(name, *bytes, file, is_gzipped)?.with_encoding(encoding))
}

/// Opens the document whose main file is `location` from its stored `payloads`.
pub fn open_document(objects: &Objects, payloads: &[Payload], location: &str) -> Result<Document> {
    let list_entries = |naming| {
        let mut entries = Vec::new();
        for payload in payloads {
            let file = open_payload(objects, payload)?;
            entries.extend(file.expand_zips_with(&|zip| zip.location() == location, naming)?);
        }
        anyhow::Ok(entries)
    };
    let is_main_file = |entry: &FileEntry| entry.location() == location;
    let mut entries = list_entries(MemberNaming::Declared)?;
    if !entries.iter().any(is_main_file) {
        entries = list_entries(MemberNaming::Undeclared)?;
    }
    let main_file = entries
        .iter()
        .find(|entry| is_main_file(entry))
        .with_context(|| format!("file {location} is not in the stored payload"))?
        .clone();
    if !shapefile::is_shapefile_part(&main_file) {
        // Several payloads are a main file and its companions, such as a mesh and its code lists.
        let is_group = payloads.len() > 1 && entries.len() == payloads.len();
        return Ok(if is_group {
            Document::Group(entries.into())
        } else {
            Document::File(main_file)
        });
    }
    let shapefile =
        Shapefile::group_parts(entries.into_iter().filter(shapefile::is_shapefile_part))
            .into_iter()
            .flatten()
            .find(|shapefile| shapefile.shp.location() == location)
            .with_context(|| format!("the stored Shapefile {location} lacks a required part"))?;
    Ok(Document::Shapefile(Box::new(shapefile)))
}
