-- What a PostgreSQL store has beyond the tables of the first format.

CREATE TABLE format (
    version INTEGER NOT NULL,
    id TEXT NOT NULL DEFAULT substr(md5(random()::text), 1, 8)  -- names its key file
);
INSERT INTO format VALUES (1);

ALTER TABLE owners
    ADD lease INTERVAL NOT NULL,
    ADD renewed TIMESTAMPTZ NOT NULL,
    ADD commits BIGINT NOT NULL,  -- the number of its latest
    ADD machine TEXT NOT NULL;  -- within which the process id that begins its id is valid

-- The latest commits of engines that were taken for dead, one of which may not have heard of its own.
CREATE TABLE ousted (id TEXT PRIMARY KEY, commits BIGINT NOT NULL, time TIMESTAMPTZ NOT NULL);

-- The key is "asyncflo" in ASCII.
CREATE FUNCTION take_turn() RETURNS void LANGUAGE sql
    AS 'SELECT pg_advisory_xact_lock(7022089901438954607)';

-- An engine's every commit begins with this.
CREATE FUNCTION begin_commit(engine TEXT, number BIGINT) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM take_turn();
    UPDATE owners SET commits = number, renewed = clock_timestamp()
        WHERE id = engine AND commits < number;
    IF FOUND THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM owners WHERE id = engine)
        OR EXISTS (SELECT FROM ousted WHERE id = engine AND commits >= number) THEN
        RAISE 'this commit has been made' USING ERRCODE = 'AF001';
    END IF;
    RAISE 'the engine has lost its lease' USING ERRCODE = 'AF002';
END $$;
