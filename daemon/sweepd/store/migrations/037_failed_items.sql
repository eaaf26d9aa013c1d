-- The few failures of a large run are found without reading its other items.
CREATE INDEX items_failed ON items (run, idx) WHERE state = 'failed';
