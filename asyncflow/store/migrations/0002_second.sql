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
CREATE INDEX runs_of_parent ON runs (parent, id) WHERE parent IS NOT NULL;

-- While callbacks are owed. JSON: see engine/state/callbacks.py.
ALTER TABLE runs ADD owed TEXT;
ALTER TABLE tries ADD owed TEXT;

-- What only some instances have. MessagePack: see InstanceSnapshot in engine/state/saved.py.
ALTER TABLE tries ADD origin BLOB;
-- It has ended in a stage of a stream, and its run can go on without reading it.
ALTER TABLE tries ADD is_settled BOOLEAN;

-- A stream's items, encoded. For batches, MessagePack: the map indexes that each one holds.
CREATE TABLE items (
    run INTEGER NOT NULL,
    feed TEXT NOT NULL,  -- the id of the stream, or of the first task that takes the batches
    number INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (run, feed, number)
);

CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    name TEXT NOT NULL,
    key TEXT,  -- a digest of its name and its sender's key
    sent DOUBLE PRECISION NOT NULL,
    value BLOB NOT NULL  -- encoded
);
CREATE INDEX messages_of_run ON messages (run, id);
CREATE UNIQUE INDEX messages_by_key ON messages (run, key) WHERE key IS NOT NULL;

-- What is to be masked for a run: a list of texts, encoded. Sealed, unless its XComs hold them.
CREATE TABLE secrets (id INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, data BLOB NOT NULL);
CREATE INDEX secrets_of_run ON secrets (run);

CREATE TABLE cache (
    run INTEGER NOT NULL,  -- that which made it. It outlasts that run.
    key TEXT PRIMARY KEY,
    expires DOUBLE PRECISION,
    data BLOB NOT NULL  -- MessagePack: see engine/stored/cache.py
);
CREATE INDEX cache_by_expiry ON cache (expires) WHERE expires IS NOT NULL;

-- Why its run's owner has not done it, until the asker has read that. JSON: a class and a message.
ALTER TABLE requests ADD refusal TEXT;

-- The runs that are gone, while their other rows are being deleted.
CREATE TABLE pruned (run INTEGER PRIMARY KEY);

ALTER TABLE runs ADD tenant TEXT NOT NULL DEFAULT '';
-- '*' until an engine has taken a run that was enqueued by its DAG's id. Its graph is '*' too.
ALTER TABLE runs ADD dag_version TEXT NOT NULL DEFAULT '';
-- JSON. The table `labels` is their index.
ALTER TABLE runs ADD labels TEXT;
ALTER TABLE runs ADD start_at DOUBLE PRECISION;
-- Above 0, it is parked until then, and with NULL until it is sent something. See store/queue.py.
ALTER TABLE runs ADD wake_at DOUBLE PRECISION DEFAULT 0;
-- It has been parked, and has its room under max_active_runs without a lease until it ends.
ALTER TABLE runs ADD keeps_room BOOLEAN;
CREATE INDEX runs_keeping_room ON runs (dag_id) WHERE keeps_room AND state = 'running';
-- When it was last parked, it waited for an answer or a signal.
ALTER TABLE runs ADD awaits_people BOOLEAN;
CREATE INDEX runs_awaiting_people ON runs (id) WHERE awaits_people AND state = 'running';
CREATE INDEX runs_ready ON runs (dag_id, dag_version, tenant, id) WHERE
    owner IS NULL AND wake_at <= 0 AND state != 'held' AND (ended IS NULL OR owed IS NOT NULL);
CREATE INDEX runs_to_wake ON runs (wake_at) WHERE wake_at > 0;
CREATE INDEX runs_by_state ON runs (state, id);
CREATE INDEX runs_of_dag_by_state ON runs (dag_id, state, id);

CREATE TABLE labels (
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    run INTEGER NOT NULL,
    PRIMARY KEY (name, value, run)
) WITHOUT ROWID;
CREATE INDEX labels_of_run ON labels (run);

CREATE TABLE deadlines (
    run INTEGER NOT NULL,
    place INTEGER NOT NULL,  -- among its DAG's deadline alerts
    due DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (run, place)
);
CREATE INDEX deadlines_by_time ON deadlines (due);

CREATE INDEX runs_failed ON runs (ended) WHERE state = 'failed';

-- Of a token or a session only a digest is kept.
CREATE TABLE users (name TEXT PRIMARY KEY, role TEXT NOT NULL, token TEXT NOT NULL UNIQUE);
CREATE TABLE sessions (
    digest TEXT PRIMARY KEY,
    name TEXT,  -- a user's. NULL for the server's own token.
    expires DOUBLE PRECISION NOT NULL
);

-- What people have done through the page or the API.
CREATE TABLE actions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time DOUBLE PRECISION NOT NULL,
    who TEXT NOT NULL,
    what TEXT NOT NULL,
    dag_id TEXT,
    run_id TEXT
);
CREATE INDEX actions_of_dag ON actions (dag_id, id);
CREATE INDEX actions_of_run ON actions (dag_id, run_id, id);

-- Each DAG's latest that was asked for there. JSON: see Backfill in web/backfills.py.
CREATE TABLE served_backfills (dag_id TEXT PRIMARY KEY, data TEXT NOT NULL);

ALTER TABLE schedules ADD since DOUBLE PRECISION;
-- For pruning: how many of its latest runs it looks back at, and since when no scheduler has it.
ALTER TABLE schedules ADD runs_needed INTEGER;
ALTER TABLE schedules ADD gone_at DOUBLE PRECISION;

-- The DAGs whose runs each engine resumes. JSON: see store/offers.py.
CREATE TABLE offers (owner TEXT PRIMARY KEY, dags TEXT NOT NULL);
-- Which of a DAG's versions is the newer.
CREATE TABLE versions (
    dag_id TEXT NOT NULL,
    version TEXT NOT NULL,
    since DOUBLE PRECISION NOT NULL,  -- when it came to be the one for new runs, or 0
    PRIMARY KEY (dag_id, version)
);
