-- A step's attempts and files are stored like an item's, under its index, which is negative.
CREATE TABLE steps (
    run INTEGER NOT NULL,
    idx INTEGER NOT NULL,
    kind TEXT NOT NULL,            -- build, setup or teardown
    build TEXT,
    params TEXT NOT NULL DEFAULT '{}',    -- JSON: the parameters that it is run for
    state TEXT NOT NULL,
    workspace TEXT,                -- the kept build that it makes or uses
    details TEXT NOT NULL DEFAULT '{}',   -- JSON
    PRIMARY KEY (run, idx)
) STRICT, WITHOUT ROWID;
CREATE INDEX steps_by_workspace ON steps (workspace) WHERE workspace IS NOT NULL;

-- What a build step made, in a folder of this name under `builds`. It outlives its run.
CREATE TABLE workspaces (
    name TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    state TEXT NOT NULL,           -- building, kept, or retired: it goes once no run uses it
    size INTEGER NOT NULL DEFAULT 0,
    last_used REAL NOT NULL,
    maker_run INTEGER NOT NULL,    -- the attempt that made it
    maker_idx INTEGER NOT NULL,
    maker_attempt INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX workspaces_by_key ON workspaces (key);

-- Format 3 lists a run's builds in its progress. Build n has the index -(2n + 1) for its setup,
-- and -(2n + 2) for its teardown.
CREATE TEMP VIEW old_builds AS
SELECT runs.id AS run, each.key AS n,
    json_array_length(progress, '$.builds') AS count,
    json_extract(each.value, '$.name') AS build,
    json_extract(each.value, '$.stage') AS stage,
    json_extract(each.value, '$.setup_failure') AS failure
FROM runs, json_each(CASE WHEN json_valid(progress) THEN progress END, '$.builds') AS each;

INSERT INTO steps (run, idx, kind, build, state)
SELECT run, -(2 * count + n + 1), 'build', build, 'succeeded'
FROM old_builds WHERE stage != 'checkout';

INSERT INTO steps (run, idx, kind, build, state, details)
SELECT run, -(2 * n + 1), 'setup', build,
    CASE WHEN stage = 'setup' THEN 'running' WHEN stage = 'done' THEN 'closed'
        WHEN failure != '' THEN 'failed' ELSE 'succeeded' END,
    json_object('failure', failure)
FROM old_builds WHERE stage != 'checkout';

INSERT INTO steps (run, idx, kind, build, state, details)
SELECT run, -(2 * n + 2), 'teardown', build,
    CASE WHEN stage = 'teardown' THEN 'running' ELSE 'closed' END,
    json_object('closes', -(2 * n + 1))
FROM old_builds WHERE stage IN ('teardown', 'done');

DROP VIEW old_builds;
