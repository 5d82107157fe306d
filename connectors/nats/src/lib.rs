use offtake_core::DestinationPlugin;

pub const NATS: DestinationPlugin = DestinationPlugin {
    name: "nats",
    keys: &[],
    worker_keys: &[],
    check_worker: |_, _| {},
    plan: |_, _, _| None,
};
