//! Streams features from a source: one thread reads batches, and all cores decode and process them.
//! Positions are converted to degrees in the Japanese Geodetic Datum (JGD), which is treated as WGS 84.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tochi_geo::{Crs, Point};
use tochi_model::{Diagnostics, InputError};

use super::wkb;
use crate::{Feature, parallel};

/// The feature count at which [`FeatureSink::push`] sends a batch.
const MAX_BATCH_FEATURES: usize = 2048;
/// The estimated memory size at which [`FeatureSink::push`] sends a batch.
const MAX_BATCH_BYTES: usize = 512 << 10;

/// A progress callback that receives the completed amount of work and the total.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

type ReadFn<'a> = Box<dyn Fn(&mut FeatureSink) -> Result<()> + Send + Sync + 'a>;

/// The policy for positions in Japan in a file whose format can declare a coordinate system, but
/// which declares none. They may be in the Tokyo datum, which differs from JGD by about 450 m.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UndeclaredCrs {
    /// Fails with an error that asks for the coordinate system.
    Reject,
    /// Assumes JGD, for a dataset whose system is known or whose positions are not used.
    AssumeJgd,
}

const UNDECLARED_CRS_ERROR: &str = "the file names no coordinate system, and in Japan the Tokyo datum and JGD differ by some 450 m; \
    name it with --crs (6668 for JGD, tokyo for the Tokyo datum), or for `ingest` with a .prj or the recipe's `crs`";

/// The features of one file or one table. A source can be read any number of times.
///
/// ```
/// use tochi_formats::feature::wkb::WkbBuilder;
/// use tochi_formats::{Feature, FeatureSource};
///
/// let source = FeatureSource::new("towers", "an example", 0, |sink| {
///     let geometry = WkbBuilder::encode_point([139.745, 35.659]);
///     sink.push(Feature { geometry, ..Feature::default() })
/// });
/// let mut feature_count = 0;
/// let count_feature = |_: Feature| {
///     feature_count += 1;
///     anyhow::Ok(())
/// };
/// source.for_each(count_feature).unwrap();
/// assert_eq!(feature_count, 1);
/// ```
pub struct FeatureSource<'a> {
    /// The name of the layer that the features belong to.
    pub layer: String,
    /// The name of the source in messages.
    pub origin: String,
    /// The approximate size, for progress and estimates.
    pub size_bytes: u64,
    /// A coordinate system that overrides the file's declaration.
    pub crs: Option<Crs>,
    /// The policy if neither the file nor `crs` gives a coordinate system.
    pub undeclared_crs: UndeclaredCrs,
    /// The attribution for the data, if it requires one.
    pub credit: Option<String>,
    /// The attribution, terms and caveat that must accompany every export of the data.
    pub notice: Option<Arc<str>>,
    /// Whether the source is a table without a geometry column.
    pub is_attribute_table: bool,
    read: ReadFn<'a>,
}

/// A batch of features that a worker thread has yet to decode.
struct Batch {
    decode: Box<dyn FnOnce() -> Result<Vec<Feature>> + Send>,
    /// `None` if the positions need neither a conversion nor a check.
    crs: Option<Crs>,
    is_crs_declared: bool,
    /// The batch's share of [`FeatureSource::size_bytes`], for progress reporting.
    bytes: u64,
}

/// The receiver to which a reader pushes features. It groups them into batches for the workers.
pub struct FeatureSink {
    sender: SyncSender<Batch>,
    origin: Arc<str>,
    crs_override: Option<Crs>,
    crs: Crs,
    is_crs_declared: bool,
    /// Whether the reader validates each geometry and converts it to degrees itself.
    is_converted_by_reader: bool,
    /// The pushed features that have not been sent as a batch yet.
    pending: Vec<Feature>,
    pending_bytes: usize,
    source_bytes: u64,
    /// The number of features that the reader will push, or 0 if it is unknown.
    expected_count: u64,
    /// The reader's warnings, which [`FeatureSource::map_batches`] returns.
    pub diagnostics: Arc<Mutex<Diagnostics>>,
}

