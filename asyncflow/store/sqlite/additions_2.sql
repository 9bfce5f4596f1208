-- These were WITHOUT ROWID. SQLite reads the whole of such a row whenever it passes its key, so one
-- large value slowed every write near it. What may be large comes last for the same reason.

CREATE TABLE new_tries (
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    number INTEGER NOT NULL,
    state TEXT,
    why TEXT NOT NULL,
    changed DOUBLE PRECISION NOT NULL,
    cleared_at INTEGER NOT NULL,
    forgiven INTEGER NOT NULL,
    size INTEGER,
    was_cut_off BOOLEAN NOT NULL,
    owed TEXT,
    is_settled BOOLEAN,
    origin BLOB,
    outcome TEXT,
    started DOUBLE PRECISION,
    ended DOUBLE PRECISION,
    lag DOUBLE PRECISION,
    detail BLOB,
    xcoms BLOB,
    PRIMARY KEY (run, task_id, map_index, number)
);
INSERT INTO new_tries
    SELECT run, task_id, map_index, number, state, why, changed, cleared_at, forgiven, size,
        was_cut_off, owed, is_settled, origin, outcome, started, ended, lag, detail, xcoms
    FROM tries;
DROP TABLE tries;
ALTER TABLE new_tries RENAME TO tries;

CREATE TABLE new_events (
    run INTEGER NOT NULL,
    number INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (run, number)
);
INSERT INTO new_events SELECT * FROM events;
DROP TABLE events;
ALTER TABLE new_events RENAME TO events;
