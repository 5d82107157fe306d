//! A connector harms only itself.