impl<'a> FeatureSource<'a> {
    /// Creates a source that calls `read` each time that it is read.
    pub fn new(
        layer: &str,
        origin: impl Into<String>,
        size_bytes: u64,
        read: impl Fn(&mut FeatureSink) -> Result<()> + Send + Sync + 'a,
    ) -> Self {
        Self {
            layer: layer.to_owned(),
            origin: origin.into(),
            size_bytes,
            crs: None,
            undeclared_crs: UndeclaredCrs::Reject,
            credit: None,
            notice: None,
            is_attribute_table: false,
            read: Box::new(read),
        }
    }

    /// Creates a source that calls `open` only when it is read, since a layer can have thousands of files.
    pub fn lazy(
        layer: &str,
        origin: impl Into<String>,
        size_bytes: u64,
        open: impl Fn() -> Result<Self> + Send + Sync + 'a,
    ) -> Self {
        Self::new(layer, origin, size_bytes, move |sink| (open()?.read)(sink))
    }

    /// Calls `consume` with each feature in file order.
    pub fn for_each(
        &self,
        mut consume: impl FnMut(Feature) -> Result<()> + Send,
    ) -> Result<Diagnostics> {
        self.map_batches(
            |(): &mut (), features| Ok(features),
            |features, _| features.into_iter().try_for_each(&mut consume),
        )
    }

    /// Converts each batch to degrees and runs `work` on it in parallel. Then calls `consume` in file
    /// order with each result and the batch's share of [`FeatureSource::size_bytes`].
    pub fn map_batches<Scratch: Default, R: Send>(
        &self,
        work: impl Fn(&mut Scratch, Vec<Feature>) -> Result<R> + Sync,
        mut consume: impl FnMut(R, u64) -> Result<()> + Send,
    ) -> Result<Diagnostics> {
        let (sender, batches) = sync_channel::<Batch>(2 * rayon::current_num_threads());
        let diagnostics = Arc::new(Mutex::default());
        let mut sink = FeatureSink {
            sender,
            origin: self.origin.as_str().into(),
            crs_override: self.crs,
            crs: self.crs.unwrap_or(Crs::DEGREES),
            is_crs_declared: true,
            is_converted_by_reader: false,
            pending: Vec::new(),
            pending_bytes: 0,
            source_bytes: self.size_bytes,
            expected_count: 0,
            diagnostics: Arc::clone(&diagnostics),
        };
        std::thread::scope(|scope| {
            let reader = scope.spawn(move || (self.read)(&mut sink).and_then(|()| sink.flush()));
            let work = |scratch: &mut Scratch, Batch { decode, crs, is_crs_declared, bytes }| {
                let mut features = decode()?;
                if let Some(crs) = crs {
                    self.convert_to_degrees(&mut features, crs, is_crs_declared)?;
                }
                Ok((work(scratch, features)?, bytes))
            };
            let work_result =
                parallel::map_in_order(batches.into_iter(), work, |(result, bytes)| {
                    consume(result, bytes)
                });
            // Third-party parsers may panic on corrupt input, so a panic is reported as an input error.
            let read_result = reader.join().unwrap_or_else(|_| {
                Err(InputError::new(&self.origin, "the file is damaged").into())
            });
            // A failed worker makes the reader fail too, so the worker's error takes precedence.
            work_result.and(read_result).map(|()| std::mem::take(&mut *diagnostics.lock()))
        })
    }

