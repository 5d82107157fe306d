//! Pub/Sub on a real cloud's network.
