use offtake_core::DestinationPlugin;

pub const SQL: DestinationPlugin = DestinationPlugin {
    name: "sql",
    keys: &[],
    worker_keys: &[],
    check_worker: |_, _| {},
    plan: |_, _, _| None,
};

pub const OUTBOX: offtake_core::SourcePlugin =
    offtake_core::SourcePlugin { classes: &["ViewSourceConnector"], keys: &[], plan: |_, _| None };
