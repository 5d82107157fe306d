//! The thread that serves a producer's callbacks. Unlike the crate's, it sleeps while the producer
//! is idle, and a failure to start it is an error and no panic.

use std::ops::Deref;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use offtake_core::Result;
use rdkafka::producer::{BaseProducer, Producer as _};

use super::callbacks::Callbacks;
use crate::fault::shortage;

const POLL: Duration = Duration::from_millis(100);
/// An idle producer still has to be given a new OAUTHBEARER token before the old one expires.
const IDLE_POLL: Duration = Duration::from_secs(5);

/// Dropping the last clone never blocks: the thread closes the producer.
#[derive(Clone)]
pub struct PolledProducer {
    // Fields drop in this order, so the thread wakes to find itself the only owner.
    client: Arc<BaseProducer<Callbacks>>,
    thread: Arc<WakeOnDrop>,
}

struct WakeOnDrop(Thread);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl PolledProducer {
    pub fn start(client: BaseProducer<Callbacks>) -> Result<Self> {
        let client = Arc::new(client);
        let served = client.clone();
        let thread = thread::Builder::new().name("producer".into()).spawn(move || serve(&served));
        let thread = thread.map_err(shortage)?.thread().clone();
        Ok(Self { client, thread: Arc::new(WakeOnDrop(thread)) })
    }

    /// Callbacks are served at once for as long as the result, or a clone of it, is held.
    pub fn begin_use(&self) -> Arc<()> {
        let in_use = self.client.context().in_use.clone();
        self.thread.0.unpark();
        in_use
    }
}

impl Deref for PolledProducer {
    type Target = BaseProducer<Callbacks>;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}

fn serve(client: &Arc<BaseProducer<Callbacks>>) {
    while Arc::strong_count(client) > 1 {
        // The count includes the events that are queued.
        if client.context().is_in_use() || client.in_flight_count() > 0 {
            client.poll(POLL);
        } else {
            thread::park_timeout(IDLE_POLL);
        }
    }
}
