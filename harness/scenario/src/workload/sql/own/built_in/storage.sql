-- Files that are written past the shared buffers, or named outside the catalogs.

-- A sequence is logged some numbers ahead. `crashfarm_check()` sees that it has not gone back.
CREATE TABLE ticket (n serial PRIMARY KEY, spot point);
INSERT INTO ticket (spot) SELECT point(n, n) FROM generate_series(1, 100) n;
CREATE INDEX ON ticket USING gist (spot);
CLUSTER ticket USING ticket_pkey;

SELECT count(*) = 1 AS has_setting FROM pg_settings WHERE name = 'allow_in_place_tablespaces' \gset
\if :has_setting
    SET allow_in_place_tablespaces = on;
    CREATE TABLESPACE elsewhere LOCATION '';
    ALTER TABLE ticket SET TABLESPACE elsewhere;
\endif

-- Their files are named in `pg_filenode.map`: the database's, and the shared one.
VACUUM FULL pg_class, pg_tablespace;
