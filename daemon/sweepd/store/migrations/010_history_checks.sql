-- A comparison that was started to settle what looks like a change. None is made twice.
CREATE TABLE history_checks (
    id INTEGER PRIMARY KEY,
    sweep TEXT NOT NULL,
    ended REAL,
    seconds REAL NOT NULL,         -- that its runs took
    json TEXT NOT NULL
) STRICT;
CREATE INDEX history_checks_by_sweep ON history_checks (sweep, ended);
CREATE INDEX history_checks_open ON history_checks (id) WHERE ended IS NULL;

CREATE TABLE history_checked (
    series INTEGER NOT NULL,
    build TEXT NOT NULL,
    PRIMARY KEY (series, build)
) STRICT, WITHOUT ROWID;

-- A bisect that an earlier release started is a check whose one run also compares.
INSERT INTO history_checks (sweep, seconds, json)
SELECT s.sweep, 0, json_object(
    'sweep', s.sweep, 'build', c.build,
    'doubts', json_array(json_array(c.series, c.before, c.after)),
    'compare_run', c.run, 'bisects', c.series, 'bisect_run', c.run
)
FROM history_changes AS c CROSS JOIN history_series AS s ON s.id = c.series
WHERE c.run IS NOT NULL AND NOT c.announced;
