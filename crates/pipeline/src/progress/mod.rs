//! Progress reporting for long operations, and the timing of a run's phases.

pub(crate) mod phases;

use parking_lot::Mutex;

/// A kind of work that has its own progress bar.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Listing the files in a publisher's catalog.
    List,
    /// Downloading files.
    Download,
    /// Copying local files into the payload store.
    Store,
    /// Parsing files.
    Parse,
    /// Merging source records into buildings.
    Consolidate,
    /// Writing building pages.
    Publish,
    /// Tiling a grid, counted in tiles.
    Tile,
    /// Tiling features, counted in feature bytes at each zoom level.
    Draw,
    /// Running the build steps of a release.
    Release,
    /// Decoding the tiles of a release for an audit.
    Audit,
    /// Verifying building pages against their source records.
    Check,
    /// Writing an output file.
    Write,
}

impl Stage {
    /// Returns the text in front of the progress bar.
    pub fn label(self) -> &'static str {
        match self {
            Self::List => "listing",
            Self::Download => "fetching",
            Self::Store => "storing",
            Self::Parse => "reading",
            Self::Consolidate => "consolidating",
            Self::Publish => "publishing",
            Self::Tile | Self::Draw => "tiling",
            Self::Release => "releasing",
            Self::Audit => "decoding",
            Self::Check => "checking",
            Self::Write => "writing",
        }
    }

    /// Returns the unit in which progress is counted, or `None` for bytes.
    pub fn unit(self) -> Option<&'static str> {
        match self {
            Self::Store | Self::Parse | Self::Draw | Self::Write => None,
            Self::List => Some("days"),
            Self::Release => Some("steps"),
            Self::Download => Some("files"),
            Self::Consolidate => Some("records"),
            Self::Publish | Self::Check => Some("pages"),
            Self::Tile | Self::Audit => Some("tiles"),
        }
    }
}

/// A receiver of progress updates and status messages. Any thread may call it.
pub trait Progress: Sync {
    /// Reports that `done` of `total` units of `stage` are complete. Calls can be very frequent,
    /// and `total` can grow between them.
    fn update(&self, stage: Stage, done: u64, total: u64);

    /// Shows a one-line message to the user.
    fn print_message(&self, message: &str);
}

/// A thread-safe counter that reports the progress of one stage.
pub struct ProgressCounter<'a> {
    progress: &'a dyn Progress,
    stage: Stage,
    done: Mutex<u64>,
    total: u64,
}

impl<'a> ProgressCounter<'a> {
    /// Creates a counter and reports 0 of `total`.
    pub fn start(progress: &'a dyn Progress, stage: Stage, total: u64) -> Self {
        progress.update(stage, 0, total);
        Self { progress, stage, done: Mutex::new(0), total }
    }

    /// Adds `amount` to the completed work and reports the sum.
    pub fn add(&self, amount: u64) {
        // Reporting under the lock keeps the reported values in ascending order.
        let mut done = self.done.lock();
        *done += amount;
        self.progress.update(self.stage, *done, self.total);
    }
}
