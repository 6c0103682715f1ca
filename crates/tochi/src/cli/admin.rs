//! The subcommands and flags of the commands that maintain a data directory.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Subcommand};
use tochi_model::{HoldId, JobId, NoticeId, ReleaseId};
use tochi_store::queue::JobState;

/// The flag that names who makes a decision.
#[derive(Args)]
pub struct Decider {
    /// The name to record with the decision; it is never published [default: the login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

impl Decider {
    /// Returns the value of `--by`, or else the login name.
    pub fn resolve_name(self) -> Result<String> {
        let find_login = || {
            ["USER", "USERNAME", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok())
        };
        self.by
            .or_else(find_login)
            .context("--by is required, since USER, USERNAME and LOGNAME are not set")
    }
}

/// The subcommands of `tochi hold`.
#[derive(Subcommand)]
pub enum Hold {
    /// Print each hold with its cause, counts and examples
    #[command(after_help = "Example: tochi hold list")]
    List {
        /// Print the past acceptances instead, the newest first
        #[arg(long)]
        accepted: bool,
    },
    /// Accept holds: give an unknown code a meaning, confirm a drop in records, or agree to terms
    #[command(
        after_help = "Example: tochi hold accept 3 --meaning steel --why 'the city confirmed it'"
    )]
    Accept {
        /// Hold IDs, as `hold list` prints them
        #[arg(value_name = "HOLD", required = true)]
        holds: Vec<HoldId>,
        /// For an unknown code: its class, such as steel, or unknown
        #[arg(long, value_name = "CLASS")]
        meaning: Option<String>,
        /// The reason, which is stored and never published
        #[arg(long)]
        why: String,
        #[command(flatten)]
        decider: Decider,
    },
    /// Parse and validate held units again, from their stored payloads
    #[command(after_help = "Example: tochi hold recheck --dry-run")]
    Recheck {
        /// Hold IDs, as `hold list` prints them [default: all]
        #[arg(value_name = "HOLD")]
        holds: Vec<HoldId>,
        /// Report what would change, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Discard held units, so that they no longer count as missing
    #[command(after_help = "Example: tochi hold drop 3")]
    Drop {
        /// Hold IDs, as `hold list` prints them
        #[arg(value_name = "HOLD", required = true)]
        holds: Vec<HoldId>,
    },
}

/// The argument that names a layer or one of its editions.
#[derive(Args)]
pub struct LayerName {
    /// A layer or an edition, such as landuse@2021, boundaries or buildings
    #[arg(value_name = "LAYER")]
    pub name: String,
}

/// The subcommands of `tochi layer`.
#[derive(Subcommand)]
pub enum Layer {
    /// Print the live, staged and kept releases
    #[command(after_help = "Example: tochi layer list")]
    List,
    /// Print the areas that the live release covers, with their years and terms
    #[command(after_help = "Example: tochi layer coverage flood")]
    Coverage(LayerName),
    /// Compare two releases of one edition, by prefecture and by partition
    #[command(after_help = "Example: tochi layer diff landuse@2021")]
    Diff {
        #[command(flatten)]
        layer: LayerName,
        /// The ID of the old release [default: the one that --to replaces]
        #[arg(long, value_name = "RELEASE")]
        from: Option<ReleaseId>,
        /// The ID of the new release [default: the staged release, or else the live one]
        #[arg(long, value_name = "RELEASE")]
        to: Option<ReleaseId>,
    },
    /// Make the staged release live
    #[command(after_help = "Example: tochi layer promote landuse@2021")]
    Promote(LayerName),
    /// Discard the staged release
    #[command(after_help = "Example: tochi layer unstage landuse@2021")]
    Unstage(LayerName),
    /// Make the previous release live; if there is none, remove the edition from the map
    #[command(after_help = "Example: tochi layer rollback landuse@2021")]
    Rollback {
        #[command(flatten)]
        layer: LayerName,
        /// Make this release live instead, by the ID that `layer list` prints
        #[arg(long, value_name = "RELEASE")]
        to: Option<ReleaseId>,
    },
    /// Rebuild a layer's damaged or missing files from its payloads
    #[command(after_help = "Example: tochi layer mend buildings")]
    Mend(LayerName),
    /// Delete the files of old releases that no live or staged release uses
    #[command(after_help = "Example: tochi layer prune --keep 2 --dry-run")]
    Prune {
        /// The number of earlier releases to keep for each live one
        #[arg(long, default_value_t = 1, value_name = "N")]
        keep: usize,
        /// Only print what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
}

/// The subcommands of `tochi watch`.
#[derive(Subcommand)]
pub enum Watch {
    /// Check everything that has been gathered for updates, without ingesting them
    #[command(after_help = "Example: tochi watch check")]
    Check,
    /// Print the findings that await a decision, and the alerts
    #[command(after_help = "Example: tochi watch list --all")]
    List {
        /// Include the resolved findings
        #[arg(long)]
        all: bool,
    },
    /// Ingest exactly the updates that these findings describe
    #[command(after_help = "Example: tochi watch approve 4")]
    Approve {
        /// Finding IDs, as `watch list` prints them
        #[arg(value_name = "FINDING", required = true)]
        findings: Vec<NoticeId>,
        /// Only queue the jobs, for `tochi worker` to process
        #[arg(long)]
        enqueue_only: bool,
        #[command(flatten)]
        decider: Decider,
    },
    /// Reject findings; their files are not reported again until they change
    #[command(after_help = "Example: tochi watch reject 4 --why 'a test release'")]
    Reject {
        /// Finding IDs, as `watch list` prints them
        #[arg(value_name = "FINDING", required = true)]
        findings: Vec<NoticeId>,
        /// The reason, which is stored and never published
        #[arg(long, default_value = "")]
        why: String,
        #[command(flatten)]
        decider: Decider,
    },
}

/// The subcommands of `tochi review`.
#[derive(Subcommand)]
pub enum Review {
    /// Print the uncertain pairs of records, those with the largest floor area first
    #[command(after_help = "Example: tochi review list --limit 5")]
    List {
        /// Print the decisions instead, the newest first
        #[arg(long)]
        decided: bool,
        /// The maximum number of entries to print
        #[arg(long, default_value_t = 20)]
        limit: u32,
    },
    /// Print the rows of registers and of your own spreadsheets that match no building, or several
    #[command(after_help = "Example: tochi review rows")]
    Rows,
    /// Record that two records describe the same building
    #[command(
        after_help = "Example: tochi review same plateau:10207-bldg-25813 osm:way/123 --why 'seen on site'"
    )]
    Same(RecordPair),
    /// Record that two records describe different buildings
    #[command(
        after_help = "Example: tochi review different plateau:10207-bldg-25813 osm:way/123 --why 'a garage'"
    )]
    Different(RecordPair),
}

