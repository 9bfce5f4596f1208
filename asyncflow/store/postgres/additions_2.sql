-- An engine's every commit begins with this. `known` is the number of its latest that was answered.
-- Ordinary commits share the lock of `take_turn`.
DROP FUNCTION begin_commit;
CREATE FUNCTION begin_commit(engine TEXT, number BIGINT, known BIGINT, is_ordinary BOOLEAN)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    latest BIGINT;
BEGIN
    IF is_ordinary THEN
        PERFORM pg_advisory_xact_lock_shared(7022089901438954607);
    ELSE
        PERFORM take_turn();
    END IF;
    UPDATE owners SET commits = number, renewed = clock_timestamp()
        WHERE id = engine AND commits < number AND commits >= known;
    IF FOUND THEN
        RETURN;
    END IF;
    SELECT coalesce(max(commits), 0) INTO latest FROM (
        SELECT commits FROM owners WHERE id = engine
        UNION ALL SELECT commits FROM ousted WHERE id = engine
    ) AS its;
    IF latest >= number THEN
        RAISE 'this commit has been made' USING ERRCODE = 'AF001';
    ELSIF latest < known THEN
        RAISE 'commits are missing' USING ERRCODE = 'AF003';
    END IF;
    RAISE 'the engine has lost its lease' USING ERRCODE = 'AF002';
END $$;

-- A standby that lagged would give out ids again that engines still hold. So whenever an engine
-- connects, ids skip ahead to the microseconds since the Unix epoch, which no count keeps up with.
CREATE FUNCTION skip_used_ids() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = asyncflow, pg_temp AS $$
DECLARE
    ids TEXT;
BEGIN
    PERFORM take_turn();
    FOREACH ids IN ARRAY ARRAY[
        'runs_id_seq', 'signals_id_seq', 'requests_id_seq', 'messages_id_seq'
    ] LOOP
        PERFORM setval(
            ids, greatest(nextval(ids), (extract(epoch FROM clock_timestamp()) * 1e6)::BIGINT)
        );
    END LOOP;
END $$;

-- Runs that applications have asked for in their own transactions. See store/intake.py.
CREATE TABLE enqueued (
    id BIGINT PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    dag_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    input TEXT,
    conf TEXT,
    labels TEXT,
    tenant TEXT,
    created DOUBLE PRECISION NOT NULL,
    start_at DOUBLE PRECISION,
    timeout DOUBLE PRECISION
);

CREATE INDEX enqueued_by_id ON enqueued (dag_id, run_id);

CREATE FUNCTION enqueue(
    dag_id TEXT,
    input JSONB DEFAULT NULL,
    conf JSONB DEFAULT NULL,
    run_id TEXT DEFAULT NULL,
    labels JSONB DEFAULT NULL,
    start_at TIMESTAMPTZ DEFAULT NULL,
    tenant TEXT DEFAULT NULL,
    timeout INTERVAL DEFAULT NULL
) RETURNS TEXT LANGUAGE plpgsql SECURITY DEFINER SET search_path = asyncflow, pg_temp AS $$
BEGIN
    run_id := coalesce(run_id, 'manual__' || md5(random()::text || clock_timestamp()::text));
    IF dag_id IS NULL OR dag_id !~ '^[^[:space:]/]{1,250}$' THEN
        RAISE 'There can be no DAG with the id %.', quote_nullable(dag_id) USING ERRCODE = '22023';
    ELSIF run_id !~ '^[A-Za-z0-9_.~:+-]{1,250}$' THEN
        RAISE 'The run id % does not match [A-Za-z0-9_.~:+-]{1,250}.', quote_literal(run_id)
            USING ERRCODE = '22023';
    ELSIF 'object' != ANY (ARRAY[jsonb_typeof(input), jsonb_typeof(conf), jsonb_typeof(labels)]) THEN
        RAISE 'A run''s input, conf and labels are JSON objects.' USING ERRCODE = '22023';
    ELSIF EXISTS (SELECT FROM jsonb_each(labels) WHERE jsonb_typeof(value) != 'string') THEN
        RAISE 'A label''s value is text.' USING ERRCODE = '22023';
    ELSIF timeout <= INTERVAL '0' OR NOT isfinite(start_at) THEN
        RAISE 'A timeout is above zero, and a start_at is finite.' USING ERRCODE = '22023';
    ELSIF tenant != coalesce(
        (SELECT r.tenant FROM runs r WHERE r.dag_id = enqueue.dag_id AND r.run_id = enqueue.run_id),
        (SELECT coalesce(e.tenant, '') FROM enqueued e
            WHERE e.dag_id = enqueue.dag_id AND e.run_id = enqueue.run_id ORDER BY e.id LIMIT 1)
    ) THEN
        RAISE 'The run % of `%` exists, with a different tenant.', run_id, dag_id
            USING ERRCODE = '23505';
    END IF;
    INSERT INTO enqueued VALUES (
        DEFAULT, dag_id, run_id, input, conf, labels, tenant, extract(epoch FROM clock_timestamp()),
        extract(epoch FROM start_at), extract(epoch FROM timeout)
    );
    RETURN run_id;
END $$;
