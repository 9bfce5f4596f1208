-- Each database has more to this format, in its folder's additions_2.sql.

-- Apart from its run's row, which is written again and again, and is read for every list. A run
-- that was started with nothing has no row here.
CREATE TABLE inputs (
    run INTEGER PRIMARY KEY,
    data BLOB NOT NULL  -- encoded: see Inputs in store/rows.py. Sealed if they hold a secret.
);
INSERT INTO inputs SELECT id, inputs FROM runs;
ALTER TABLE runs DROP COLUMN inputs;

-- While callbacks are owed: the position of the next, and how often it has been called.
ALTER TABLE runs ADD callback INTEGER;
ALTER TABLE runs ADD calls INTEGER;
CREATE INDEX runs_owing ON runs (id) WHERE callback IS NOT NULL;
ALTER TABLE tries ADD callback INTEGER;
ALTER TABLE tries ADD calls INTEGER;

-- The runs that are gone, while their other rows are being deleted.
CREATE TABLE pruned (run INTEGER PRIMARY KEY);