/// The arguments of a decision about two records.
#[derive(Args)]
pub struct RecordPair {
    /// A record, or an asset ID for the record that provides its footprint
    #[arg(value_name = "ONE")]
    pub first: String,
    /// The other record or asset ID
    #[arg(value_name = "OTHER")]
    pub second: String,
    /// The reason, which is stored and never published
    #[arg(long)]
    pub why: String,
    #[command(flatten)]
    pub decider: Decider,
}

/// The subcommands of `tochi job`.
#[derive(Subcommand)]
pub enum Job {
    /// Print the dead letters, then the leased and the pending jobs
    #[command(after_help = "Example: tochi job list --state dead")]
    List {
        /// Print only the jobs in this state
        #[arg(long, value_parser = create_state_parser())]
        state: Option<JobState>,
        /// The maximum number of jobs to print
        #[arg(long, default_value_t = 100)]
        limit: u32,
    },
    /// Requeue dead letters, and process the queue
    #[command(after_help = "Example: tochi job retry 12")]
    Retry {
        /// Job IDs, as `job list` prints them [default: all]
        #[arg(value_name = "JOB")]
        jobs: Vec<JobId>,
        /// Only queue the jobs, for `tochi worker` to process
        #[arg(long)]
        enqueue_only: bool,
    },
    /// Discard dead letters, so that their files no longer count as missing
    #[command(after_help = "Example: tochi job drop 12")]
    Drop {
        /// Job IDs, as `job list` prints them
        #[arg(value_name = "JOB", required = true)]
        jobs: Vec<JobId>,
    },
}

fn create_state_parser() -> impl TypedValueParser<Value = JobState> {
    PossibleValuesParser::new(["dead", "leased", "pending"])
        .try_map(|name| name.parse::<JobState>())
}

/// The subcommands of `tochi db`.
#[derive(Subcommand)]
pub enum Db {
    /// Create the logins tochi_web, tochi_worker and tochi_migrator, before the first migration
    #[command(
        after_help = "Their passwords come from TOCHI_WEB_PASSWORD, TOCHI_WORKER_PASSWORD and TOCHI_MIGRATOR_PASSWORD.\n\nExample: tochi db bootstrap"
    )]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    Bootstrap,
    /// Create the tables, or upgrade them to this version
    #[command(after_help = "Example: tochi db migrate")]
    Migrate,
    /// Copy the registry, its objects, settings and recipes to an empty store: to back up, restore, or change the engine
    #[command(group(ArgGroup::new("other").required(true)))]
    #[command(after_help = "Example: tochi db copy --to backup")]
    Copy {
        /// Copy from this data directory into the current store
        #[arg(long, value_name = "DIR", group = "other")]
        from: Option<PathBuf>,
        /// Copy the current store into this data directory
        #[arg(long, value_name = "DIR", group = "other")]
        to: Option<PathBuf>,
        /// Skip and list the damaged or missing objects of the source, instead of failing
        #[arg(long)]
        skip_damaged: bool,
    },
    /// Make this database the owner of its object stores, after a restore that replaces the original
    #[command(after_help = "Example: tochi db adopt")]
    Adopt,
}
