//! Runs the built binary in a scratch folder, cut off from real credentials and hosts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::{WAIT_LIMIT, eventually, unique};

/// Nothing listens there.
pub const NOWHERE: &str = "127.0.0.1:1";

pub struct Sandbox {
    binary: PathBuf,
    folder: TempDir,
    environment: Vec<(String, String)>,
    prelude: Option<String>,
}

impl Sandbox {
    pub fn new(binary: &str) -> Self {
        Self {
            binary: binary.into(),
            folder: TempDir::new().unwrap(),
            environment: Vec::new(),
            prelude: None,
        }
    }

    /// Another scratch folder for the same binary.
    pub fn sibling(&self) -> Self {
        Self::new(self.binary.to_str().unwrap())
    }

    pub fn env(mut self, name: &str, value: impl AsRef<Path>) -> Self {
        self.environment.push((name.into(), value.as_ref().to_str().unwrap().into()));
        self
    }

    /// Has a shell run `commands`, such as `ulimit` or a redirection, and then become the binary.
    pub fn after_shell(mut self, commands: &str) -> Self {
        self.prelude = Some(format!("{commands} && exec \"$0\" \"$@\""));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn write_json(&self, name: &str, content: &Value) -> PathBuf {
        self.write(name, content.to_string())
    }

    /// Empty if the file does not exist.
    pub fn read(&self, name: &str) -> String {
        read(&self.path(name))
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        if let Some(prelude) = &self.prelude {
            command = Command::new("/bin/sh");
            command.args(["-c", prelude]).arg(&self.binary);
        }
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .env_clear()
            .env("HOME", self.folder.path())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_ENDPOINT_URL", format!("http://{NOWHERE}"))
            // Its host bypasses any proxy, so it is not the one that the tests' servers have.
            .env("GCE_METADATA_HOST", "127.0.0.9:1")
            .envs(self.environment.iter().cloned());
        command
    }

    pub fn spawn(&self, arguments: &[&str]) -> Process {
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.path(&unique(name)));
        let mut command = self.command(arguments);
        command
            .stdin(Stdio::null())
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap());
        Process { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub async fn run(&self, arguments: &[&str]) -> Exit {
        self.spawn(arguments).wait().await
    }

    /// Starts a standalone worker that runs until it is stopped.
    pub fn start(&self, files: &[&str]) -> Process {
        self.spawn(&[&["standalone", "--listen", "off"], files].concat())
    }

    /// Runs a standalone worker until it has caught up.
    pub async fn catch_up(&self, files: &[&str]) -> Exit {
        self.run(&[&["standalone", "--until-idle", "--idle-timeout", "1500ms"], files].concat())
            .await
    }

    pub async fn offsets(&self) -> Vec<Value> {
        serde_json::from_str(&self.run(&["offsets", "--json"]).await.success().stdout()).unwrap()
    }
}

/// Killed on drop.
pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// After SIGSTOP it returns only once the process has stopped. On a busy machine its threads run
    /// on for a moment, long enough to commit.
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.id() as i32);
        kill(pid, signal).unwrap();
        if signal == Signal::SIGSTOP {
            let status = waitpid(pid, Some(WaitPidFlag::WUNTRACED)).unwrap();
            assert!(matches!(status, WaitStatus::Stopped(..)), "{status:?}: {}", self.stderr());
        }
    }

    /// The CPU time that all its threads have used.
    pub fn cpu_time(&self) -> Duration {
        // Linux counts user and system time, the 12th and 13th fields after the name, in these ticks.
        const TICK: Duration = Duration::from_millis(10);
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        TICK * times.map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
    }

    /// Waits for `condition`, and fails with the log if the process ends first.
    pub async fn until(&mut self, what: &str, mut condition: impl AsyncFnMut(&Self) -> bool) {
        let deadline = Instant::now() + WAIT_LIMIT / 2;
        crate::until(what, async || {
            let running = self.child.try_wait().unwrap().is_none();
            let met = condition(self).await;
            assert!(
                met || running && Instant::now() < deadline,
                "never saw {what}; the log:\n{}",
                self.stderr()
            );
            met
        })
        .await;
    }

    pub async fn until_logged(&mut self, text: &str) {
        self.until(text, async |process| process.stderr().contains(text)).await;
    }

    pub async fn until_printed(&mut self, lines: usize) {
        self.until(&format!("{lines} lines"), async |process| {
            process.stdout().matches('\n').count() >= lines
        })
        .await;
    }

    pub async fn wait(mut self) -> Exit {
        let deadline = Instant::now() + WAIT_LIMIT.mul_f32(0.9);
        let status = eventually("the process to end", async || {
            assert!(Instant::now() < deadline, "it never ended; the log:\n{}", self.stderr());
            self.child.try_wait().unwrap()
        })
        .await;
        let exit = Exit {
            code: status.code(),
            bytes: fs::read(&self.stdout).unwrap(),
            stderr: self.stderr(),
        };
        assert!(!exit.stderr.contains("panicked"), "{}", exit.stderr);
        exit
    }

    pub async fn terminate(self) -> Exit {
        self.signal(Signal::SIGTERM);
        self.wait().await
    }

    pub async fn kill(self) -> Exit {
        self.signal(Signal::SIGKILL);
        self.wait().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Exit {
    pub code: Option<i32>,
    /// Stdout.
    pub bytes: Vec<u8>,
    pub stderr: String,
}

impl Exit {
    #[track_caller]
    pub fn success(self) -> Self {
        self.failure(0, &[])
    }

    /// Asserts the exit code, and that stderr holds each of `mentions`.
    #[track_caller]
    pub fn failure(self, code: i32, mentions: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        for text in mentions {
            assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        }
        self
    }

    pub fn stdout(&self) -> String {
        String::from_utf8(self.bytes.clone()).unwrap()
    }

    pub fn documents(&self) -> Vec<Value> {
        json_lines(&self.stdout())
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
