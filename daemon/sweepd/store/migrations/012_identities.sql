-- The name under which each submitted file keeps its cache and history.
CREATE TABLE sweep_names (
    wanted TEXT NOT NULL,          -- its `name`, or its stem
    place TEXT NOT NULL,
    name TEXT NOT NULL,
    witness TEXT NOT NULL,
    repository TEXT NOT NULL,
    work TEXT NOT NULL,
    PRIMARY KEY (wanted, place)
) STRICT, WITHOUT ROWID;
CREATE INDEX sweep_names_by_name ON sweep_names (name);

-- How its inputs stood when it was last launched, so that a retry can tell if they have changed.
ALTER TABLE items ADD COLUMN inputs TEXT;
