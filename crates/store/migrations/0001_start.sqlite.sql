CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT;

-- Each fact with the retrieval that first saw it, whose unit may have failed.
CREATE VIEW observations AS
SELECT records.key                           AS record,
       record_versions.version               AS version,
       json_extract(fact.value, '$[0]')      AS field,
       CAST(json_extract(fact.value, '$[1]') AS TEXT) AS value,
       json_extract(fact.value, '$[2]')      AS method,
       json_extract(fact.value, '$[3]')      AS confidence,
       retrievals.source                     AS source,
       retrievals.edition                    AS edition,
       retrievals.url                        AS url,
       retrievals.retrieved_at               AS retrieved_at,
       json_extract(payloads, '$[0].sha256') AS payload,
       units.state                           AS unit_state
FROM records
JOIN record_versions ON record_versions.record = records.id
JOIN retrievals ON retrievals.id = record_versions.retrieval
JOIN units ON units.id = retrievals.unit
JOIN json_each(record_versions.facts) AS fact;

-- INSERT OR REPLACE deletes a row without firing a trigger on deletion.
CREATE TRIGGER record_versions_no_replace BEFORE INSERT ON record_versions
WHEN EXISTS (SELECT 1 FROM record_versions WHERE record = NEW.record AND version = NEW.version)
BEGIN SELECT RAISE(ABORT, 'record_versions is append-only'); END;
CREATE TRIGGER retrievals_no_replace BEFORE INSERT ON retrievals
WHEN EXISTS (SELECT 1 FROM retrievals WHERE id = NEW.id)
BEGIN SELECT RAISE(ABORT, 'retrievals is append-only'); END;
