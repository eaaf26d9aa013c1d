-- A large suite's answer is megabytes, which every look at a run's progress used to decode.
CREATE TABLE answers (
    run INTEGER PRIMARY KEY,
    brief TEXT,                    -- JSON: what a list of runs carries, if that is less
    json TEXT NOT NULL
) STRICT;

INSERT INTO answers (run, json)
SELECT id, json_extract(progress, '$.answer') FROM runs
WHERE CASE WHEN json_valid(progress) THEN json_type(progress, '$.answer') = 'object' END;

UPDATE runs SET progress = json_remove(progress, '$.answer') WHERE id IN (SELECT run FROM answers);
