use offtake_core::SourcePlugin;

pub const S2: SourcePlugin =
    SourcePlugin { classes: &["S2SourceConnector"], keys: &[], plan: |_, _| None };
