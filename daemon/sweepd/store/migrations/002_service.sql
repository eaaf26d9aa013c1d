-- The last good version of each file in sweeps_dir.
CREATE TABLE sweep_files (path TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT;

CREATE TABLE trigger_states (
    sweep TEXT NOT NULL,
    type TEXT NOT NULL,
    number INTEGER NOT NULL,       -- among the sweep's triggers of that type
    json TEXT NOT NULL,
    PRIMARY KEY (sweep, type, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE outbox (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    reporter TEXT NOT NULL,
    json TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_by_reporter ON outbox (reporter, sequence);

-- What /metrics shows of each sweep.
CREATE TABLE latest (
    sweep TEXT PRIMARY KEY,
    ended REAL NOT NULL,
    succeeded REAL,                -- when a run last did
    watched INTEGER NOT NULL,      -- it came from sweeps_dir
    gauges TEXT NOT NULL           -- JSON
) STRICT;

-- A cache hit or a retry has the files of another run as its own.
CREATE TABLE loans (
    lender INTEGER NOT NULL,
    borrower INTEGER NOT NULL,
    PRIMARY KEY (lender, borrower)
) STRICT, WITHOUT ROWID;
CREATE INDEX files_kept ON files (run, size) WHERE key IS NOT NULL OR data IS NOT NULL;

-- Runs that have ended or were parsed again, and are yet to be reported.
CREATE TABLE summaries_due (
    sequence INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    reparsed INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TRIGGER run_ended AFTER UPDATE OF ended ON runs
WHEN old.ended IS NULL AND new.ended IS NOT NULL AND new.parent IS NULL BEGIN
    INSERT INTO summaries_due (run) VALUES (new.id);
END;

CREATE TRIGGER run_came_ended AFTER INSERT ON runs
WHEN new.ended IS NOT NULL AND new.parent IS NULL BEGIN
    INSERT INTO summaries_due (run) VALUES (new.id);
END;

-- Sums over all runs, so that a scrape reads none of them.
CREATE TABLE run_totals (phase TEXT PRIMARY KEY, runs INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE item_totals (name TEXT PRIMARY KEY, items INTEGER NOT NULL) STRICT, WITHOUT ROWID;

CREATE TRIGGER run_counted AFTER INSERT ON runs BEGIN
    INSERT INTO run_totals VALUES (new.phase, 1) ON CONFLICT DO UPDATE SET runs = runs + 1;
    INSERT INTO item_totals SELECT key, value FROM json_each(new.counts) WHERE true
        ON CONFLICT DO UPDATE SET items = items + excluded.items;
END;

CREATE TRIGGER run_recounted AFTER UPDATE OF phase ON runs WHEN old.phase != new.phase BEGIN
    UPDATE run_totals SET runs = runs - 1 WHERE phase = old.phase;
    INSERT INTO run_totals VALUES (new.phase, 1) ON CONFLICT DO UPDATE SET runs = runs + 1;
END;

CREATE TRIGGER items_recounted AFTER UPDATE OF counts ON runs WHEN old.counts != new.counts BEGIN
    UPDATE item_totals SET items = items
        + coalesce(json_extract(new.counts, '$.' || name), 0)
        - coalesce(json_extract(old.counts, '$.' || name), 0);
END;
