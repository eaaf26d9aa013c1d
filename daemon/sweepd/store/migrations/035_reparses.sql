-- How often the run has been parsed again. By this an export knows that its figures have changed.
ALTER TABLE runs ADD COLUMN reparses INTEGER NOT NULL DEFAULT 0;
