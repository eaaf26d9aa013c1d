-- A check names its current stage and that stage's run. A bisect measures one series alone.
UPDATE history_checks SET json = json_set(
    json_remove(json, '$.doubts', '$.compare_run', '$.bisects', '$.bisect_run'),
    '$.stage', 'compare',
    '$.run', json_extract(json, '$.compare_run'),
    '$.suspected', json_extract(json, '$.doubts')
)
WHERE json_extract(json, '$.bisects') IS NULL;

UPDATE history_checks SET json = json_set(
    json_remove(json, '$.doubts', '$.compare_run', '$.bisects', '$.bisect_run'),
    '$.stage', 'bisect',
    '$.run', json_extract(json, '$.bisect_run'),
    '$.previous_run', json_extract(json, '$.compare_run'),
    '$.suspected', json((
        SELECT json_group_array(json(value)) FROM json_each(history_checks.json, '$.doubts')
        WHERE json_extract(value, '$[0]') = json_extract(history_checks.json, '$.bisects')
    ))
)
WHERE json_extract(json, '$.bisects') IS NOT NULL;

-- Reports and forge posts share one outbox. A message replaces the one that waits on its topic.
ALTER TABLE outbox RENAME COLUMN reporter TO recipient;
ALTER TABLE outbox ADD COLUMN kind TEXT NOT NULL DEFAULT 'reporter';    -- or 'forge'
ALTER TABLE outbox ADD COLUMN topic TEXT;
ALTER TABLE outbox ADD COLUMN is_urgent INTEGER NOT NULL DEFAULT 0;
DROP INDEX outbox_by_reporter;
CREATE UNIQUE INDEX outbox_topics ON outbox (kind, recipient, topic) WHERE topic IS NOT NULL;
CREATE INDEX outbox_in_order
ON outbox (kind, recipient, CASE WHEN is_urgent THEN -sequence ELSE sequence END);

INSERT INTO outbox (kind, recipient, topic, is_urgent, json)
SELECT 'forge', forge, repository || ' ' || sweep || ' ' || topic, is_urgent,
    json_set(json, '$.sweep', sweep, '$.repository', repository)
FROM forge_posts ORDER BY id;
DROP TABLE forge_posts;

-- A request's stored slowdown does not say whether other metrics were undecided. This has its
-- outcome read from its run again.
UPDATE pull_requests SET json = json_set(json, '$.stage', 'running')
WHERE json_extract(json, '$.stage') = 'ended'
    AND json_extract(json, '$.outcome.slowdown') IS NOT NULL;
