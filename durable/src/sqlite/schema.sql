-- Format 2. Times are milliseconds since 1970, and periods are milliseconds.

-- One row. The format is here too, as the header of an application's database is not ours.
CREATE TABLE ml_store (
    format     INTEGER NOT NULL,
    id         INTEGER NOT NULL,  -- random; tells this store from others
    last_topic INTEGER NOT NULL   -- ids are not reused, so a deleted topic's handles stay dead
) STRICT;
INSERT INTO ml_store VALUES (2, random(), 0);

CREATE TABLE ml_topics (
    id                   INTEGER PRIMARY KEY,
    name                 TEXT NOT NULL UNIQUE,
    queues               INTEGER NOT NULL,
    access               TEXT NOT NULL DEFAULT 'read-write',
    keep                 INTEGER NOT NULL,
    drops_unacknowledged INTEGER NOT NULL,
    duplicate_window     INTEGER NOT NULL,
    -- The highest offset that was dropped, or 0. The log has no gap beyond it. The next offset
    -- follows this one and those in the log, so a send need not write here.
    last_dropped         INTEGER NOT NULL DEFAULT 0,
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

-- The messages that have a time to live.
CREATE TABLE ml_expiries (
    topic   INTEGER NOT NULL,
    offset  INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    PRIMARY KEY (topic, offset)
) STRICT, WITHOUT ROWID;
CREATE INDEX ml_expiries_in_order ON ml_expiries (topic, expires);

-- Delayed messages, which move to the log when they are due.
CREATE TABLE ml_delayed (
    number       INTEGER PRIMARY KEY,
    topic        INTEGER NOT NULL,
    due          INTEGER NOT NULL,
    queue        INTEGER NOT NULL,
    time_to_live INTEGER,
    urgent       INTEGER NOT NULL,
    key          TEXT,
    label        TEXT,
    id           TEXT,
    body         BLOB NOT NULL
) STRICT;
CREATE INDEX ml_delayed_in_order ON ml_delayed (topic, due);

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
    ordering   TEXT NOT NULL DEFAULT 'queue',  -- or 'key', or 'none'
    last_error TEXT,
    UNIQUE (topic, name)
) STRICT;

-- Each group's lanes, filled from the log as its members ask for more. By the group's ordering, a
-- lane is a queue's number, a key's 64-bit hash with the top bit set, or a lone message's offset.
CREATE TABLE ml_waiting (
    grp      INTEGER NOT NULL,
    offset   INTEGER NOT NULL,
    lane     INTEGER NOT NULL,
    ordinary INTEGER NOT NULL,    -- 0 is urgent, and sorts first
    key_hash INTEGER,
    PRIMARY KEY (grp, offset)
) STRICT, WITHOUT ROWID;
CREATE INDEX ml_waiting_in_order ON ml_waiting (grp, lane, ordinary, offset);
CREATE INDEX ml_waiting_by_key ON ml_waiting (grp, key_hash) WHERE ordinary AND key_hash NOT NULL;

-- The first message of each lane. Only these are delivered.
CREATE TABLE ml_heads (
    grp       INTEGER NOT NULL,
    lane      INTEGER NOT NULL,
    offset    INTEGER NOT NULL,
    ordinary  INTEGER NOT NULL,
    attempts  INTEGER NOT NULL DEFAULT 0,
    due       INTEGER NOT NULL DEFAULT 0,  -- when its lease or back-off ends; 0 is available
    token     INTEGER,                     -- tells the lease from its holder's others
    holder    INTEGER,                     -- the open store that has it, as in its lock file's name
    back_offs INTEGER NOT NULL DEFAULT 0,
    crashes   INTEGER NOT NULL DEFAULT 0,  -- panics and crashes in a row
    suspect   INTEGER NOT NULL DEFAULT 0,  -- its holder died, so it is to run alone
    PRIMARY KEY (grp, lane)
) STRICT, WITHOUT ROWID;
CREATE INDEX ml_heads_in_order ON ml_heads (grp, due, suspect DESC, ordinary, offset);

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
