-- Every index type: built over some rows, then grown until pages split, then vacuumed.

CREATE TABLE place (id int, name text, spot point, tags int[]);
CREATE FUNCTION add_places(low int, high int) RETURNS void LANGUAGE sql AS $$
    INSERT INTO place SELECT n, md5(n::text), point(n % 37, n % 41), ARRAY[n % 5, 10 + n]
    FROM generate_series(low, high) n
$$;
SELECT add_places(1, 200);

CREATE UNIQUE INDEX place_btree ON place (name);
CREATE INDEX CONCURRENTLY place_partial ON place ((id % 10)) WHERE id > 100;
CREATE INDEX place_hash ON place USING hash (id) WITH (fillfactor = 20);
CREATE INDEX place_gist ON place USING gist (spot);
CREATE INDEX place_spgist ON place USING spgist (name);
CREATE INDEX place_gin ON place USING gin (tags);
CREATE INDEX place_brin ON place USING brin (id) WITH (pages_per_range = 1);

SELECT add_places(201, 600);
DELETE FROM place WHERE id % 4 = 0;
VACUUM place;
REINDEX INDEX place_partial;

-- pg_dump reads no index, and amcheck only B-trees. crashfarm calls this after each recovery.
CREATE FUNCTION crashfarm_check() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    condition text;
    query text;
    by_heap int[];
    by_index int[];
BEGIN
    SET LOCAL enable_indexscan = off;
    FOREACH condition IN ARRAY ARRAY[
        'id = ANY (ARRAY(SELECT generate_series(1, 700, 3)))',  -- hash
        'spot <@ box ''(0,0),(30,30)''',                        -- gist
        'name ^@ ''a''',                                        -- spgist
        'tags && ARRAY[1, 3, 612]',                             -- gin
        'id BETWEEN 150 AND 700'                                -- brin
    ] LOOP
        query := 'SELECT array_agg(id ORDER BY id) FROM place WHERE ' || condition;
        SET LOCAL enable_seqscan = on;
        SET LOCAL enable_bitmapscan = off;
        EXECUTE query INTO by_heap;
        SET LOCAL enable_seqscan = off;
        SET LOCAL enable_bitmapscan = on;
        EXECUTE query INTO by_index;
        IF by_index IS DISTINCT FROM by_heap THEN
            RAISE 'an index disagrees with its table on %', condition;
        END IF;
    END LOOP;
    IF (SELECT last_value FROM ticket_n_seq) < (SELECT max(n) FROM ticket) THEN
        RAISE 'a sequence has gone back behind a number that it gave out';
    END IF;
END
$$;

SELECT add_places(601, 620);
