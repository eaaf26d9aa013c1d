-- The files that an item left outside $SWEEPD_OUT, as JSON: the version of each by its path.
ALTER TABLE cache ADD COLUMN side_files TEXT;
