-- A commit's id is the same in every repository, so these belong to no sweep and no run.
CREATE TABLE build_labels (
    build TEXT PRIMARY KEY,
    json TEXT NOT NULL             -- name (a tag, if it has one), subject and date
) STRICT, WITHOUT ROWID;
