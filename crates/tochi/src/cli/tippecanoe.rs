//! Suggests alternatives for the flags of tippecanoe that `tochi tiles` does not have.

/// Groups of flags, each with its advice. A long flag matches as a prefix, and the first match counts.
const ALTERNATIVES: [(&[&str], &str); 12] = [
    (
        &[
            "--drop-",
            "--coalesce-",
            "--cluster-",
            "--extend-zooms",
            "--increase-gamma",
            "--gamma",
            "--base-zoom",
            "--force-feature-limit",
            "-a",
            "-r",
            "-B",
            "-g",
            "-K",
        ],
        "leave it out: tochi thins only the tiles that would be over 500 kB, and never the highest zoom",
    ),
    (
        &["--maximum-tile-", "-M", "-O"],
        "the limits are 500 kB and 200,000 features; --no-tile-size-limit and --no-feature-limit lift them",
    ),
    (&["--projection", "-s"], "use --crs"),
    (&["--temporary-directory", "-t"], "use --scratch"),
    (
        &["--output-to-directory", "--allow-existing", "--no-tile-compression", "-e", "-F"],
        "tochi writes one gzipped PMTiles archive; use -o, and -f to replace it",
    ),
    (&["--exclude-all", "-X"], "use -y with a name that no attribute has"),
    (
        &["--no-progress-indicator", "--progress-interval", "--json-progress", "-Q", "-U", "-u"],
        "use -q or --json",
    ),
    (
        &["--detect-shared-borders", "--no-simplification-of-shared-nodes", "--grid-low-zooms"],
        "leave it out: neighbours always keep their common border",
    ),
    (
        &[
            "--simplif",
            "--no-line-simplification",
            "--no-tiny-polygon",
            "--tiny-polygon",
            "--full-detail",
            "--low-detail",
            "--minimum-detail",
            "--extra-detail",
            "-S",
            "-d",
            "-D",
            "-m",
        ],
        "tiles have 4,096 units and are simplified to one; raise -z for more detail",
    ),
    (
        &["--buffer", "--no-clipping", "--no-duplication", "-b"],
        "leave it out: features reach 1/64 of a tile past its edge",
    ),
    (
        &[
            "--coalesce",
            "--reorder",
            "--hilbert",
            "--preserve-input-order",
            "--order-",
            "--reverse",
        ],
        "leave it out: features stay apart, in the order of a Hilbert curve",
    ),
    (
        &[
            "--generate-ids",
            "--use-attribute-for-id",
            "--attribute-",
            "--accumulate-",
            "--feature-filter",
            "--clip-bounding-box",
            "--prefilter",
            "--postfilter",
            "--convert-",
            "--empty-csv",
            "-T",
            "-Y",
            "-E",
            "-j",
            "-J",
            "-C",
            "-c",
        ],
        "change the input instead; tochi keeps its features, IDs and types as they are, and -y and -x choose attributes",
    ),
];

/// Returns an error message for the unknown `flag`, if it is one of tippecanoe's.
pub fn suggest_alternative(flag: &str) -> Option<String> {
    let is_match = |known: &&str| {
        if known.starts_with("--") { flag.starts_with(known) } else { flag == *known }
    };
    let (_, advice) = ALTERNATIVES.iter().find(|(flags, _)| flags.iter().any(is_match))?;
    Some(format!("{flag} is a flag of tippecanoe that tochi does not have: {advice}"))
}
