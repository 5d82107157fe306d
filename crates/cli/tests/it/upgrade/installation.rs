//! One binary with its working folder, its stream, and the fixture that it writes or reads.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_shards::Shards;
use offtake_testkit::process::Sandbox;
use offtake_testkit::services::repository;
use offtake_testkit::{merged, orders};
use serde_json::{Value, json};

/// The release reads the orders below this id, and today's binary those up to `AFTER`.
pub const BEFORE: u64 = 6;
pub const AFTER: u64 = 14;
const SHARDS: u64 = 2;

pub struct Installation {
    pub sandbox: Sandbox,
    /// Played by a script, since an emulator numbers its records differently each time.
    shards: Arc<Shards>,
    stream: Stream,
    fixture: PathBuf,
    /// Text that differs between runs, such as a port, after what stands for it in the fixture.
    placeholders: Vec<(String, String)>,
}

impl Installation {
    /// `None` unless fixtures are being written. The fixture starts empty.
    pub async fn released(fixture: &str) -> Option<Self> {
        let binary = std::env::var("OFFTAKE_RELEASED_BINARY").ok()?;
        let release = Self::new(Sandbox::new(&binary), fixture, BEFORE).await;
        let _ = fs::remove_dir_all(&release.fixture);
        Some(release)
    }

    pub async fn today(fixture: &str) -> Self {
        Self::new(crate::sandbox(), fixture, AFTER).await
    }

    async fn new(sandbox: Sandbox, fixture: &str, order_count: u64) -> Self {
        let data = Arc::new(|id| BASE64_STANDARD.encode(orders::payload(id)));
        let (shards, stream) = Shards::start(SHARDS, data).await;
        let fixture = repository().join("crates/cli/tests/fixtures/0.1.0").join(fixture);
        let mut new = Self { sandbox, shards, stream, fixture, placeholders: Vec::new() };
        new.vary("folder", new.folder().to_str().unwrap());
        new.vary("kinesis", &new.stream.endpoint.clone());
        new.publish_up_to(order_count);
        new
    }

    pub fn publish_up_to(&self, order_count: u64) {
        self.shards.script.send_modify(|script| script.records = order_count / SHARDS);
    }

    /// Makes `<name>` in the fixture stand for `text`.
    pub fn vary(&mut self, name: &str, text: &str) {
        self.placeholders.push((format!("<{name}>"), text.into()));
    }

    /// The connector `orders`, which passes on bare payloads, with `more` laid over it.
    pub fn connector(&self, more: Value) -> Value {
        self.stream.connector(merged(json!({"name": "orders", "output.value.field": "data"}), more))
    }

    pub fn save(&self, name: &str, text: &str) {
        let mut text = text.to_owned();
        for (placeholder, actual) in &self.placeholders {
            text = text.replace(actual, placeholder);
        }
        write(&self.fixture.join(name), text.as_bytes());
    }

    pub fn load(&self, name: &str) -> String {
        let mut text = fs::read_to_string(self.fixture.join(name)).unwrap();
        for (placeholder, actual) in &self.placeholders {
            text = text.replace(placeholder, actual);
        }
        text
    }

    /// Saves the working folder, without the logs that the sandbox keeps there.
    pub fn save_folder(&self) {
        for name in files_in(&self.folder()) {
            if name.starts_with("stdout_") || name.starts_with("stderr_") {
                continue;
            }
            let bytes = fs::read(self.sandbox.path(&name)).unwrap();
            let saved = format!("folder/{name}");
            match str::from_utf8(&bytes) {
                Ok(text) => self.save(&saved, text),
                Err(_) => write(&self.fixture.join(saved), &bytes),
            }
        }
    }

    pub fn restore_folder(&self) {
        for name in files_in(&self.fixture.join("folder")) {
            let saved = format!("folder/{name}");
            let bytes = fs::read(self.fixture.join(&saved)).unwrap();
            match str::from_utf8(&bytes) {
                Ok(_) => self.sandbox.write(&name, self.load(&saved)),
                Err(_) => self.sandbox.write(&name, bytes),
            };
        }
    }

    fn folder(&self) -> PathBuf {
        self.sandbox.path("").components().collect()
    }
}

/// The keys that send records to a file.
pub fn to_file(path: &str) -> Value {
    json!({"destination.type": "file", "destination.file.path": path})
}

/// Every file at any depth, by its path from `folder`.
fn files_in(folder: &Path) -> Vec<String> {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    let name = |path: &Path| path.strip_prefix(folder).unwrap().to_str().unwrap().to_owned();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| name(entry.path())).collect()
}

fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}
