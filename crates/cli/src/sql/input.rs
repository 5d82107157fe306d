//! Lines from a terminal, with editing and history, or from a pipe.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use offtake_core::{Error, Result, blocking};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

/// A statement with one of these may hold a secret, and is not written to the history file.
const SENSITIVE: [&str; 5] = ["credentials", "config", "connectors", "password", "identified"];

pub enum Line {
    /// With its line break.
    Text(String),
    /// Ctrl-C: forget the statement so far.
    Abandoned,
    End,
}

pub struct Input {
    history: PathBuf,
    /// Made at the first read from a terminal.
    editor: Option<DefaultEditor>,
}

impl Input {
    pub fn new(state_dir: &Path) -> Self {
        Self { history: state_dir.join("history"), editor: None }
    }

    pub fn is_terminal(&self) -> bool {
        std::io::stdin().is_terminal()
    }

    pub async fn read(&mut self, starts_statement: bool) -> Result<Line> {
        let line =
            if self.is_terminal() { self.edit(starts_statement).await? } else { piped().await? };
        let is_farewell =
            |text: &str| ["exit", "quit", r"\q"].contains(&text.trim().trim_end_matches(';'));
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
        if !SENSITIVE.iter().any(|word| entry.to_lowercase().contains(word)) {
            use rustyline::history::{FileHistory, History};
            let mut kept = FileHistory::new();
            let _ = kept.add(&entry).and_then(|_| kept.append(&self.history));
        }
    }
}

async fn piped() -> Result<Line> {
    blocking(|| {
        let mut line = String::new();
        Ok(match std::io::stdin().read_line(&mut line).map_err(unreadable)? {
            0 => Line::End,
            _ => Line::Text(line.trim_start_matches('\u{feff}').into()),
        })
    })
    .await
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::fatal(format!("cannot read the input: {error}"))
}
