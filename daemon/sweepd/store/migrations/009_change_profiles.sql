-- JSON. It is a copy, since history outlives the run that profiled.
ALTER TABLE history_changes ADD COLUMN profile TEXT;
