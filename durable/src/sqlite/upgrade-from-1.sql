-- Turns format 1 into format 2. No message is rewritten, so it is quick however many there are.

-- Without this, renaming a column fails if any view or trigger of the user's does not compile.
PRAGMA writable_schema = ON;

CREATE TABLE ml_store (format INTEGER NOT NULL, id INTEGER NOT NULL, last_topic INTEGER NOT NULL) STRICT;
INSERT INTO ml_store SELECT 2, random(), coalesce(max(id), 0) FROM ml_topics;

ALTER TABLE ml_topics RENAME COLUMN last_offset TO last_dropped;
UPDATE ml_topics SET last_dropped =
    coalesce((SELECT min(offset) - 1 FROM ml_messages WHERE topic = ml_topics.id), last_dropped);

CREATE TABLE ml_expiries (
    topic   INTEGER NOT NULL,
    offset  INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    PRIMARY KEY (topic, offset)
) STRICT, WITHOUT ROWID;
CREATE INDEX ml_expiries_in_order ON ml_expiries (topic, expires);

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

ALTER TABLE ml_groups ADD COLUMN ordering TEXT NOT NULL DEFAULT 'queue';
ALTER TABLE ml_groups ADD COLUMN last_error TEXT;

ALTER TABLE ml_waiting RENAME COLUMN queue TO lane;
ALTER TABLE ml_heads RENAME COLUMN queue TO lane;
ALTER TABLE ml_heads ADD COLUMN holder INTEGER;
ALTER TABLE ml_heads ADD COLUMN back_offs INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ml_heads ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE ml_heads ADD COLUMN suspect INTEGER NOT NULL DEFAULT 0;
-- No member has the number 0, so what was in flight counts as held by a dead one.
UPDATE ml_heads SET back_offs = attempts, holder = iif(token NOT NULL AND due > 0, 0, NULL);
DROP INDEX ml_heads_in_order;
CREATE INDEX ml_heads_in_order ON ml_heads (grp, due, suspect DESC, ordinary, offset);

PRAGMA writable_schema = OFF;
