//! The servers that `scripts/services` starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

pub fn repository() -> PathBuf {
    // Cargo sets this when it runs a test. The path at compile time may be another checkout's.
    Path::new(&std::env::var("CARGO_MANIFEST_DIR").unwrap()).join("../..")
}

/// The address of a service that all tests share.
pub fn address(name: &str) -> String {
    let variable = format!("OFFTAKE_TEST_{}", name.to_uppercase());
    std::env::var(&variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"))
}

/// Runs a Python script with the test packages, and returns what it prints.
pub async fn python(script: &str, arguments: &[&str]) -> String {
    let mut command = tokio::process::Command::new(address("python"));
    let output = command.args(["-c", script]).args(arguments).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A server of one test's own, which it may freeze, kill and restart.
pub struct Private {
    name: &'static str,
    folder: TempDir,
    announced: BTreeMap<String, String>,
}

impl Private {
    pub async fn start(name: &'static str) -> Self {
        let mut service =
            Self { name, folder: TempDir::new().unwrap(), announced: BTreeMap::new() };
        service.revive().await;
        service
    }

    pub fn address(&self) -> &str {
        self.announced(self.name)
    }

    pub fn announced(&self, name: &str) -> &str {
        &self.announced[&format!("OFFTAKE_TEST_{}", name.to_uppercase())]
    }

    pub fn freeze(&self) {
        self.signal("pid", Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal("pid", Signal::SIGCONT);
    }

    pub async fn kill(&self) {
        self.script("kill").await;
    }

    /// Kills one server of a service that has several.
    pub fn kill_node(&self, node: i32) {
        self.signal(&format!("{node}.pid"), Signal::SIGKILL);
    }

    /// Starts it again with its data and ports.
    pub async fn revive(&mut self) {
        let printed = self.script("up").await;
        let lines = printed.lines().filter_map(|line| line.split_once('='));
        self.announced = lines.map(|(name, value)| (name.into(), value.into())).collect();
    }

    fn signal(&self, pid_file: &str, signal: Signal) {
        let pid =
            std::fs::read_to_string(self.folder.path().join(self.name).join(pid_file)).unwrap();
        kill(Pid::from_raw(pid.trim().parse().unwrap()), signal).unwrap();
    }

    fn command(&self, verb: &str) -> std::process::Command {
        let mut command = std::process::Command::new(repository().join("scripts/services"));
        command.args([verb, self.name]).env("OFFTAKE_SERVICES_DIR", self.folder.path());
        command
    }

    async fn script(&self, verb: &str) -> String {
        let output = tokio::process::Command::from(self.command(verb)).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        let _ = self.command("down").status();
    }
}
