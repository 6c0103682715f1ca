-- Each client's requests in a minute. With the embedded database this is a file of its own, so
-- that the server never waits for an ingest, and cannot write to the registry.
CREATE TABLE IF NOT EXISTS rate_counts (
    minute   BIGINT NOT NULL,
    client   TEXT NOT NULL,
    requests BIGINT NOT NULL,
    PRIMARY KEY (minute, client)
);
