//! A small request that shows whether a publisher answers as tochi expects.

use anyhow::Result;
use tochi_formats::FileEntry;

use super::transfer::{HEAD_BYTES, Mode};
use super::{Client, Request};

/// Checks a response. It can return a probe for a link in the response, which leads to another host.
type Validator = Box<dyn Fn(&FileEntry) -> Result<Option<Probe>> + Send>;

/// A request of `tochi gather --check`, and the test of its response.
pub struct Probe {
    /// The name of the service, for the report.
    pub(crate) publisher: &'static str,
    /// Alternatives, of which the next is sent only after status 404.
    pub(crate) requests: Vec<Request>,
    /// The request to send instead after status 400.
    pub(crate) alternative_form: Option<Request>,
    pub(crate) extent: ProbeExtent,
    pub(crate) validate: Validator,
}

/// The part of a file that a probe downloads.
#[derive(Clone, Copy)]
pub(crate) enum ProbeExtent {
    Whole,
    /// The first few kilobytes.
    Head,
    /// The same, from a server that must honour `Range`.
    HeadByRange,
}

impl Client<'_> {
    /// Downloads `extent` of a file with a single attempt. Returns `None` if the file does not exist.
    pub(crate) fn get_once(
        &self,
        request: &Request,
        extent: ProbeExtent,
    ) -> Result<Option<FileEntry>> {
        let mut transfer = match extent {
            ProbeExtent::Whole => self.start_transfer(request, Mode::Download, None, None),
            ProbeExtent::Head => {
                self.start_transfer(request, Mode::Sample, Some(0..HEAD_BYTES), None)
            }
            ProbeExtent::HeadByRange => {
                self.start_transfer(request, Mode::Download, Some(0..HEAD_BYTES), None)
            }
        }?;
        transfer.max_attempts = 1;
        self.run_transfer(transfer, None)?.into_entry(&request.name)
    }
}
