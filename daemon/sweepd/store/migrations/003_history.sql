-- History outlives the runs that it came from, so nothing here refers to `runs`.

CREATE TABLE history_due (run INTEGER PRIMARY KEY, mark INTEGER NOT NULL) STRICT;

CREATE TABLE history_sweeps (
    sweep TEXT PRIMARY KEY,
    definition TEXT NOT NULL,      -- JSON: that of its latest recorded run
    reference TEXT                 -- the build that `history.reference` names
) STRICT;

CREATE TABLE history_series (
    id INTEGER PRIMARY KEY,
    sweep TEXT NOT NULL,
    identity TEXT NOT NULL,
    unit TEXT NOT NULL,
    json TEXT NOT NULL,
    stale INTEGER NOT NULL,        -- writes since it was last searched for changes
    UNIQUE (sweep, identity, unit)
) STRICT;
CREATE INDEX history_series_stale ON history_series (id) WHERE stale;

CREATE TABLE history_builds (
    sweep TEXT NOT NULL,
    build TEXT NOT NULL,
    position INTEGER,              -- NULL: not a commit of the sweep's branch, so it does not count
    PRIMARY KEY (sweep, build)
) STRICT, WITHOUT ROWID;
CREATE INDEX history_builds_in_order ON history_builds (sweep, position);

CREATE TABLE history_values (
    series INTEGER NOT NULL,
    build TEXT NOT NULL,
    run INTEGER NOT NULL,          -- 0 for an import
    json TEXT NOT NULL,            -- a list of numbers
    PRIMARY KEY (series, build, run)
) STRICT, WITHOUT ROWID;
CREATE INDEX history_values_of_run ON history_values (run);

CREATE TABLE history_changes (
    id INTEGER PRIMARY KEY,
    series INTEGER NOT NULL,
    build TEXT NOT NULL,
    before REAL NOT NULL,
    after REAL NOT NULL,
    kind TEXT NOT NULL,
    accepted INTEGER NOT NULL,
    withdrawn INTEGER NOT NULL,
    announced INTEGER NOT NULL,
    run INTEGER,
    confirmed INTEGER,
    culprit TEXT
) STRICT;
CREATE INDEX history_changes_by_series ON history_changes (series);
CREATE INDEX history_changes_unannounced ON history_changes (id) WHERE NOT announced;
