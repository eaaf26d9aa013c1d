-- JSON: each measure of the attempt, by name. Older rows have wall_time, cpu_time and max_rss.
ALTER TABLE attempts ADD COLUMN measures TEXT;
