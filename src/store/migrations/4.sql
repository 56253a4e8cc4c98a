-- The release that took each step, for an older one to name.
ALTER TABLE migrations ADD COLUMN made_by TEXT;

-- Who said `plangate state push`. An apply leaves it empty.
ALTER TABLE states ADD COLUMN pushed_by TEXT;
CREATE INDEX pushed_states ON states (repo, name, version) WHERE pushed_by IS NOT NULL;
