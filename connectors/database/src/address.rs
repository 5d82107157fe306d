//! Where a database is. A URL can name one SQLite file or one TCP server, and nothing else.

use std::fmt;
use std::path::{Path, PathBuf};

use offtake_core::config::{self, Config, Key, Problems, Secret};
use offtake_core::{Error, Result};
use offtake_sql::Dialect;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::{Host, Url};

const FORMS: &str =
    "sqlite:PATH, postgres://USER:PASSWORD@HOST:PORT/NAME or mysql://USER:PASSWORD@HOST:PORT/NAME";

/// It displays without its user and password.
#[derive(Clone)]
pub enum Address {
    /// Absolute, so that SQLite cannot take it for a URI or a special name.
    Sqlite(PathBuf),
    Postgres(Server),
    MySql(Server),
}

#[derive(Clone)]
pub struct Server {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Secret,
    pub database: String,
    uses_tls: bool,
    ca_file: Option<PathBuf>,
}

impl Address {
    /// The error says what was expected, and does not quote `url`.
    pub fn parse(url: &str, ca_file: Option<&Path>) -> Result<Self, String> {
        let (scheme, rest) = url.trim().split_once(':').ok_or(FORMS)?;
        match scheme.to_ascii_lowercase().as_str() {
            "sqlite" if rest == ":memory:" => {
                Err("a file, since offsets must outlast the process".into())
            }
            "sqlite" => std::path::absolute(rest).map(Self::Sqlite).map_err(|_| FORMS.into()),
            "postgres" | "postgresql" => Server::parse(url, 5432, ca_file).map(Self::Postgres),
            "mysql" | "mariadb" | "singlestore" => {
                Server::parse(url, 3306, ca_file).map(Self::MySql)
            }
            _ => Err(FORMS.into()),
        }
    }

    pub(crate) fn read(
        config: &Config,
        url: &Key,
        ca_file: &Key,
        problems: &mut Problems,
    ) -> Option<Self> {
        let parsed = Self::parse(config.text(url)?, config.text(ca_file).map(Path::new));
        parsed.map_err(|allowed| problems.invalid(config, url, allowed)).ok()
    }

    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Postgres(_) => Dialect::Postgres,
            Self::MySql(_) => Dialect::MySql,
        }
    }

    pub fn database_name(&self) -> String {
        match self {
            Self::Sqlite(path) => path.file_stem().unwrap_or_default().to_string_lossy().into(),
            Self::Postgres(server) | Self::MySql(server) => server.database.clone(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, Server { host, port, database, .. }) = match self {
            Self::Sqlite(path) => return write!(f, "sqlite:{}", path.display()),
            Self::Postgres(server) => ("postgres", server),
            Self::MySql(server) => ("mysql", server),
        };
        write!(f, "{scheme}://{host}:{port}/{database}")
    }
}

impl Server {
    fn parse(url: &str, default_port: u16, ca_file: Option<&Path>) -> Result<Self, String> {
        let advice = || {
            format!("{FORMS}, with characters such as / and # in a password written as %2F and %23")
        };
        let url = Url::parse(url).map_err(|_| advice())?;
        let (host, is_loopback) =
            match url.host_str().and_then(|host| Host::parse(host).ok()).ok_or_else(advice)? {
                Host::Domain(name) => (name.clone(), name == "localhost"),
                Host::Ipv4(address) => (address.to_string(), address.is_loopback()),
                Host::Ipv6(address) => (address.to_string(), address.is_loopback()),
            };
        let mut uses_tls = !is_loopback || ca_file.is_some();
        for (name, value) in url.query_pairs() {
            uses_tls = match (&*name, &*value) {
                ("sslmode", "disable") => false,
                ("sslmode", "require" | "verify-ca" | "verify-full") => true,
                _ => {
                    return Err(
                        "a URL whose only parameter is sslmode=disable or sslmode=require".into()
                    );
                }
            };
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let database = decode(url.path().trim_start_matches('/'));
        if database.is_empty()
            || url.username().is_empty()
            || url.fragment().is_some()
            || url.path().contains('@')
        {
            return Err(advice());
        }
        Ok(Self {
            host,
            port: url.port().unwrap_or(default_port),
            user: decode(url.username()),
            password: Secret::new(decode(url.password().unwrap_or_default())),
            database,
            uses_tls,
            ca_file: ca_file.map(Into::into),
        })
    }

    /// The certificates to trust; `None` without TLS.
    pub(crate) async fn roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        if !self.uses_tls {
            return Ok(None);
        }
        let ca_file = self.ca_file.clone();
        offtake_core::blocking(move || {
            let Some(path) = ca_file else {
                return Ok(Some(rustls_native_certs::load_native_certs().certs));
            };
            let unusable =
                |cause: &str| Error::fatal(format!("the CA file {} {cause}", path.display()));
            let bytes = config::text::read_bytes(&path).map_err(|cause| unusable(&cause))?;
            let text = config::text::decode_pem(&bytes);
            let found: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect();
            if found.is_empty() {
                Err(unusable("holds no PEM certificate"))
            } else {
                Ok(Some(found))
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_on_unless_the_server_is_local_or_the_url_turns_it_off() {
        let uses_tls = |url| matches!(Address::parse(url, None), Ok(Address::Postgres(server)) if server.uses_tls);
        assert!(
            uses_tls("postgres://u@db.example/d")
                && uses_tls("postgres://u@[::1]/d?sslmode=require")
        );
        assert!(
            !uses_tls("postgres://u@127.0.0.1/d") && !uses_tls("postgres://u@db/d?sslmode=disable")
        );
    }

    #[test]
    fn a_url_cannot_name_a_socket_a_second_file_or_an_option() {
        let urls = [
            "postgres://u:hunter2@%2Frun%2Fpostgresql/d",
            "postgres://u:hunter2@h/d?sslrootcert=x",
            "mysql://u:hunter2@h/d?socket=x",
            "mysql://u:12/hunter2@h/d",
            "file:x.db",
            "sqlite:",
        ];
        for url in urls {
            assert!(
                Address::parse(url, None).is_err_and(|error| !error.contains("hunter2")),
                "{url}"
            );
        }
        assert!(
            Address::parse("sqlite:file:x?vfs=y", None)
                .unwrap()
                .to_string()
                .starts_with("sqlite:/")
        );
    }
}
