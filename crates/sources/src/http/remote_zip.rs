//! Reads the directory and single members of a remote ZIP through range requests.

use std::cell::RefCell;
use std::io::{self, Read};

use anyhow::{Context, Result, anyhow, ensure};
use tochi_formats::FileEntry;
use tochi_formats::io::zip::{ReaderAt, ZipMember, read_directory};

use super::{Client, DownloadSpec, PartialFile, Request, Validators};

impl Client<'_> {
    /// Lists the members of the ZIP at `request`, downloading only its central directory.
    pub(crate) fn list_zip_members(&self, request: &Request) -> Result<Vec<ZipMember>> {
        let (_, validators, size) = self.get_range(request, 0..1, None)?;
        let zip = RemoteZip { client: self, request, size, validators, error: RefCell::default() };
        read_directory(&zip, size).map_err(|error| {
            zip.error.take().unwrap_or_else(|| {
                anyhow!("{}: the download is not a whole ZIP file ({error})", request.name)
            })
        })
    }

    /// Downloads the ZIP member that `spec` names, or the rest of it if `partial` has its start. If the
    /// ZIP has changed since it was listed, reading the member fails its checksum.
    pub fn get_zip_member(
        &self,
        spec: &DownloadSpec,
        partial: Option<&PartialFile>,
    ) -> Result<FileEntry> {
        let name = &spec.request.name;
        let member = spec.member.as_ref().with_context(|| format!("{name}: no member is named"))?;
        let (file, ..) = self.get_range(&spec.request, member.span.clone(), partial)?;
        Ok(FileEntry::from_downloaded_member(name, member, file)?)
    }
}

/// One version of a remote ZIP, as a random-access reader.
struct RemoteZip<'a> {
    client: &'a Client<'a>,
    request: &'a Request,
    size: u64,
    validators: Validators,
    /// The error of the last failed read. The ZIP library passes on only the kind of an I/O error.
    error: RefCell<Option<anyhow::Error>>,
}

impl RemoteZip<'_> {
    fn download_into(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let range = offset..offset + buffer.len() as u64;
        let (mut file, validators, size) = self.client.get_range(self.request, range, None)?;
        ensure!(
            validators == self.validators && size == self.size,
            "{}: the ZIP changed while its directory was being read",
            self.request.name
        );
        Ok(file.read_exact(buffer)?)
    }
}

impl ReaderAt for RemoteZip<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let length = (buffer.len() as u64).min(self.size.saturating_sub(offset)) as usize;
        if length > 0
            && let Err(error) = self.download_into(&mut buffer[..length], offset)
        {
            self.error.replace(Some(error));
            return Err(io::ErrorKind::Other.into());
        }
        Ok(length)
    }
}
