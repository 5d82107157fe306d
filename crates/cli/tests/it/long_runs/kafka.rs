//! Many Kafka connectors in one worker, and a login that changes.
