ALTER TABLE runs ADD COLUMN cancelled_by TEXT;


-- A hash of a comment as the forge took it, which shows an edit by someone else.
ALTER TABLE outbox ADD COLUMN taken TEXT;
CREATE INDEX sent_comments ON outbox (repo, remote) WHERE remote > 0;
