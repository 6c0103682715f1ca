-- For both engines: postgres/mod.rs respells the few words that PostgreSQL spells otherwise.
-- Times are microseconds since 1970 in UTC. An undated edition is ''. A mesh is its 8-digit code.

-- The ledger of migrations is the migrator's alone. Others read the view.
CREATE TABLE migrations (version INTEGER PRIMARY KEY) STRICT;
CREATE VIEW schema_version AS SELECT COALESCE(MAX(version), 0) AS version FROM migrations;

-- Work ------------------------------------------------------------------------------------------

CREATE TABLE jobs (
    id       INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, or an old lease could finish a new job
    kind     TEXT NOT NULL,
    key      TEXT NOT NULL,
    barrier  TEXT,             -- jobs that share one are followed up when the last has finished
    lane     TEXT,             -- jobs that share one run one at a time
    priority INTEGER NOT NULL,
    weight   INTEGER NOT NULL, -- the amount of work, for progress
    body     TEXT NOT NULL,
    queued_at INTEGER NOT NULL,
    state    TEXT NOT NULL DEFAULT 'pending',
    attempt  INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0, -- since it was queued, or retried by a person
    worker   INTEGER,
    due_at   INTEGER NOT NULL DEFAULT 0, -- when it may be claimed, its lease lapses, or it died
    cause    TEXT
) STRICT;
CREATE UNIQUE INDEX jobs_by_key ON jobs (kind, key);
CREATE INDEX jobs_in_order ON jobs (state, priority DESC, id);
CREATE INDEX jobs_by_barrier ON jobs (barrier) WHERE barrier IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_lane ON jobs (lane) WHERE lane IS NOT NULL AND state = 'leased';

CREATE TABLE runs (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    started_at INTEGER NOT NULL,
    rules      TEXT -- JSON: where it may change records, and whether its releases are only staged
) STRICT;

CREATE TABLE units (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    run     INTEGER NOT NULL REFERENCES runs,
    source  TEXT NOT NULL,
    name    TEXT NOT NULL,
    edition TEXT NOT NULL, -- as given, or as named by the dataset
    ground  TEXT NOT NULL, -- JSON: its municipality and meshes, as far as its files' names tell them
    -- absent: the publisher has no such file. withdrawn: it has taken the file back.
    -- dropped: it was held, and a person or a later unit has set it aside.
    state   TEXT NOT NULL DEFAULT 'open'
            CHECK (state IN ('open', 'admitted', 'held', 'failed', 'absent', 'withdrawn', 'dropped')),
    cause   TEXT
) STRICT;
CREATE INDEX units_by_run ON units (run);
CREATE INDEX open_units ON units (source, name) WHERE state = 'open';
CREATE INDEX held_units ON units (source, name) WHERE state = 'held';

-- The jobs that read a unit, kept until it is admitted so that a held one can be read again.
CREATE TABLE unit_jobs (unit INTEGER NOT NULL REFERENCES units, job TEXT NOT NULL) STRICT;
CREATE INDEX unit_jobs_by_unit ON unit_jobs (unit);

-- What the readers of an open unit have against it, as JSON.
CREATE TABLE objections (unit INTEGER NOT NULL REFERENCES units, objection TEXT NOT NULL) STRICT;
CREATE INDEX objections_by_unit ON objections (unit);

