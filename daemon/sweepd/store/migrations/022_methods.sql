-- A round's way of measuring was a list: [duet, counts_instructions, profiler, is_warm].
-- Only `main` can have one, and a run that was stored before stages has no other stage.
WITH old AS (
    SELECT id,
        json_extract(progress, '$.stages[0].method[0]') AS is_duet,
        iif(json_extract(progress, '$.stages[0].method[1]'), 'counted', 'timed') AS alone,
        json_extract(progress, '$.stages[0].method[2]') AS profiler,
        json(iif(json_extract(progress, '$.stages[0].method[3]'), 'true', 'false')) AS is_warm
    FROM runs
    WHERE CASE WHEN json_valid(progress) THEN json_type(progress, '$.stages[0].method') = 'array' END
)
UPDATE runs SET progress = json_set(progress, '$.stages[0].method', json(CASE
    WHEN profiler IS NOT NULL THEN json_object('name', 'profiled')
    WHEN is_duet THEN json_object(
        'name', 'duet', 'alone', json_object('name', alone), 'is_warm', json(is_warm))
    ELSE json_object('name', alone, 'is_warm', json(is_warm)) END))
FROM old WHERE old.id = runs.id;
