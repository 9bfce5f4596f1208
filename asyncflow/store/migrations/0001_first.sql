-- Times are seconds since the Unix epoch. `store/codec.py` defines the encoded values.

CREATE TABLE graphs (
    hash TEXT PRIMARY KEY,
    data BLOB NOT NULL  -- JSON: see store/graphs.py
);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    dag_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    run_type TEXT NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    owner TEXT,  -- the engine that alone may write it, if any
    version INTEGER NOT NULL,  -- grows with every change that has no event
    logical_time DOUBLE PRECISION NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    started DOUBLE PRECISION,  -- when it last left the queue, for dagrun_timeout
    ended DOUBLE PRECISION,
    stop TEXT,  -- how it is being ended early, if it is
    deadline DOUBLE PRECISION,  -- when it is cancelled, if it was given a timeout
    graph TEXT NOT NULL,
    inputs BLOB NOT NULL,  -- encoded: see Inputs in store/rows.py. Sealed if they hold a secret.
    UNIQUE (dag_id, run_id)
);
CREATE INDEX runs_of_dag ON runs (dag_id, id);
CREATE INDEX runs_by_date ON runs (dag_id, logical_time);
CREATE INDEX runs_unfinished ON runs (dag_id) WHERE ended IS NULL;
CREATE INDEX runs_owned ON runs (owner) WHERE owner IS NOT NULL;

-- A row for each try. The row with the highest number also holds the instance's own state, so
-- that one write records an event. An instance that has had no try has the number 0.
CREATE TABLE tries (
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    number INTEGER NOT NULL,
    state TEXT,
    why TEXT NOT NULL,
    changed DOUBLE PRECISION NOT NULL,
    cleared_at INTEGER NOT NULL,
    forgiven INTEGER NOT NULL,
    size INTEGER,  -- at map_index -1: into how many instances a mapped task has expanded
    was_cut_off BOOLEAN NOT NULL,  -- skipped because its run was stopped
    outcome TEXT,
    started DOUBLE PRECISION,
    ended DOUBLE PRECISION,
    lag DOUBLE PRECISION,  -- how much of that time was the engine's
    detail BLOB,  -- MessagePack: see TryDetail in store/rows.py
    xcoms BLOB,  -- MessagePack: each key's encoded value
    PRIMARY KEY (run, task_id, map_index, number)
) WITHOUT ROWID;

-- A row for the events of one run that were committed together.
CREATE TABLE events (
    run INTEGER NOT NULL,
    number INTEGER NOT NULL,  -- that of the last of them
    data BLOB NOT NULL,  -- JSON: see store/events.py
    PRIMARY KEY (run, number)
) WITHOUT ROWID;

CREATE TABLE signals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    value BLOB,  -- encoded
    gave_up INTEGER,  -- the number of the try that last timed out
    UNIQUE (run, task_id, map_index)
);

CREATE TABLE logs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    task_id TEXT NOT NULL,
    map_index INTEGER NOT NULL,
    number INTEGER NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    level TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX logs_of_try ON logs (run, task_id, map_index, number, id);

-- How far each DAG's schedule has got. See Bookmark in scheduler/bookmarks.py.
CREATE TABLE schedules (
    dag_id TEXT PRIMARY KEY,
    turn INTEGER NOT NULL,  -- with each change it becomes the highest in the table
    is_paused BOOLEAN NOT NULL,
    paused_at DOUBLE PRECISION,
    unpaused_at DOUBLE PRECISION,
    last_start DOUBLE PRECISION,
    last_end DOUBLE PRECISION,
    last_update INTEGER,
    about BLOB  -- JSON: see About there
);
CREATE INDEX schedules_by_turn ON schedules (turn);

-- Those that have begun and not finished.
CREATE TABLE backfills (name TEXT PRIMARY KEY, began DOUBLE PRECISION NOT NULL);

-- A row for each key of each update.
CREATE TABLE asset_updates (
    id INTEGER NOT NULL,
    key TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    data BLOB NOT NULL,  -- JSON: see AssetUpdate in core/events.py
    PRIMARY KEY (id, key)
);
CREATE INDEX asset_updates_by_key ON asset_updates (key, id);

CREATE TABLE owners (id TEXT PRIMARY KEY);

-- The slots of a shared limit that an engine may use.
CREATE TABLE leases (
    name TEXT NOT NULL,
    owner TEXT NOT NULL,
    slots INTEGER NOT NULL,
    waiting_since DOUBLE PRECISION,
    linger DOUBLE PRECISION NOT NULL,  -- for a rate: how long its slots outlast their owner
    expires DOUBLE PRECISION,
    PRIMARY KEY (name, owner)
);

-- What others ask of a run's owner. It is deleted once it has been done.
CREATE TABLE requests (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    request BLOB NOT NULL  -- JSON: see engine/operations.py
);

CREATE TABLE settings (
    kind TEXT NOT NULL,  -- variable, connection, pool or state
    name TEXT NOT NULL,
    value TEXT NOT NULL,  -- a Fernet token, but for a pool's size
    description TEXT,
    PRIMARY KEY (kind, name)
);
