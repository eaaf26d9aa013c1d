-- Each is stored once, and attempts and history refer to it by number.
CREATE TABLE machines (
    id INTEGER PRIMARY KEY,
    json TEXT NOT NULL UNIQUE      -- [cpu, cores, kernel]
) STRICT;
ALTER TABLE attempts ADD COLUMN machine INTEGER;
ALTER TABLE history_values ADD COLUMN machine INTEGER;

ALTER TABLE history_changes ADD COLUMN since TEXT;
ALTER TABLE history_changes ADD COLUMN suite INTEGER NOT NULL DEFAULT 0;
ALTER TABLE history_changes ADD COLUMN machine_change TEXT;    -- JSON: two machines

CREATE TABLE history_suspects (
    series INTEGER NOT NULL,
    build TEXT NOT NULL,
    good TEXT NOT NULL,
    before REAL NOT NULL,
    after REAL NOT NULL,
    machine_change TEXT,
    dismissed INTEGER NOT NULL,
    PRIMARY KEY (series, build)
) STRICT, WITHOUT ROWID;

-- The last build that an earlier release searched. What is now found before it is no news.
CREATE TABLE history_inherited (series INTEGER PRIMARY KEY, build TEXT NOT NULL) STRICT;
INSERT INTO history_inherited
SELECT id, build FROM (
    SELECT s.id, b.build, max(b.position)
    FROM history_series AS s
    CROSS JOIN history_values AS v ON v.series = s.id
    CROSS JOIN history_builds AS b ON b.sweep = s.sweep AND b.build = v.build
    WHERE b.position IS NOT NULL AND NOT s.stale
    GROUP BY s.id
);
