//! What an operator can do to a connector. Any worker takes any command: it reads the cluster's log
//! to its end, decides, and appends.

use std::time::Duration;

use offtake_core::cluster::{Event, Request, Restart, Target, View};
use offtake_core::config::{Config, Problems};
use offtake_core::{Error, lock};
use tokio::time::{sleep, timeout};

use super::{BUSY_TICK, Herder};

/// How long a command waits to see its effect, so that a status asked for next already shows it.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

pub type Verdict<T = ()> = Result<T, Refusal>;

pub enum Refusal {
    NotFound(String),
    Exists(String),
    Invalid(Problems),
    BadRequest(String),
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Herder {
    pub async fn create(&self, name: &str, config: Config, target: Option<Target>) -> Verdict {
        self.command(|view| {
            self.check(&config)?;
            if view.connectors.contains_key(name) {
                return Err(Refusal::Exists(format!("Connector {name} already exists")));
            }
            let target = target.map(|target| Event::Target(name.to_owned(), Some(target)));
            Ok(target.into_iter().chain([Event::Config(name.to_owned(), Some(config))]).collect())
        })
        .await
    }

    /// Stores what `edit` makes of the present config, if there is one. `true` if there was none.
    pub async fn configure(
        &self,
        name: &str,
        edit: impl FnOnce(Option<Config>) -> Verdict<Config> + Send,
    ) -> Verdict<bool> {
        let mut is_new = false;
        self.command(|view| {
            let present = view.connectors.get(name).map(|connector| &connector.config);
            is_new = present.is_none();
            let config = edit(present.cloned())?;
            self.check(&config)?;
            Ok(Vec::from_iter(
                (present != Some(&config)).then(|| Event::Config(name.to_owned(), Some(config))),
            ))
        })
        .await?;
        Ok(is_new)
    }

    /// Its offsets stay.
    pub async fn delete(&self, name: &str) -> Verdict {
        self.command_on(name, |view| {
            let gone = [Event::Config(name.to_owned(), None), Event::Target(name.to_owned(), None)];
            gone.into_iter().chain(forget_topics(view, name)).collect()
        })
        .await
    }

    pub async fn set_target(&self, name: &str, target: Target) -> Verdict {
        self.command_on(name, |_| vec![Event::Target(name.to_owned(), Some(target))]).await
    }

    pub async fn restart(&self, name: &str, tasks: Restart) -> Verdict {
        self.command_on(name, |_| {
            vec![Event::Request(Request::Restart { connector: name.to_owned(), tasks })]
        })
        .await
    }

    pub async fn reset_topics(&self, name: &str) -> Verdict {
        self.command(|view| Ok(forget_topics(view, name).collect())).await
    }

    /// The view with everything written so far, this worker's own news included.
    pub async fn current_view(&self) -> View {
        // A worker that cannot reach Kafka still answers with what it last knew.
        let _ = timeout(SETTLE_TIMEOUT, async {
            (self.cluster().catch_up().await, self.refresh().await)
        })
        .await;
        self.view().borrow().clone()
    }

    /// How many tasks the connector has.
    pub fn task_count(&self, name: &str, view: &View) -> u32 {
        lock(&self.hosting).task_count(name, view)
    }

    fn check(&self, config: &Config) -> Verdict {
        let mut problems = Problems::default();
        self.planner()
            .plan_confined(config, &mut problems)
            .map(drop)
            .ok_or(Refusal::Invalid(problems))
    }

    async fn command_on(
        &self,
        name: &str,
        events: impl FnOnce(&View) -> Vec<Event> + Send,
    ) -> Verdict {
        self.command(|view| {
            if view.connectors.contains_key(name) {
                Ok(events(view))
            } else {
                Err(Refusal::no_connector(name))
            }
        })
        .await
    }

    async fn command(&self, decide: impl FnOnce(&View) -> Verdict<Vec<Event>> + Send) -> Verdict {
        {
            let _commanding = self.commanding.lock().await;
            self.cluster().catch_up().await?;
            let events = decide(&self.view().borrow())?;
            self.cluster().append(events).await?;
        }
        let settle = async {
            while self.reconcile() {
                sleep(BUSY_TICK).await;
            }
            self.refresh().await;
        };
        let _ = timeout(SETTLE_TIMEOUT, settle).await;
        Ok(())
    }
}

impl Refusal {
    pub fn no_connector(name: &str) -> Self {
        Self::NotFound(format!("Connector {name} not found"))
    }
}

fn forget_topics<'a>(view: &'a View, name: &'a str) -> impl Iterator<Item = Event> + 'a {
    let topics = view.topics.get(name).into_iter().flatten();
    topics.map(|topic| Event::Topic {
        connector: name.to_owned(),
        topic: topic.clone(),
        task: None,
    })
}