    fn convert_to_degrees(
        &self,
        features: &mut [Feature],
        crs: Crs,
        is_crs_declared: bool,
    ) -> Result<(), InputError> {
        let to_degrees = crs.build_degree_converter();
        let rejects_japan = !is_crs_declared && self.undeclared_crs == UndeclaredCrs::Reject;
        let convert = |[x, y]: [f64; 2]| {
            if rejects_japan && Point::from_degrees(x, y).is_some_and(Point::is_near_japan) {
                return Err(UNDECLARED_CRS_ERROR.to_owned());
            }
            to_degrees([x, y])
                .ok_or_else(|| format!("{x}, {y} {}", crs.explain_invalid_position([x, y])))
        };
        for feature in features.iter_mut().filter(|feature| !feature.geometry.is_empty()) {
            wkb::transform_in_place(&mut feature.geometry, &convert).map_err(|cause| {
                InputError::new(&self.origin, cause).with_location(feature.location)
            })?;
        }
        Ok(())
    }
}

impl FeatureSink {
    /// Applies the file's `declared` coordinate system unless it is overridden, and returns the one in use.
    pub(crate) fn declare_crs(&mut self, declared: Option<&str>) -> Result<Crs> {
        match (self.crs_override, declared) {
            (Some(_), _) => {}
            (None, Some(text)) => {
                self.crs = text.parse().map_err(|error| InputError::new(&self.origin, error))?
            }
            (None, None) => {
                // This text is stored as the key of a diagnostic, so it must not change.
                let reason = "files that name no coordinate system, read as WGS 84 or JGD (--crs or a recipe's crs names another)";
                self.diagnostics.lock().add(reason, &self.origin);
                self.is_crs_declared = false;
            }
        }
        Ok(self.crs)
    }

    /// Assumes WGS 84 or JGD, for a format that cannot declare a coordinate system.
    pub(crate) fn declare_conventional_crs(&mut self) -> Result<Crs> {
        let crs = self.declare_crs(None)?;
        self.is_crs_declared = true;
        Ok(crs)
    }

    /// Returns the coordinate system in use, or `None` if an override makes declarations irrelevant.
    pub(crate) fn crs_unless_overridden(&self) -> Option<Crs> {
        self.crs_override.is_none().then_some(self.crs)
    }

    /// Declares that the reader has already converted positions to degrees, regardless of any override.
    pub fn assume_degrees(&mut self) {
        self.crs = Crs::DEGREES;
    }

    /// Works like [`FeatureSink::assume_degrees`], for a reader that has also validated each geometry.
    pub(crate) fn assume_valid_degrees(&mut self) {
        self.assume_degrees();
        self.is_converted_by_reader = true;
    }

    /// Sets the number of features that will be pushed, for progress reporting.
    pub fn set_expected_count(&mut self, count: u64) {
        self.expected_count = count;
    }

    /// Adds a decoded feature. This blocks while the workers are busy.
    pub fn push(&mut self, feature: Feature) -> Result<()> {
        self.pending_bytes += feature.geometry.len()
            + feature
                .properties
                .iter()
                .map(|(_, value)| value.estimate_memory_bytes())
                .sum::<usize>();
        self.pending.push(feature);
        if self.pending.len() == MAX_BATCH_FEATURES || self.pending_bytes >= MAX_BATCH_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    /// Adds a batch that a worker will `decode` in parallel. `bytes` is its size in the file.
    pub fn push_deferred(
        &mut self,
        bytes: u64,
        decode: impl FnOnce() -> Result<Vec<Feature>> + Send + 'static,
    ) -> Result<()> {
        // The policy for an undeclared system applies to every position.
        let needs_pass = !self.is_converted_by_reader || !self.is_crs_declared;
        let batch = Batch {
            decode: Box::new(decode),
            crs: needs_pass.then_some(self.crs),
            is_crs_declared: self.is_crs_declared,
            bytes,
        };
        self.sender
            .send(batch)
            .map_err(|_| anyhow!("feature receiver closed before the stream ended"))
    }

    /// Sends the pending features as one batch.
    fn flush(&mut self) -> Result<()> {
        let features = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        let batch_bytes = if self.expected_count == 0 {
            0
        } else {
            // Assume that all features have the same size in the file.
            let total_count = self.expected_count.max(features.len() as u64);
            (self.source_bytes as f64 * features.len() as f64 / total_count as f64) as u64
        };
        self.push_deferred(batch_bytes, || Ok(features))
    }
}
