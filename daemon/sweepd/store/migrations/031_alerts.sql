-- JSON: the parameters of each point that still fails, as the items' rows have them. An empty
-- text stands for a failure that only a run of the whole sweep can clear.
ALTER TABLE latest ADD COLUMN failing TEXT NOT NULL DEFAULT '[]';
UPDATE latest SET failing = '[""]' WHERE succeeded IS NOT ended;

-- JSON: the seconds that the sweep's latest successful runs took, oldest first.
ALTER TABLE latest ADD COLUMN durations TEXT NOT NULL DEFAULT '[]';
