-- An engine's every commit begins with this. `known` is the number of its latest that was answered.
DROP FUNCTION begin_commit;
CREATE FUNCTION begin_commit(engine TEXT, number BIGINT, known BIGINT) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    latest BIGINT;
BEGIN
    PERFORM take_turn();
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
