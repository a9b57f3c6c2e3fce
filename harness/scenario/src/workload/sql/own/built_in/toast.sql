-- Values too large for a page: compressed, out of line, both, and as a large object.

CREATE FUNCTION noise(seed int, hashes int) RETURNS text LANGUAGE sql IMMUTABLE
    AS $$ SELECT string_agg(md5(seed || '/' || n), '' ORDER BY n) FROM generate_series(1, hashes) n $$;

CREATE TABLE document (id int PRIMARY KEY, packed text, raw text);
ALTER TABLE document ALTER raw SET STORAGE EXTERNAL;

INSERT INTO document SELECT n, repeat(noise(n, 8 * n * n), 3), noise(-n, 200)
    FROM generate_series(1, 6) n;
INSERT INTO document VALUES (7, repeat(noise(7, 1), 300), NULL);
UPDATE document SET raw = raw || 'longer' WHERE id = 1;
UPDATE document SET id = 20 WHERE id = 2;
DELETE FROM document WHERE id = 3;
VACUUM document;

SELECT lo_from_bytea(424242, convert_to(noise(0, 300), 'UTF8'));
SELECT lo_put(424242, 4000, 'overwritten');
