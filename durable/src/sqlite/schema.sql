-- Format 1. Times are milliseconds since 1970, and periods are milliseconds.

CREATE TABLE ml_topics (
    id                   INTEGER PRIMARY KEY,
    name                 TEXT NOT NULL UNIQUE,
    queues               INTEGER NOT NULL,
    access               TEXT NOT NULL DEFAULT 'read-write',
    keep                 INTEGER NOT NULL,
    drops_unacknowledged INTEGER NOT NULL,
    duplicate_window     INTEGER NOT NULL,
    last_offset          INTEGER NOT NULL DEFAULT 0,
    last_urgent_offset   INTEGER NOT NULL DEFAULT 0
) STRICT;

-- The log. It has no index by queue, so a send appends however many queues and groups there are.
CREATE TABLE ml_messages (
    topic      INTEGER NOT NULL,
    offset     INTEGER NOT NULL,
    queue      INTEGER NOT NULL,
    stored_at  INTEGER NOT NULL,
    only_group INTEGER,           -- set on a dead letter that a group has replayed
    urgent     INTEGER NOT NULL,
    key        TEXT,
    label      TEXT,
    id         TEXT,
    body       BLOB NOT NULL,
    PRIMARY KEY (topic, offset)
) STRICT;

-- Producers' ids, which may outlive their messages.
CREATE TABLE ml_ids (
    topic   INTEGER NOT NULL,
    id      TEXT NOT NULL,
    offset  INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    PRIMARY KEY (topic, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX ml_ids_by_expiry ON ml_ids (topic, expires);

CREATE TABLE ml_groups (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    topic      INTEGER NOT NULL,
    name       TEXT NOT NULL,
    lease      INTEGER NOT NULL,
    dispatched INTEGER NOT NULL,  -- the log up to this offset is finished, or in ml_waiting
    UNIQUE (topic, name)
) STRICT;

-- Each group's queues, filled from the log as its members ask for more.
CREATE TABLE ml_waiting (
    grp      INTEGER NOT NULL,
    offset   INTEGER NOT NULL,
    queue    INTEGER NOT NULL,
    ordinary INTEGER NOT NULL,    -- 0 is urgent, and sorts first
    key_hash INTEGER,
    PRIMARY KEY (grp, offset)
) STRICT, WITHOUT ROWID;
CREATE INDEX ml_waiting_in_order ON ml_waiting (grp, queue, ordinary, offset);
CREATE INDEX ml_waiting_by_key ON ml_waiting (grp, key_hash) WHERE ordinary AND key_hash NOT NULL;

-- The first message of each queue in ml_waiting. Only these are delivered.
CREATE TABLE ml_heads (
    grp      INTEGER NOT NULL,
    queue    INTEGER NOT NULL,
    offset   INTEGER NOT NULL,
    ordinary INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due      INTEGER NOT NULL DEFAULT 0,  -- when its lease or back-off ends; 0 is available
    token    INTEGER,                     -- identifies the latest lease
    PRIMARY KEY (grp, queue)
) STRICT, WITHOUT ROWID;
CREATE INDEX ml_heads_in_order ON ml_heads (grp, due, ordinary, offset);

CREATE TABLE ml_dead_letters (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    grp    INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    queue  INTEGER NOT NULL,
    reason TEXT NOT NULL,
    urgent INTEGER NOT NULL,
    key    TEXT,
    label  TEXT,
    id     TEXT,
    body   BLOB NOT NULL
) STRICT;
CREATE INDEX ml_dead_letters_by_group ON ml_dead_letters (grp);

-- The time at which a `due` was last set, to notice a clock that has been put back.
CREATE TABLE ml_clock (latest INTEGER NOT NULL) STRICT;
INSERT INTO ml_clock VALUES (0);
