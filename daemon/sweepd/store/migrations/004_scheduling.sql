-- The names of the locks that an item takes, so that the scheduler can pass over all the items
-- that wait for one lock in a single step.
ALTER TABLE items ADD COLUMN locks TEXT;
CREATE INDEX items_by_locks ON items (run, locks, turn) WHERE state = 'ready' AND locks IS NOT NULL;

-- When its run gave it up. It then holds no slot and no lock, and only awaits its removal.
ALTER TABLE batches ADD COLUMN abandoned REAL;
CREATE INDEX batches_by_run ON batches (run);
CREATE INDEX batches_abandoned ON batches (abandoned) WHERE abandoned IS NOT NULL;
