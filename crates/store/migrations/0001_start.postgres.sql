CREATE SEQUENCE record_numbers;
CREATE SEQUENCE building_numbers;

-- Each fact with the retrieval that first saw it, whose unit may have failed.
CREATE VIEW observations AS
SELECT records.key                      AS record,
       record_versions.version          AS version,
       fact ->> 0                       AS field,
       fact ->> 1                       AS value,
       fact ->> 2                       AS method,
       fact ->> 3                       AS confidence,
       retrievals.source                AS source,
       retrievals.edition               AS edition,
       retrievals.url                   AS url,
       retrievals.retrieved_at          AS retrieved_at,
       payloads::json -> 0 ->> 'sha256' AS payload,
       units.state                      AS unit_state
FROM records
JOIN record_versions ON record_versions.record = records.id
JOIN retrievals ON retrievals.id = record_versions.retrieval
JOIN units ON units.id = retrievals.unit
CROSS JOIN json_array_elements(record_versions.facts::json) AS fact;

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN RAISE EXCEPTION '% is append-only', TG_TABLE_NAME; END $$;

-- Every row of it is deleted soon, and each claim would have to step over those.
ALTER TABLE jobs SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0);
