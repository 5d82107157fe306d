//! Logs, signals, REST clients and secrets.
