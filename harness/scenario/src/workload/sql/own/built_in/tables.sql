-- Heaps, transactions, rewrites, and objects that are not tables.

CREATE TYPE mood AS ENUM ('low', 'high');
ALTER TYPE mood ADD VALUE 'fair' BEFORE 'high';
CREATE DOMAIN cents AS bigint CHECK (VALUE >= 0);

CREATE TABLE account (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    balance cents NOT NULL,
    mood mood DEFAULT 'fair'
) WITH (fillfactor = 70);
CREATE TABLE movement (account int REFERENCES account ON DELETE CASCADE, amount bigint);

INSERT INTO account (balance) SELECT 10 * n FROM generate_series(1, 300) n;
COPY movement FROM stdin;
1	5
1	5
2	\N
7	-3
\.

-- Heap-only updates, an upsert, a cascading delete, and pruning.
UPDATE account SET balance = balance + 1 WHERE id % 3 = 0;
INSERT INTO account OVERRIDING SYSTEM VALUE VALUES (2, 0), (1000, 0)
    ON CONFLICT (id) DO UPDATE SET mood = 'high';
DELETE FROM account WHERE id % 7 = 0;
VACUUM (FREEZE) account;

-- A lock and an update from different subtransactions make a multixact.
BEGIN;
SELECT id FROM account WHERE id = 1 FOR KEY SHARE;
SAVEPOINT kept;
UPDATE account SET balance = 1 WHERE id = 1;
SAVEPOINT undone;
DELETE FROM account;
ROLLBACK TO undone;
COMMIT;

BEGIN;
CREATE TABLE never_there AS SELECT * FROM account;
TRUNCATE movement;
ROLLBACK;

-- This one fails, as any statement may.
UPDATE account SET balance = -1;

-- Each of these gives a table a new file, or cuts its file short.
CREATE TABLE rewritten AS SELECT n FROM generate_series(1, 50) n;
TRUNCATE rewritten;
INSERT INTO rewritten SELECT generate_series(1, 700);
DELETE FROM rewritten WHERE n > 100;
VACUUM rewritten;
ALTER TABLE rewritten ALTER n TYPE numeric, ADD note text DEFAULT 'added';
VACUUM FULL rewritten;

-- A crash empties the first of these, and must leave the second alone.
CREATE UNLOGGED TABLE scratch AS SELECT generate_series(1, 20) n;
CREATE UNLOGGED TABLE promoted AS TABLE scratch;
ALTER TABLE promoted SET LOGGED;

CREATE VIEW wealthy AS SELECT id FROM account WHERE balance > 2000;
COMMENT ON VIEW wealthy IS 'More than 2000 cents';
