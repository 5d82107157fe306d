//! The database that a session works with.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use offtake_core::Result;
use offtake_core::config::Config;
use offtake_core::secrets::Secrets;
use offtake_database::view::Outbox;
use offtake_database::{Address, Database};

/// The scope of the state folder's own database. It names no path, so that the folder can be moved.
pub const OWN_SCOPE: &str = "state-folder";

/// The database that `--db` names.
pub struct SessionDatabase {
    pub address: Address,
    /// Tells this database's pipelines from others in the state folder.
    pub scope: String,
    url: String,
    ca_file: Option<PathBuf>,
    state_dir: PathBuf,
    _secrets: Secrets,
}

impl SessionDatabase {
    /// The error says what a URL must look like.
    pub fn new(
        url: Option<&str>,
        ca_file: Option<&Path>,
        state_dir: &Path,
    ) -> Result<Self, String> {
        let parse = |url: &str| Address::parse(url, ca_file);
        let own = parse(&format!("sqlite:{}", state_dir.join("offtake.db").display()))?;
        let address = url.map_or(Ok(own.clone()), parse)?;
        let shown = address.to_string();
        Ok(Self {
            scope: if shown == own.to_string() { OWN_SCOPE.into() } else { shown.clone() },
            url: url.filter(|_| !matches!(address, Address::Sqlite(_))).map_or(shown, Into::into),
            address,
            ca_file: ca_file.map(|path| std::path::absolute(path).unwrap_or_else(|_| path.into())),
            state_dir: state_dir.into(),
            _secrets: Secrets::within(url.unwrap_or_default()),
        })
    }

    pub async fn connect(&self) -> Result<Database> {
        if self.scope == OWN_SCOPE {
            // Opening the file reports what is wrong, if this fails.
            let _ = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.state_dir);
        }
        Database::connect_for_shell(&self.address).await
    }

    /// Another database on the same server. `None` for SQLite, where a file is one database.
    pub fn sibling(&self, name: &str) -> Option<Self> {
        let url = Address::url_for_database(&self.url, name);
        let is_server = matches!(self.address, Address::Server(_));
        is_server.then(|| Self::new(Some(&url), self.ca_file.as_deref(), &self.state_dir).ok())?
    }

    /// Points a pipeline at this database.
    pub fn attach(&self, config: &mut Config) {
        let [url, ca_file] = Outbox::address_keys(config);
        config.set(url, &self.url);
        if let Some(path) = &self.ca_file {
            config.set(ca_file, path.to_string_lossy());
        }
    }

    pub fn holds(&self, config: &Config) -> bool {
        let address = config
            .get(Outbox::address_keys(config)[0])
            .and_then(|url| Address::parse(url, None).ok());
        address.is_some_and(|address| address.to_string() == self.address.to_string())
    }
}
