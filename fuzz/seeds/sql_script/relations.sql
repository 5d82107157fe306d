CREATE TABLE t (`a` STRING COLLATE utf8_bin, d DECIMAL(30, 2), c AS a + 1 PERSISTED INT, SORT KEY ()) WITH ('connectors' = '[{"name": "n"}]');
CREATE VIEW v WITH ('connectors' = '[]') AS SELECT t.a AS b FROM t x WHERE `a` > 1; DROP MATERIALIZED VIEW v, w;
