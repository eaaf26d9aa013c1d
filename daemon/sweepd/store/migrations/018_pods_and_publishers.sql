-- JSON: the parts of the log that are parsed each on its own, if several pods printed it.
ALTER TABLE attempts ADD COLUMN measured_parts TEXT;

-- The sweep that published an object, and the prefix of the item that it came from.
ALTER TABLE published ADD COLUMN publisher TEXT;
ALTER TABLE published ADD COLUMN prefix TEXT;
CREATE INDEX published_by_prefix ON published (prefix, publisher);

-- An older object is traced by its name and content to a stored output. If that leads to no sweep
-- or to several, it has no publisher, and is never deleted. Trimming a path of all its characters
-- but `/` leaves its folder, and so gives the base name to look up.
CREATE TEMP TABLE outputs AS
SELECT DISTINCT sha256, substr(name, length(rtrim(name, replace(name, '/', ''))) + 1) AS base,
    substr(name, length('outputs/') + 1) AS path, sweep
FROM files JOIN runs ON id = run
WHERE name GLOB 'outputs/*' AND idx >= 0 AND sha256 IN (SELECT sha256 FROM published);
CREATE INDEX temp.outputs_by_content ON outputs (sha256, base);
UPDATE published SET (publisher, prefix) = (
    SELECT iif(count(*) = 1, sweep, NULL), substr(uri, 1, length(uri) - length(path))
    FROM temp.outputs
    WHERE outputs.sha256 = published.sha256
        AND base = substr(uri, length(rtrim(uri, replace(uri, '/', ''))) + 1)
        AND substr(uri, -length(path) - 1) = '/' || path
);
DROP TABLE temp.outputs;

-- A kept build lasts only as long as the log of the run that made it.
UPDATE workspaces SET state = 'retired'
WHERE state = 'kept' AND (
    maker_run NOT IN (SELECT id FROM runs)
    OR EXISTS (SELECT 1 FROM files WHERE run = maker_run AND key IS NULL AND data IS NULL)
);
