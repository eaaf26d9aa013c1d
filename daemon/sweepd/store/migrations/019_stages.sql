-- An item belongs to a stage, and a step is an item. Stored ids stay as they are: those of `main`
-- are its indexes, and those of steps are negative.
ALTER TABLE items ADD COLUMN stage TEXT NOT NULL DEFAULT 'main';
ALTER TABLE items ADD COLUMN failure TEXT;        -- the kind of failure that `reason` describes
ALTER TABLE items ADD COLUMN waits_for INTEGER;   -- for a waiting item; NULL once its wait is over
ALTER TABLE items ADD COLUMN artifact TEXT;       -- the kept build that it makes or uses
ALTER TABLE items ADD COLUMN held_since REAL;     -- the run has this step's copy or servers
DROP INDEX items_ready;
DROP INDEX items_waiting;
DROP INDEX items_by_locks;
CREATE INDEX items_ready ON items (run, stage, turn) WHERE state = 'ready';
CREATE INDEX items_waiting ON items (run, stage, waits_for, turn) WHERE state = 'waiting';
CREATE INDEX items_by_locks ON items (run, stage, locks, turn)
    WHERE state = 'ready' AND locks IS NOT NULL;
CREATE INDEX items_by_artifact ON items (artifact) WHERE artifact IS NOT NULL;

UPDATE items SET failure = CASE
    WHEN reason GLOB 'build failed*' OR reason GLOB 'setup failed*' THEN 'step'
    WHEN reason GLOB 'invalid: outputs:*' OR reason GLOB 'invalid: output.json*' THEN 'outputs'
    WHEN reason GLOB 'invalid*' THEN 'metrics'
    WHEN result_run IS NULL THEN 'input'
    ELSE 'attempt' END
WHERE state = 'failed';

CREATE TEMP VIEW old_steps AS
SELECT steps.*, runs.ended IS NULL AS is_under_way,
    coalesce(json_extract(details, '$.attempt'), 0) AS attempt,
    coalesce(json_extract(details, '$.failure'), '') AS failure,
    json_extract(details, '$.reuses') AS reuses,
    (SELECT outcome FROM attempts WHERE (run, idx) = (steps.run, steps.idx)
        ORDER BY number DESC LIMIT 1) AS outcome
FROM steps JOIN runs ON id = run;

-- A build that was yet to start, or to be sealed, is looked for and made afresh.
INSERT INTO items (
    run, idx, stage, turn, round, role, params, repetition, build, state, reason, cached,
    result_run, result_idx, result_attempt, attempts, spent, artifact, held_since
)
SELECT run, idx, 'steps.' || kind, -idx, 0, coalesce(json_extract(details, '$.closing'), ''),
    params, 0, build,
    CASE
        WHEN failure != '' OR state = 'failed' THEN 'failed'
        WHEN state IN ('succeeded', 'copying') THEN 'succeeded'
        WHEN state = 'closed' OR NOT is_under_way
            THEN iif(outcome = 'succeeded' OR reuses IS NOT NULL, 'succeeded', 'cancelled')
        WHEN state = 'running' THEN 'launched'
        ELSE iif(kind = 'build', 'waiting', 'ready') END,
    iif(failure GLOB kind || ' failed*: *', substr(failure, instr(failure, ': ') + 2), failure),
    reuses IS NOT NULL,
    coalesce(json_extract(reuses, '$[0]'), iif(outcome IS NULL, NULL, run)),
    coalesce(json_extract(reuses, '$[1]'), iif(outcome IS NULL, NULL, idx)),
    coalesce(json_extract(reuses, '$[2]'), iif(outcome IS NULL, NULL, attempt)),
    attempt + (state = 'sealing'),
    json_object('infra_failed', coalesce(json_extract(details, '$.interruptions'), 0)),
    workspace,
    CASE
        WHEN kind = 'build' AND state = 'succeeded'
            THEN coalesce(json_extract(details, '$.copied_at'), 0)
        WHEN kind = 'setup' AND state != 'closed' THEN 0 END
FROM old_steps;
DROP VIEW old_steps;

ALTER TABLE batches ADD COLUMN stage TEXT NOT NULL DEFAULT 'main';
UPDATE batches SET stage = coalesce((
    SELECT 'steps.' || kind FROM batch_contents JOIN steps
        ON idx = CASE WHEN json_valid(json) THEN json_extract(json, '$.jobs[0][0][1]') END
    WHERE batch_contents.name = batches.name AND steps.run = batches.run
), 'main');
UPDATE batch_contents SET json = json_set(json, '$.claim.keys', json('[null]'))
WHERE name IN (SELECT name FROM batches WHERE stage != 'main');
DROP TABLE steps;

UPDATE runs SET progress = json_set(
    json_remove(progress, '$.round', '$.round_start', '$.round_size', '$.together', '$.method',
        '$.expanded'),
    '$.stages', json_array(json_object(
        'name', 'main', 'build', build, 'executor', executor, 'counts', json(counts),
        'round', coalesce(json_extract(progress, '$.round'), 0),
        'round_start', coalesce(json_extract(progress, '$.round_start'), 0),
        'round_size', json_extract(progress, '$.round_size'),
        'together', coalesce(json_extract(progress, '$.together'), 1),
        'method', json(json_extract(progress, '$.method')),
        'expanded', coalesce(json_extract(progress, '$.expanded'), 0)
    ))
)
WHERE kind != 'external' AND json_valid(progress) AND json_valid(counts);

-- The values of an axis with `after`, each time that it was read.
CREATE TABLE readings (
    run INTEGER NOT NULL,
    stage TEXT NOT NULL,
    build TEXT NOT NULL,           -- empty if the run has none
    axis TEXT NOT NULL,
    number INTEGER NOT NULL,
    is_of_step INTEGER NOT NULL,   -- it was read from a step's files, and not a stage's outputs
    json TEXT NOT NULL,
    UNIQUE (run, stage, build, axis, number)
) STRICT;
INSERT INTO readings
SELECT run, 'main', coalesce((SELECT build FROM runs WHERE runs.id = run), ''),
    json_extract(axis.value, '$.key'), reading.key, 1, axis.value
FROM definitions,
    json_each(CASE WHEN json_valid(definitions.json) THEN definitions.json END, '$.axes_read')
        AS reading,
    json_each(reading.value) AS axis;
UPDATE definitions SET json = json_remove(json, '$.axes_read')
WHERE CASE WHEN json_valid(json) THEN json_type(json, '$.axes_read') IS NOT NULL END;
UPDATE history_sweeps SET definition = json_remove(definition, '$.axes_read')
WHERE json_valid(definition);

-- The first release had a column for each measure.
UPDATE attempts SET measures = json_patch('{}', json_object(
    'wall_time', json(iif(wall_time IS NULL, NULL, printf('%!.17g', wall_time))),
    'cpu_time', json(iif(cpu_time IS NULL, NULL, printf('%!.17g', cpu_time))),
    'max_rss', max_rss
))
WHERE measures IS NULL AND coalesce(wall_time, cpu_time, max_rss) IS NOT NULL;
