//! Providers that ask a service, and how seldom they do.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use offtake_core::{Error, Result, lock};
use serde_json::Value;

pub const TIMEOUT: Duration = Duration::from_secs(10);
/// How long an answer serves `Lookup::Recent`. It doubles each time that the service is asked again.
const FIRST_HOLD: Duration = Duration::from_secs(2);
const LONGEST_HOLD: Duration = Duration::from_secs(30);
const FORGET_AFTER: Duration = Duration::from_secs(300);

/// When a service is asked for a reference's value. Files and variables are always read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    Always,
    /// Unless it has answered recently. A task that retries wants its secrets every second.
    Recent,
    /// The reference stays as it is.
    Never,
}

#[async_trait]
pub trait Service: Send + Sync {
    /// What to ask for. References to several keys of one secret give the same request.
    fn request(&self, path: &str, key: &str) -> Result<Value, String>;

    async fn fetch(&self, request: &Value) -> Result<Value>;

    /// Errors never quote the reply.
    fn value_in(&self, reply: &Value, key: &str) -> Result<String, String>;
}

pub struct Remote {
    service: Box<dyn Service>,
    /// By request. Each has a lock of its own, so that a slow call holds up only those who need its answer.
    answers: Mutex<BTreeMap<String, Arc<Mutex<Option<Answer>>>>>,
}

struct Answer {
    /// A failure is kept too, so that a service which is down is not asked more often.
    reply: Result<Value>,
    received: Instant,
    hold: Duration,
}

impl Remote {
    pub fn new(service: impl Service + 'static) -> Self {
        Self { service: Box::new(service), answers: Mutex::default() }
    }

    /// Blocks. `None` under `Lookup::Never`. An answer that came after `began` is always new enough,
    /// so one config gets its user and its password from one version of a secret.
    pub fn get(
        &self,
        path: &str,
        key: &str,
        lookup: Lookup,
        began: Instant,
    ) -> Result<Option<String>, String> {
        let request = self.service.request(path, key)?;
        if lookup == Lookup::Never {
            return Ok(None);
        }
        let slot = self.slot(&request);
        let mut slot = lock(&slot);
        let answer = match slot.take() {
            Some(last) if last.received >= began => last,
            Some(last) if lookup == Lookup::Recent && last.received.elapsed() < last.hold => last,
            Some(last) if lookup == Lookup::Recent => {
                self.ask(&request, (last.hold * 2).min(LONGEST_HOLD))
            }
            _ => self.ask(&request, FIRST_HOLD),
        };
        match &slot.insert(answer).reply {
            Ok(reply) => self.service.value_in(reply, key).map(Some),
            Err(error) => Err(error.to_string()),
        }
    }

    fn slot(&self, request: &Value) -> Arc<Mutex<Option<Answer>>> {
        let is_recent = |answer: &Answer| answer.received.elapsed() < FORGET_AFTER;
        let mut answers = lock(&self.answers);
        answers.retain(|_, slot| {
            Arc::strong_count(slot) > 1 || lock(slot).as_ref().is_some_and(is_recent)
        });
        answers.entry(request.to_string()).or_default().clone()
    }

    /// Configs are resolved both on and off the async workers, so the call gets a thread of its own.
    fn ask(&self, request: &Value, hold: Duration) -> Answer {
        let call = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(Error::transient)?;
            let reply = runtime.block_on(self.service.fetch(request));
            // Dropping it would wait for a name lookup that hangs.
            runtime.shutdown_background();
            reply
        };
        let reply = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, call);
            let reply = thread.map_err(Error::transient)?.join();
            reply.unwrap_or_else(|_| Err(Error::fatal("internal error, please report it")))
        });
        Answer { reply, received: Instant::now(), hold }
    }
}
