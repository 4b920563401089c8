-- Erases the bytes of deleted and replaced records from a PostgreSQL server's files. Run it as a superuser:
--   psql --set ON_ERROR_STOP=1 --file scrub.sql DATABASE
-- The server must have wal_recycle=off, because a recycled WAL segment keeps its contents until it is overwritten.
DO $$ BEGIN
    ASSERT current_setting('wal_recycle') = 'off', 'set wal_recycle=off in postgresql.conf';
END $$;

-- Rewrite the table without its dead rows. This blocks other access to the table until it finishes.
VACUUM FULL voicekin_records;

-- The planner's statistics contain sampled column values.
DELETE FROM pg_statistic WHERE starelid = 'voicekin_records'::regclass;
VACUUM FULL pg_statistic;
ANALYZE voicekin_records (space_id, bundle_id);

-- Start a new WAL segment, and remove all earlier ones.
SELECT pg_switch_wal();
CHECKPOINT;
