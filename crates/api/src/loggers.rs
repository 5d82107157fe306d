//! `/admin/loggers`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use offtake_core::cluster::{Event, Request, View};
use offtake_core::lock;
use offtake_runtime::herder::Refusal;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::level_filters::LevelFilter;

use crate::connectors::{Parameters, values_of};
use crate::reply::{ApiError, Body, Reply};
use crate::{Api, Ready};

const ROOT: &str = "root";
/// Our crates' loggers start with this. The client libraries' stay off, since they log secrets.
const OURS: &str = "offtake";
const MAX_LOGGERS: usize = 1000;
/// Log4j's levels.
const LEVELS: [(&str, LevelFilter); 8] = [
    ("OFF", LevelFilter::OFF),
    ("ERROR", LevelFilter::ERROR),
    ("WARN", LevelFilter::WARN),
    ("INFO", LevelFilter::INFO),
    ("DEBUG", LevelFilter::DEBUG),
    ("TRACE", LevelFilter::TRACE),
    ("FATAL", LevelFilter::ERROR),
    ("ALL", LevelFilter::TRACE),
];

#[derive(Clone, Serialize)]
struct Logger {
    level: String,
    last_modified: Option<i64>,
}

type Apply = Box<dyn Fn(Vec<(String, LevelFilter)>) + Send + Sync>;

pub struct Loggers {
    levels: Mutex<BTreeMap<String, Logger>>,
    apply: Apply,
}

impl Loggers {
    /// `apply` is given each module prefix with its level, whenever one changes.
    pub fn new(root: LevelFilter, apply: Apply) -> Self {
        let root = Logger { level: root.to_string().to_uppercase(), last_modified: None };
        Self { levels: Mutex::new(BTreeMap::from([(ROOT.to_owned(), root)])), apply }
    }

    /// Returns the loggers that were set: `name`, and those below it.
    fn set(&self, name: &str, level: &str) -> Vec<String> {
        let mut levels = lock(&self.levels);
        let last_modified = Some(offtake_core::now_millis());
        let logger = Logger { level: level.to_uppercase(), last_modified };
        let name = if name.eq_ignore_ascii_case(ROOT) { ROOT } else { name };
        if levels.len() < MAX_LOGGERS {
            levels.insert(name.to_owned(), logger.clone());
        }
        let below = levels.iter_mut().filter(|(other, _)| name == ROOT || other.starts_with(name));
        let changed =
            below.map(|(other, slot)| (other.clone(), *slot = logger.clone()).0).collect();
        let target = |(name, logger): (&String, &Logger)| {
            let module = if name == ROOT { OURS } else { name };
            Some((module.to_owned(), filter(&logger.level)?)).filter(|_| module.starts_with(OURS))
        };
        (self.apply)(levels.iter().rev().filter_map(target).collect());
        changed
    }
}

fn filter(level: &str) -> Option<LevelFilter> {
    LEVELS.iter().find(|(name, _)| name.eq_ignore_ascii_case(level)).map(|(_, filter)| *filter)
}

pub async fn list(State(api): State<Arc<Api>>) -> Json<Value> {
    Json(json!(*lock(&api.loggers.levels)))
}

pub async fn read(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Reply {
    let logger = lock(&api.loggers.levels).get(&name).map(|logger| Json(json!(logger)));
    logger.ok_or_else(|| ApiError::not_found(format!("Logger {name} not found.")))
}

pub async fn set(
    State(api): State<Arc<Api>>,
    Ready(herder): Ready,
    Path(logger): Path<String>,
    parameters: Parameters,
    Body(body): Body,
) -> Reply<Response> {
    let level = body
        .get("level")
        .and_then(Value::as_str)
        .ok_or_else(|| ApiError::bad_request("The body must have a \"level\""))?;
    filter(level).ok_or_else(|| {
        ApiError::not_found(format!(
            "{level} is not a log level; use ERROR, WARN, INFO, DEBUG or TRACE"
        ))
    })?;
    if !values_of(&parameters, "scope").any(|scope| scope.eq_ignore_ascii_case("cluster")) {
        return Ok(Json(api.loggers.set(&logger, level)).into_response());
    }
    api.loggers.set(&logger, level);
    let request = Request::LogLevel { logger, level: level.to_uppercase() };
    herder.cluster().append(vec![Event::Request(request)]).await.map_err(Refusal::from)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Applies the levels that are set for the whole cluster.
pub async fn follow_cluster(api: Arc<Api>, mut view: watch::Receiver<View>) {
    let mut served = view.borrow().last_request();
    while let Ok(view) = view.wait_for(|view| view.last_request() > served).await {
        for (_, request) in view.requests.iter().filter(|(number, _)| *number > served) {
            if let Request::LogLevel { logger, level } = request {
                api.loggers.set(logger, level);
            }
        }
        served = view.last_request();
    }
}
