//! What people bring from the Connect deployments that they run.
