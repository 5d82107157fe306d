//! S2, NATS, databases and registries on a real network.
