//! Lines from a terminal, with editing and history, or from a pipe.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use offtake_core::secrets::mask;
use offtake_core::{Error, Result, blocking};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tokio::sync::mpsc::{Receiver, channel};

/// A statement with one of these may hold a secret, and is not written to the history file.
const SENSITIVE: [&str; 5] = ["credentials", "config", "connectors", "password", "identified"];

const LINES_AHEAD: usize = 1 << 16;

pub enum Line {
    /// One or more lines, each with its line break.
    Text(String),
    /// Ctrl-C: forget the statement so far.
    Abandoned,
    End,
}

pub struct Input {
    history: PathBuf,
    /// Made at the first read from a terminal.
    editor: Option<DefaultEditor>,
    /// Made at the first read from a pipe.
    pipe: Option<Pipe>,
}

struct Pipe {
    lines: Receiver<std::io::Result<String>>,
    /// Taken from `lines`, and not passed on yet.
    next: Option<std::io::Result<String>>,
}

impl Input {
    pub fn new(state_dir: &Path) -> Self {
        Self { history: state_dir.join("history"), editor: None, pipe: None }
    }

    pub fn is_terminal(&self) -> bool {
        std::io::stdin().is_terminal()
    }

    pub async fn read(&mut self, starts_statement: bool) -> Result<Line> {
        let line = if self.is_terminal() {
            self.edit(starts_statement).await?
        } else {
            self.pipe.get_or_insert_with(Pipe::open).read().await?
        };
        Ok(match line {
            Line::Text(text) if starts_statement && is_farewell(&text) => Line::End,
            line => line,
        })
    }

    async fn edit(&mut self, starts_statement: bool) -> Result<Line> {
        let mut editor = match self.editor.take() {
            Some(editor) => editor,
            None => {
                let mut editor = DefaultEditor::new().map_err(unreadable)?;
                // There is none the first time.
                let _ = editor.load_history(&self.history);
                editor
            }
        };
        let prompt = if starts_statement { "offtake> " } else { "      -> " };
        let (line, editor) = blocking(move || Ok((editor.readline(prompt), editor))).await?;
        self.editor = Some(editor);
        match line {
            Ok(line) => Ok(Line::Text(line + "\n")),
            Err(ReadlineError::Interrupted) => Ok(Line::Abandoned),
            Err(ReadlineError::Eof) => Ok(Line::End),
            Err(error) => Err(unreadable(error)),
        }
    }

    /// History is a convenience, so failing to keep it is no error.
    pub fn remember(&mut self, statement: &str) {
        let entry = format!("{};", statement.trim());
        if let Some(editor) = &mut self.editor {
            let _ = editor.add_history_entry(&entry);
        }
        let is_sensitive = SENSITIVE.iter().any(|word| entry.to_lowercase().contains(word));
        if !is_sensitive && mask(&entry) == entry {
            use rustyline::history::{FileHistory, History};
            let mut kept = FileHistory::new();
            let _ = kept.add(&entry).and_then(|_| kept.append(&self.history));
        }
    }
}

fn is_farewell(line: &str) -> bool {
    ["exit", "quit", r"\q"].contains(&line.trim().trim_end_matches(';'))
}

impl Pipe {
    fn open() -> Self {
        let (sender, lines) = channel(LINES_AHEAD);
        std::thread::spawn(move || {
            loop {
                let mut line = String::new();
                let read = std::io::stdin().read_line(&mut line);
                if matches!(read, Ok(0)) || sender.blocking_send(read.map(|_| line)).is_err() {
                    return;
                }
            }
        });
        Self { lines, next: None }
    }

    /// All the lines that have arrived, so that a long statement is not searched again for each. A
    /// line that may end the input comes alone.
    async fn read(&mut self) -> Result<Line> {
        if self.next.is_none() {
            self.next = self.lines.recv().await;
        }
        let Some(first) = self.next.take() else {
            return Ok(Line::End);
        };
        let mut text = first.map_err(unreadable)?.trim_start_matches('\u{feff}').to_owned();
        let most = if is_farewell(&text) { 0 } else { LINES_AHEAD };
        for line in std::iter::from_fn(|| self.lines.try_recv().ok()).take(most) {
            match line {
                Ok(line) if !is_farewell(&line) => text += line.trim_start_matches('\u{feff}'),
                other => {
                    self.next = Some(other);
                    break;
                }
            }
        }
        Ok(Line::Text(text))
    }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::fatal(format!("cannot read the input: {error}"))
}
