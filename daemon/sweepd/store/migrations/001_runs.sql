-- A released migration is never edited. Times are Unix seconds.

CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sweep TEXT NOT NULL,
    kind TEXT NOT NULL,            -- grid, race, tune, compare, bisect, or external
    build TEXT,
    executor TEXT,
    origin TEXT NOT NULL,          -- what asked for it, in words
    nonce TEXT NOT NULL,           -- a restored backup reuses ids, so outside names hold this too
    created REAL NOT NULL,
    ended REAL,
    phase TEXT NOT NULL,
    record TEXT NOT NULL,          -- JSON: the fold over its events
    counts TEXT NOT NULL,          -- JSON
    progress TEXT NOT NULL,        -- JSON: where the engine stands
    live INTEGER NOT NULL,         -- the engine still owes it something
    idempotency_key TEXT UNIQUE,
    parent INTEGER REFERENCES runs (id),
    external_key TEXT,
    external_attempt INTEGER,
    task_type TEXT,
    input_uri TEXT
) STRICT;
CREATE INDEX runs_by_sweep ON runs (sweep, id);
CREATE INDEX runs_live ON runs (id) WHERE live;
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE UNIQUE INDEX runs_external ON runs (sweep, external_key, external_attempt)
    WHERE external_key IS NOT NULL;

CREATE TABLE definitions (run INTEGER PRIMARY KEY, json TEXT NOT NULL) STRICT;

CREATE TABLE events (
    sequence INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    json TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_run ON events (run, sequence);

CREATE TABLE items (
    run INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    turn INTEGER NOT NULL,         -- its place in the order of running
    round INTEGER NOT NULL,
    role TEXT NOT NULL,
    params TEXT NOT NULL,          -- JSON
    repetition INTEGER NOT NULL,
    build TEXT,
    -- ready, waiting (for another item with its key) and launched all show as `queued`;
    -- then running, succeeded, failed, cancelled
    state TEXT NOT NULL,
    key BLOB,
    seen REAL,                     -- `created` of the cache entry that it found unusable
    reason TEXT NOT NULL,
    cached INTEGER NOT NULL,
    metrics TEXT,                  -- JSON: a list of packed metrics
    output TEXT,                   -- JSON
    -- The attempt whose log and outputs are its result. For a hit, that is in another run.
    result_run INTEGER,
    result_idx INTEGER,
    result_attempt INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0,
    spent TEXT NOT NULL DEFAULT '{}',  -- JSON: retries by outcome
    not_before REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (run, idx)
) STRICT, WITHOUT ROWID;
CREATE INDEX items_ready ON items (run, turn) WHERE state = 'ready';
CREATE INDEX items_waiting ON items (run, turn) WHERE state = 'waiting';

-- Steps are attempts too: build n of a run has index -(2n + 1) for setup, -(2n + 2) for teardown.
CREATE TABLE attempts (
    run INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    number INTEGER NOT NULL,
    batch TEXT NOT NULL,
    position INTEGER NOT NULL,
    outcome TEXT,
    exit_code INTEGER,
    reason TEXT NOT NULL,
    external_id TEXT NOT NULL,
    host TEXT NOT NULL,
    links TEXT NOT NULL,           -- JSON
    queued REAL,                   -- when the daemon first saw it so
    started REAL,
    ended REAL,
    wall_time REAL,
    cpu_time REAL,
    max_rss INTEGER,
    measured_from INTEGER,         -- the part of the log that is parsed
    measured_to INTEGER,
    log_incomplete INTEGER NOT NULL,
    reported TEXT,                 -- JSON: reason, logs and custom_info, as the task posted them
    PRIMARY KEY (run, idx, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE files (
    run INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    name TEXT NOT NULL,            -- `log`, or `outputs/` and a path. An empty log has no row.
    size INTEGER NOT NULL,
    sha256 TEXT NOT NULL,
    executable INTEGER NOT NULL,
    key TEXT,                      -- in storage; or the content is in `data`; or retention took it
    spooled INTEGER NOT NULL,      -- still in the spool, awaiting upload
    data BLOB,
    UNIQUE (run, idx, attempt, name)
) STRICT;
CREATE INDEX files_spooled ON files (run) WHERE spooled;

CREATE TABLE batches (
    name TEXT PRIMARY KEY,
    run INTEGER NOT NULL,
    executor TEXT NOT NULL,
    state TEXT NOT NULL            -- JSON: handle, whether submitted, stops, pending positions
) STRICT;
CREATE TABLE batch_contents (name TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT;

CREATE TABLE cache (
    key BLOB PRIMARY KEY,
    run INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    created REAL NOT NULL,
    expires REAL,
    parsing TEXT NOT NULL,         -- fingerprint of the parser settings behind `metrics`
    has_stored_files INTEGER NOT NULL,
    metrics TEXT NOT NULL,
    output TEXT
) STRICT, WITHOUT ROWID;
CREATE INDEX cache_by_run ON cache (run);
CREATE TABLE key_parts (digest BLOB PRIMARY KEY, json TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- What a result taught, for the items of its run that have the same parameters and build.
CREATE TABLE pins (
    run INTEGER NOT NULL,
    point TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (run, point)
) STRICT, WITHOUT ROWID;

CREATE TABLE previous (identity BLOB PRIMARY KEY, json TEXT NOT NULL) STRICT;

CREATE TABLE publications_due (
    run INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    PRIMARY KEY (run, idx)
) STRICT, WITHOUT ROWID;
CREATE TABLE published (uri TEXT PRIMARY KEY, sha256 TEXT NOT NULL, version TEXT NOT NULL) STRICT;