-- Why a unit is held.
CREATE TABLE holds (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    unit      INTEGER NOT NULL REFERENCES units,
    objection TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX holds_by_unit ON holds (unit);

-- What people have let through a gate.
CREATE TABLE acceptances (
    subject    TEXT PRIMARY KEY,
    cause      TEXT NOT NULL,
    meaning    TEXT, -- of a code
    decided_by TEXT NOT NULL,
    decided_at INTEGER NOT NULL,
    why        TEXT NOT NULL
) STRICT;

-- The codes that a revised official list or a person has added to those in the program.
CREATE TABLE codes (
    list  TEXT NOT NULL,
    code  TEXT NOT NULL,
    class TEXT, -- NULL if the code means "unknown"
    PRIMARY KEY (list, code)
) STRICT;

-- What an admission did to one source or layer edition, by prefecture.
CREATE TABLE diffs (
    id   INTEGER PRIMARY KEY AUTOINCREMENT,
    run  INTEGER NOT NULL REFERENCES runs,
    diff TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX diffs_by_run ON diffs (run);

-- How many live records each registry source has, by prefecture.
CREATE TABLE totals (source TEXT PRIMARY KEY, totals TEXT NOT NULL) STRICT;

-- What has been gathered, and so is watched.
CREATE TABLE watches (
    topic      TEXT NOT NULL, -- a source or a code list
    subject    TEXT NOT NULL,
    watch      TEXT NOT NULL, -- JSON
    noted_at   INTEGER NOT NULL,
    PRIMARY KEY (topic, subject)
) STRICT;

CREATE TABLE findings (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    topic      TEXT NOT NULL, -- a source or a code list
    key        TEXT NOT NULL, -- stands for exactly what was found
    -- past: the publisher has moved on, or the data has come in another way.
    state      TEXT NOT NULL CHECK (state IN ('open', 'alert', 'approved', 'done', 'rejected', 'past')),
    summary    TEXT NOT NULL,
    bytes      INTEGER,       -- to download, if that is known
    found_at   INTEGER NOT NULL,
    decided_by TEXT,
    why        TEXT,
    start      TEXT,          -- JSON: the runs that its approval began, and where things stood
    report     TEXT
) STRICT;

-- The SHA-256 of what stands for each file of a finding, as it was offered.
CREATE TABLE finding_parts (finding INTEGER NOT NULL REFERENCES findings, part TEXT NOT NULL) STRICT;
CREATE INDEX finding_parts_by_part ON finding_parts (part);
CREATE INDEX findings_by_topic ON findings (topic);

-- Messages that the webhook has yet to take.
CREATE TABLE announcements (id INTEGER PRIMARY KEY AUTOINCREMENT, message TEXT NOT NULL) STRICT;

-- When each publisher may next be asked.
CREATE TABLE buckets (name TEXT PRIMARY KEY, due_at INTEGER NOT NULL) STRICT;

-- The last reply from each URL, so that an unchanged one is not fetched again.
CREATE TABLE downloads (
    url        TEXT PRIMARY KEY,
    validators TEXT NOT NULL, -- JSON
    payload    TEXT NOT NULL  -- JSON
) STRICT;

-- The SHA-256 of what a ZIP's member unpacks to, by that of its packed bytes.
CREATE TABLE unpacked_hashes (packed TEXT PRIMARY KEY, sha256 TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- Observations ----------------------------------------------------------------------------------

-- What one version of a reader made of some bytes. The same bytes are never read twice.
CREATE TABLE readings (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    key     TEXT NOT NULL UNIQUE,
    reader  INTEGER NOT NULL,
    edition TEXT NOT NULL, -- by the file's own timestamp
    records INTEGER NOT NULL, -- buildings, areas or rows
    venues  INTEGER NOT NULL,
    extent  TEXT NOT NULL, -- JSON: what the file covers if it is complete
    ledger  TEXT NOT NULL  -- JSON: the rows read and stored, what was left out, and why
) STRICT;

CREATE TABLE retrievals (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    unit         INTEGER NOT NULL REFERENCES units,
    reading      INTEGER NOT NULL REFERENCES readings,
    source       TEXT NOT NULL CHECK (source <> ''),
    url          TEXT NOT NULL CHECK (url <> ''),
    edition      TEXT NOT NULL,
    retrieved_at INTEGER NOT NULL,
    payloads     TEXT NOT NULL CHECK (payloads LIKE '[{%'), -- JSON, the main payload first
    mesh         INTEGER,         -- the one that the file is named after
    complete     INTEGER NOT NULL -- 1 if it has covers
) STRICT;
CREATE INDEX retrievals_by_url ON retrievals (url);
CREATE INDEX retrievals_by_reading ON retrievals (reading);
CREATE INDEX retrievals_by_mesh ON retrievals (mesh);
CREATE INDEX retrievals_by_unit ON retrievals (unit);

CREATE TABLE records (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE) STRICT;

CREATE TABLE record_versions (
    record    INTEGER NOT NULL,
    version   INTEGER NOT NULL,
    retrieval INTEGER NOT NULL, -- where it was first seen
    mesh      INTEGER NOT NULL, -- one that lists it
    x         INTEGER NOT NULL, -- the middle of its box
    y         INTEGER NOT NULL,
    area      INTEGER,          -- its municipality, if its facts name one
    facts     TEXT NOT NULL,    -- JSON: [field, value, method, confidence] for each fact
    PRIMARY KEY (record, version)
) STRICT, WITHOUT ROWID;

-- The record versions of one reading that reach into one mesh, packed with their boxes. A sheet of
-- addresses has its municipality's code for a mesh, and a register's row has 0.
CREATE TABLE sightings (
    mesh    INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    reading INTEGER NOT NULL REFERENCES readings,
    entries BLOB NOT NULL,
    PRIMARY KEY (mesh, kind, reading)
) STRICT;
CREATE INDEX sightings_by_reading ON sightings (reading);

-- That a retrieval has every record of its source in a box, for each 6-digit mesh that it touches;
-- or every row of a register, under 0.
CREATE TABLE covers (
    district  INTEGER NOT NULL,
    retrieval INTEGER NOT NULL REFERENCES retrievals,
    ground    TEXT NOT NULL, -- JSON: the boxes, and the municipalities
    PRIMARY KEY (district, retrieval)
) STRICT;
CREATE INDEX covers_by_retrieval ON covers (retrieval);

-- Records that a file has but that could not be read. The file does not withdraw them.
CREATE TABLE unread_records (
    record  TEXT NOT NULL,
    reading INTEGER NOT NULL,
    PRIMARY KEY (reading, record)
) STRICT, WITHOUT ROWID;

-- Buildings -------------------------------------------------------------------------------------

CREATE TABLE revisions (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    run       INTEGER NOT NULL REFERENCES runs,
    work_tile TEXT NOT NULL
) STRICT;

CREATE TABLE dirty_meshes (
    mesh     INTEGER PRIMARY KEY,
    revision INTEGER NOT NULL REFERENCES revisions
) STRICT;
CREATE INDEX dirty_meshes_by_revision ON dirty_meshes (revision);

CREATE TABLE buildings (
    number      INTEGER PRIMARY KEY, -- the asset ID before it is scrambled
    keeper      INTEGER,             -- the token of the record that the ID follows; NULL once merged away
    leads_to    INTEGER,             -- if it is now part of another building
    digest      INTEGER NOT NULL,    -- of the latest version
    venues      INTEGER NOT NULL,    -- the digest of the latest list, or 0 for none
    recorded_at INTEGER NOT NULL     -- the latest over versions, venues and photos
) STRICT;
CREATE INDEX buildings_by_keeper ON buildings (keeper);

CREATE TABLE members (
    record   INTEGER PRIMARY KEY, -- its token
    building INTEGER NOT NULL,
    related  INTEGER NOT NULL -- 1 if the record only leads there
) STRICT;

-- Either a body, or the building that this one now leads to.
CREATE TABLE building_versions (
    building    INTEGER NOT NULL,
    recorded_at INTEGER NOT NULL,
    other       INTEGER,          -- what it leads to; with a body, what it was split from
    retired     INTEGER NOT NULL, -- 1 if it leads there for good
    mesh        INTEGER,
    body        TEXT, -- JSON
    citations   TEXT, -- JSON: [retrieval, version] for each record in the body
    PRIMARY KEY (building, recorded_at)
) STRICT;
CREATE INDEX building_versions_by_other ON building_versions (other) WHERE other IS NOT NULL;

-- Each row is a building's whole list, as JSON, from that time on.
CREATE TABLE venues (
    building    INTEGER NOT NULL,
    recorded_at INTEGER NOT NULL,
    list        TEXT NOT NULL,
    PRIMARY KEY (building, recorded_at)
) STRICT;

CREATE TABLE photos (
    building    INTEGER NOT NULL,
    recorded_at INTEGER NOT NULL,
    list        TEXT NOT NULL,
    PRIMARY KEY (building, recorded_at)
) STRICT;

-- What people have decided about two records. The newest holds.
CREATE TABLE decisions (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    district    INTEGER NOT NULL,
    ground      TEXT NOT NULL, -- JSON: the box around both
    one_token   INTEGER NOT NULL,
    other_token INTEGER NOT NULL,
    one         TEXT NOT NULL,
    other       TEXT NOT NULL,
    same        INTEGER NOT NULL,
    decided_by  TEXT NOT NULL,
    decided_at  INTEGER NOT NULL,
    why         TEXT NOT NULL
) STRICT;
CREATE INDEX decisions_by_district ON decisions (district);

-- The pairs of records that the last consolidation of each mesh was unsure of.
CREATE TABLE doubts (
    mesh     INTEGER NOT NULL,
    one      TEXT NOT NULL,
    other    TEXT NOT NULL,
    kind     TEXT NOT NULL,
    score    INTEGER NOT NULL,
    at_stake INTEGER NOT NULL
) STRICT;
CREATE INDEX doubts_by_mesh ON doubts (mesh);
CREATE INDEX doubts_in_order ON doubts (at_stake DESC, one, other);

-- What became of each current row of a register.
CREATE TABLE register_rows (
    record  INTEGER PRIMARY KEY,
    mesh    INTEGER,      -- of its building, if it has one
    outcome TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX register_rows_by_mesh ON register_rows (mesh);

-- Layers ----------------------------------------------------------------------------------------

CREATE TABLE partitions (
    unit        INTEGER NOT NULL REFERENCES units,
    description TEXT NOT NULL -- JSON, as it will stand in a manifest
) STRICT;
CREATE INDEX partitions_by_unit ON partitions (unit);

-- Partitions that have been merged, by a hash of all that they depend on, so that none is made twice.
CREATE TABLE merged_partitions (key TEXT PRIMARY KEY, description TEXT NOT NULL) STRICT;

CREATE TABLE layer_readings (unit INTEGER NOT NULL REFERENCES units, ledger TEXT NOT NULL) STRICT;
CREATE INDEX layer_readings_by_unit ON layer_readings (unit);

-- Built and audited, and waiting for `layer promote`.
CREATE TABLE staged_releases (
    layer    TEXT NOT NULL,
    edition  TEXT NOT NULL,
    units    TEXT NOT NULL, -- JSON: those whose partitions it lays over the live release
    manifest TEXT NOT NULL,
    PRIMARY KEY (layer, edition)
) STRICT;

-- Each version of a user's recipe that work has been queued for.
CREATE TABLE recipes (hash TEXT PRIMARY KEY, recipe TEXT NOT NULL, used_at INTEGER NOT NULL) STRICT;

-- Published: all that the server reads ----------------------------------------------------------

CREATE TABLE site (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

CREATE TABLE citations (
    id           INTEGER PRIMARY KEY, -- the retrieval's
    source       TEXT NOT NULL,
    url          TEXT NOT NULL,
    edition      TEXT NOT NULL,
    retrieved_at INTEGER NOT NULL,
    payloads     TEXT NOT NULL
) STRICT;

-- One entry for each page. Entries commit in the order of their IDs.
CREATE TABLE feed (
    id          INTEGER PRIMARY KEY,
    building    INTEGER NOT NULL,
    recorded_at INTEGER NOT NULL,
    kind        TEXT NOT NULL,
    fields      TEXT,             -- JSON: what changed
    version_at  INTEGER NOT NULL, -- this and the next two pick the page's parts
    venues_at   INTEGER,
    photos_at   INTEGER
) STRICT;
CREATE UNIQUE INDEX feed_by_building ON feed (building, recorded_at);

-- A view, so that a body is stored once and still hidden until it is published.
CREATE VIEW pages AS
SELECT feed.id, feed.building, feed.recorded_at, feed.kind, feed.fields,
       version.other, version.retired, version.mesh, version.body, version.citations,
       (SELECT list FROM venues WHERE building = feed.building AND recorded_at = venues_at) AS venues,
       (SELECT list FROM photos WHERE building = feed.building AND recorded_at = photos_at) AS photos
FROM feed
JOIN building_versions AS version ON version.building = feed.building AND version.recorded_at = version_at;

CREATE TABLE current_pages (
    building     INTEGER PRIMARY KEY,
    page         INTEGER NOT NULL,
    mesh         INTEGER, -- NULL if it is gone, or leads to another
    area         TEXT NOT NULL, -- the code of its machi-aza, or else of its municipality, or ''
    retrievals   TEXT NOT NULL, -- JSON: one for each source that it has now
    cell         INTEGER, -- see `listing::cell`
    west         INTEGER,
    south        INTEGER,
    east         INTEGER,
    north        INTEGER
) STRICT;
CREATE INDEX current_pages_by_mesh ON current_pages (mesh, page);
CREATE INDEX current_pages_by_cell ON current_pages (cell);
CREATE INDEX current_pages_by_area ON current_pages (area, building);

-- How many standing buildings each prefecture, municipality and machi-aza has from each source.
CREATE TABLE area_counts (
    parent       TEXT NOT NULL,    -- '' above the prefectures
    area         TEXT NOT NULL,    -- '' for the buildings that have none
    source       TEXT NOT NULL,    -- '' for all buildings
    edition      TEXT NOT NULL,
    name         TEXT,
    buildings    INTEGER NOT NULL,
    retrieved_at INTEGER NOT NULL, -- the latest
    PRIMARY KEY (parent, area, source, edition)
) STRICT, WITHOUT ROWID;

CREATE TABLE page_records (
    record      TEXT NOT NULL,
    recorded_at INTEGER NOT NULL,
    building    INTEGER NOT NULL,
    PRIMARY KEY (record, recorded_at, building)
) STRICT, WITHOUT ROWID;

-- Each ending of each name of a building that stands. A lower rank is a better match.
CREATE TABLE search_names (
    term     TEXT NOT NULL,
    building INTEGER NOT NULL,
    rank     INTEGER NOT NULL,
    PRIMARY KEY (term, rank, building)
) STRICT, WITHOUT ROWID;
CREATE INDEX search_names_by_building ON search_names (building);

CREATE TABLE search_addresses (address TEXT NOT NULL, building INTEGER NOT NULL) STRICT;
CREATE INDEX search_addresses_in_order ON search_addresses (address, building);
CREATE INDEX search_addresses_by_building ON search_addresses (building);

-- Each ending of the part of an address before its numbers.
CREATE TABLE search_places (
    term  TEXT NOT NULL,
    place TEXT NOT NULL,
    PRIMARY KEY (term, place)
) STRICT, WITHOUT ROWID;

-- The Address Base Registry, joined to its positions. A prefecture's code ends in 000.
CREATE TABLE address_cities (
    code      INTEGER PRIMARY KEY,
    city      TEXT NOT NULL, -- JSON
    retrieval INTEGER NOT NULL
) STRICT;

CREATE TABLE address_towns (
    city  INTEGER PRIMARY KEY,
    towns TEXT NOT NULL -- JSON: each with its retrieval
) STRICT;

-- For an address that starts with its town. This and address_meshes may list more than there is.
CREATE TABLE address_town_keys (
    key  TEXT NOT NULL,
    city INTEGER NOT NULL,
    PRIMARY KEY (key, city)
) STRICT, WITHOUT ROWID;

CREATE TABLE address_numbers (
    city      INTEGER NOT NULL,
    town      TEXT NOT NULL,
    kind      INTEGER NOT NULL, -- blocks, house numbers or lots
    retrieval INTEGER NOT NULL,
    numbers   TEXT NOT NULL,    -- sorted lines
    PRIMARY KEY (city, town, kind)
) STRICT;

CREATE TABLE address_meshes (
    mesh INTEGER NOT NULL,
    city INTEGER NOT NULL,
    town TEXT NOT NULL,
    PRIMARY KEY (mesh, city, town)
) STRICT, WITHOUT ROWID;
CREATE INDEX address_meshes_by_town ON address_meshes (city, town);

-- Where a unit failed that should have described the ground.
CREATE TABLE missing_sources (
    mesh         INTEGER NOT NULL,
    source       TEXT NOT NULL,
    unit         TEXT NOT NULL, -- its name
    edition      TEXT NOT NULL,
    municipality TEXT NOT NULL, -- '' if it is not named after one
    failed_at    INTEGER NOT NULL,
    PRIMARY KEY (mesh, source, unit)
) STRICT;

CREATE TABLE releases (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    layer    TEXT NOT NULL,
    edition  TEXT NOT NULL,
    built_at INTEGER NOT NULL,
    replaces INTEGER, -- the release that was live before
    manifest TEXT NOT NULL
) STRICT;

CREATE TABLE live_releases (
    layer   TEXT NOT NULL,
    edition TEXT NOT NULL,
    release INTEGER NOT NULL REFERENCES releases,
    PRIMARY KEY (layer, edition)
) STRICT;
