-- Range, list and hash partitions, with rows and partitions that move.

CREATE TABLE reading (day int, site text, value int) PARTITION BY RANGE (day);
CREATE TABLE reading_old PARTITION OF reading FOR VALUES FROM (0) TO (10);
CREATE TABLE reading_new PARTITION OF reading FOR VALUES FROM (10) TO (20) PARTITION BY LIST (site);
CREATE TABLE reading_north PARTITION OF reading_new FOR VALUES IN ('north');
CREATE TABLE reading_other PARTITION OF reading_new DEFAULT PARTITION BY HASH (value);
CREATE TABLE reading_0 PARTITION OF reading_other FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE reading_1 PARTITION OF reading_other FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE INDEX ON reading (day);

INSERT INTO reading SELECT n % 20, (ARRAY['north', 'south', 'east'])[n % 3 + 1], n
    FROM generate_series(1, 200) n;
UPDATE reading SET day = day + 10 WHERE day < 3;

ALTER TABLE reading DETACH PARTITION reading_old;
DROP TABLE reading_old;
CREATE TABLE reading_next AS SELECT day + 10 AS day, site, value FROM reading_north;
ALTER TABLE reading ATTACH PARTITION reading_next FOR VALUES FROM (20) TO (30);
