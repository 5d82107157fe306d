//! `offtake sql`.

mod catalog;
mod host;
mod input;
mod local;
mod output;
mod relations;
mod remote;
mod sampling;
mod session;
mod views;

use std::path::{Path, PathBuf};

use offtake_core::config::text;
use offtake_core::{Error, Result};
use offtake_sql::{Piece, Script, Statement};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub use self::catalog::offsets;
use self::host::{Host, Target};
use self::input::{Input, Line};
use self::local::Local;
use self::remote::Remote;
use self::session::Session;
use crate::args::Idle;
use crate::exit::{Failure, Outcome, tell};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  offtake sql\n  offtake sql -f pipelines.sql --until-idle\n  offtake sql --db postgres://me@localhost/shop -e 'SHOW PIPELINES'"
)]
pub struct Args {
    /// The database: sqlite:PATH, postgres://... or mysql://... [default: offtake.db in the state folder]
    #[arg(long, value_name = "URL", env = "OFFTAKE_DB", hide_env_values = true)]
    db: Option<String>,

    /// The PEM certificates to trust for the database, instead of the system's
    #[arg(long, value_name = "FILE")]
    db_ca: Option<PathBuf>,

    /// Manage the pipelines of this running worker, instead of running them here
    #[arg(long, value_name = "URL", conflicts_with = "until_idle")]
    worker: Option<String>,

    /// Run these statements
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    execute: Option<String>,

    /// Run the statements in this file
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// A worker's properties, for its config providers and timeouts
    #[arg(long, value_name = "FILE")]
    properties: Option<PathBuf>,

    /// Print each row as a JSON object of strings, instead of tables
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    idle: Idle,
}

pub async fn run(args: Args, state_dir: &Path) -> Outcome {
    let signals = Signals::listen()?;
    let target = Target::new(args.db.as_deref(), args.db_ca.as_deref(), state_dir)?;
    let planner = crate::load::load(args.properties.as_slice())?.planner;
    let (silence, as_json) = (args.idle.idle_timeout, args.json);
    if let Some(url) = &args.worker {
        let session = Session::new(Remote::new(url)?, &target, &planner, silence, as_json);
        return drive(session, &args, state_dir, signals).await;
    }
    let local = Local::new(state_dir, &target, &planner, args.idle.until_idle);
    drive(Session::new(local, &target, &planner, silence, as_json), &args, state_dir, signals).await
}

async fn drive(
    mut session: Session<'_, impl Host>,
    args: &Args,
    state_dir: &Path,
    mut signals: Signals,
) -> Outcome {
    let read = |path: &PathBuf| {
        text::read(path).map_err(|cause| Failure::Usage(format!("{} {cause}", path.display())))
    };
    let text = args.file.as_ref().map(read).transpose()?.or_else(|| args.execute.clone());
    let mut script = Script::new(session.target.address.dialect());
    let Signals { terminate, interrupt } = &mut signals;
    let work = async {
        let has_script = text.is_some();
        let mut input = Input::new(state_dir);
        match text {
            Some(text) => script.push(&text),
            None if input.is_terminal() && args.idle.until_idle => {}
            None if input.is_terminal() => {
                return shell(&mut session, &mut input, &mut script, Some(interrupt)).await;
            }
            None => {}
        }
        let batch = async {
            if !has_script && !input.is_terminal() {
                shell(&mut session, &mut input, &mut script, None).await?;
            }
            while let Some(piece) = script.next_or_rest() {
                execute(&mut session, &piece).await?;
            }
            match args.idle.limit() {
                Some(silence) => session.host.catch_up(silence).await,
                None if has_script && session.has_started => session.host.keep_running().await,
                None => Ok(()),
            }
        };
        tokio::select! {
            outcome = batch => outcome,
            _ = interrupt.recv() => Ok(()),
        }
    };
    let ran = tokio::select! {
        outcome = work => outcome,
        _ = terminate.recv() => Ok(()),
    };
    let drained = session.host.shut_down().await;
    Ok(ran.and(drained)?)
}

/// Runs statements as they arrive. A person, who can `interrupt` one, may go on after an error.
async fn shell(
    session: &mut Session<'_, impl Host>,
    input: &mut Input,
    script: &mut Script,
    mut interrupt: Option<&mut Signal>,
) -> Result<()> {
    if let Err(error) = session.host.resume() {
        tell(format!("pipelines are not run from here: {error}"));
    }
    let dialect = session.target.address.dialect();
    loop {
        if interrupt.is_some() && script.is_blank() {
            *script = Script::new(dialect);
        }
        match input.read(script.is_blank()).await? {
            Line::Text(line) => script.push(&line),
            Line::Abandoned => *script = Script::new(dialect),
            Line::End => return Ok(()),
        }
        while let Some(piece) = script.next_ended() {
            let Some(interrupt) = &mut interrupt else {
                execute(session, &piece).await?;
                continue;
            };
            input.remember(&piece.text);
            let outcome = tokio::select! {
                outcome = execute(session, &piece) => outcome,
                _ = interrupt.recv() => Err(Error::transient("interrupted")),
            };
            if let Err(error) = outcome {
                tell(format!("error: {error}"));
                session.recover_from(&error).await;
            }
        }
    }
}

async fn execute(session: &mut Session<'_, impl Host>, piece: &Piece) -> Result<()> {
    let statement = Statement::parse(piece).map_err(Error::fatal)?;
    let outcome = session.execute(statement).await;
    outcome.map_err(|error| Error::new(error.kind, format!("line {}: {error}", piece.line())))
}

/// Apart, since at a terminal Ctrl-C ends a statement and not the shell.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(Error::fatal);
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
        })
    }
}
