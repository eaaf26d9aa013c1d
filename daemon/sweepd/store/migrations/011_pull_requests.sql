-- The open requests that a sweep's trigger follows.
CREATE TABLE pull_requests (
    sweep TEXT NOT NULL,
    forge TEXT NOT NULL,
    repository TEXT NOT NULL,
    number INTEGER NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (sweep, forge, repository, number)
) STRICT;

-- Statuses and comments that a forge has yet to be given. A later one replaces its topic's last.
CREATE TABLE forge_posts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    sweep TEXT NOT NULL,
    forge TEXT NOT NULL,
    repository TEXT NOT NULL,
    topic TEXT NOT NULL,
    is_urgent INTEGER NOT NULL,
    json TEXT NOT NULL,
    UNIQUE (forge, sweep, repository, topic)
) STRICT;

-- Slowdowns that were accepted on a request, with the commits that it put on the branch.
CREATE TABLE history_accepted (
    sweep TEXT NOT NULL,
    first TEXT NOT NULL,
    last TEXT NOT NULL,
    json TEXT NOT NULL,
    PRIMARY KEY (sweep, last)
) STRICT;
