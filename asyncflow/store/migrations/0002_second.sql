-- Each database has more to this format, in its folder's additions_2.sql.

-- Apart from its run's row, which is written again and again, and is read for every list. A run
-- that was started with nothing has no row here.
CREATE TABLE inputs (
    run INTEGER PRIMARY KEY,
    data BLOB NOT NULL  -- encoded: see Inputs in store/rows.py. Sealed if they hold a secret.
);
INSERT INTO inputs SELECT id, inputs FROM runs;
ALTER TABLE runs DROP COLUMN inputs;

-- The run whose task started it.
ALTER TABLE runs ADD parent INTEGER;

-- While callbacks are owed. JSON: see engine/state/callbacks.py.
ALTER TABLE runs ADD owed TEXT;
ALTER TABLE tries ADD owed TEXT;
CREATE INDEX runs_owing ON runs (id) WHERE owed IS NOT NULL;

-- Why its run's owner has not done it, until the asker has read that. JSON: a class and a message.
ALTER TABLE requests ADD refusal TEXT;

-- The runs that are gone, while their other rows are being deleted.
CREATE TABLE pruned (run INTEGER PRIMARY KEY);
