//! The way to the stream behind the subject, over one connection after another.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_nats::client::PublishErrorKind;
use async_nats::connection::State;
use futures::StreamExt;
use offtake_core::{Error, Result, TaskMetrics, causes};
use tokio::time::timeout;

use crate::buffers::Buffer;
use crate::connection::Connection;
use crate::reply::Reply;
use crate::settings::{ID_HEADER, MAX_SIZE, Settings};

/// What the task's status calls this destination.
pub const SUBJECT: &str = "nats";
pub const LOST: &str = "the connection was lost";

pub struct Link {
    pub settings: Arc<Settings>,
    /// The most bytes in a message, headers included.
    pub limit: usize,
    /// Whether a stream took the subject when last asked.
    pub is_bound: bool,
    connection: Connection,
}

impl Link {
    /// Waits out a server that is down, and fails if the subject is not bound to a stream.
    pub async fn open(settings: Arc<Settings>, monitor: &TaskMetrics) -> Result<Self> {
        let attempt = async || {
            let mut connection = Connection::open(&settings).await?;
            let limit = first_limit(&mut connection, &settings).await?;
            Ok((connection, limit))
        };
        let (connection, limit) = monitor.retry(SUBJECT, attempt).await?;
        let Some(limit) = limit else {
            return Err(Error::fatal(format!(
                "no JetStream stream is bound to the subject {} on {}; create one, or correct the subject",
                settings.subject,
                settings.access.describe()
            )));
        };
        if limit <= settings.header_bytes {
            return Err(Error::fatal(format!(
                "headers take {} of the {limit} bytes that a NATS message may have; raise the stream's limit or {}",
                settings.header_bytes, MAX_SIZE.name
            )));
        }
        Ok(Self { settings, limit, is_bound: true, connection })
    }

    /// Connects again if need be, and asks about the stream anew.
    pub async fn refresh(&mut self) -> Result<()> {
        let settings = &self.settings;
        self.connection.check_permissions()?;
        if self.connection.is_suspect
            || self.connection.client.connection_state() != State::Connected
        {
            self.connection = Connection::open(settings).await?;
        }
        let limit = match self.is_bound {
            // Nothing tells its deletion from a lost link to its server, so it is never taken as gone.
            _ if self.is_unlisted() => Ok(Some(self.connection.limit_under(settings, None))),
            true => self.connection.confirmed_limit(settings).await,
            false => self.connection.limit(settings).await,
        };
        let limit = limit.map_err(passing)?;
        self.is_bound = limit.is_some();
        self.limit = limit.unwrap_or(self.limit);
        Ok(())
    }

    /// Whether a stream takes a subject other than the connector's own.
    pub async fn is_routable(&mut self, subject: &str) -> Result<bool> {
        if self.is_unlisted() {
            return Ok(true);
        }
        let stream = self.connection.stream_of(&self.settings, subject).await.map_err(passing)?;
        Ok(stream.is_some() || self.connection.probe(&self.settings, subject).await?)
    }

    fn is_unlisted(&self) -> bool {
        self.settings.is_unlisted.load(Ordering::Relaxed)
    }

    /// Whether the client has found itself another connection, whose limits may differ.
    pub fn has_moved(&self) -> bool {
        self.connection.connects() != self.connection.connects_seen
    }

    /// Sends `buffer`, whose reply will bear `number`. `Some` is a reply that needed no server.
    pub async fn publish(&mut self, number: u64, buffer: &Buffer) -> Option<Reply> {
        let Connection { client, inbox, .. } = &self.connection;
        let mut headers = self.settings.headers.clone();
        if let Some(id) = &buffer.id {
            headers.insert(ID_HEADER, id.as_str());
        }
        let subject =
            buffer.subject.as_deref().map_or_else(|| self.settings.subject.clone(), Into::into);
        let reply = format!("{inbox}.{number}");
        let sending =
            client.publish_with_reply_and_headers(subject, reply, headers, buffer.payload.clone());
        let sent = timeout(self.settings.publish_timeout, sending).await;
        match sent {
            Ok(Ok(())) => None,
            Ok(Err(error)) if error.kind() == PublishErrorKind::Send => {
                Some(Reply::TryAgain(LOST.into()))
            }
            Ok(Err(error)) => Some(Reply::TryAgain(causes(&error))),
            Err(_) => Some(Reply::TryAgain(self.give_up())),
        }
    }

    /// `None` once the connection is lost.
    pub async fn reply(&mut self) -> Option<(u64, Reply)> {
        loop {
            let message = self.connection.replies.next().await?;
            if let Some(Ok(number)) = message.subject.rsplit('.').next().map(str::parse) {
                return Some((number, Reply::of(&message)));
            }
        }
    }

    /// Describes a publish that was never answered. The next try gets a new connection.
    pub fn give_up(&mut self) -> String {
        self.connection.is_suspect = true;
        let seconds = self.settings.publish_timeout.as_secs();
        format!("no acknowledgement within {seconds} s{}", self.connection.complaint())
    }
}

/// The size limit for the subject, or `None` if no stream takes it.
async fn first_limit(connection: &mut Connection, settings: &Settings) -> Result<Option<usize>> {
    let listed = connection.confirmed_limit(settings).await;
    match &listed {
        Ok(Some(_)) => {
            settings.is_unlisted.store(false, Ordering::Relaxed);
            return listed;
        }
        Err(error) if error.is_transient() || error.is_denied() => return listed,
        _ => {}
    }
    // The subject may be mapped or imported, or its stream be in another domain.
    if settings.is_unlisted.load(Ordering::Relaxed)
        || connection.probe(settings, &settings.subject).await?
    {
        settings.is_unlisted.store(true, Ordering::Relaxed);
        return Ok(Some(connection.limit_under(settings, None)));
    }
    listed
}

/// JetStream was there at the start. A server turns it off to shut down, or when its disk fills.
fn passing(error: Error) -> Error {
    if error.is_denied() { error } else { Error::transient(error) }
}
