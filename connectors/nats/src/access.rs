//! Where the server is, and how to sign in to it: Feldera's `connection_config`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use offtake_core::config::{Config, Key, Problems, Secret, text};
use offtake_core::{Error, Result};

pub const A_DAY: i64 = 86_400;

pub const URL: Key = Key::list(
    "destination.nats.url",
    "The servers to connect to, such as `nats://localhost:4222`.",
)
.also(&["destination.nats.server_url", "destination.nats.connection_config.server_url"])
.required();
pub const CONNECTION_TIMEOUT: Key =
    Key::int("destination.nats.connection.timeout.secs", 1, A_DAY, "How long connecting may take.")
        .also(&["destination.nats.connection_config.connection_timeout_secs"])
        .or("10");
pub const REQUEST_TIMEOUT: Key = Key::int(
    "destination.nats.request.timeout.secs",
    1,
    A_DAY,
    "How long looking up the stream may take.",
)
.also(&["destination.nats.connection_config.request_timeout_secs"])
.or("10");
pub const CREDENTIALS_FILE: Key = Key::path(
    "destination.nats.auth.credentials.file",
    "A `.creds` file, read at each connection.",
)
.also(&["destination.nats.connection_config.auth.credentials.FromFile"]);
pub const CREDENTIALS: Key =
    Key::secret("destination.nats.auth.credentials", "The text of a `.creds` file.")
        .also(&["destination.nats.connection_config.auth.credentials.FromString"]);
pub const JWT: Key = Key::secret("destination.nats.auth.jwt", "A user JWT. It needs its nkey too.")
    .also(&["destination.nats.connection_config.auth.jwt"]);
pub const NKEY: Key = Key::secret("destination.nats.auth.nkey", "A user's nkey seed.")
    .also(&["destination.nats.connection_config.auth.nkey"]);
pub const TOKEN: Key = Key::secret("destination.nats.auth.token", "A token.")
    .also(&["destination.nats.connection_config.auth.token"]);
pub const USER: Key = Key::text("destination.nats.auth.user", "A user's name.")
    .also(&["destination.nats.connection_config.auth.user_and_password.user"]);
pub const PASSWORD: Key = Key::secret("destination.nats.auth.password", "That user's password.")
    .also(&["destination.nats.connection_config.auth.user_and_password.password"]);
pub const REQUIRE_TLS: Key =
    Key::flag("destination.nats.tls.required", false, "Refuse a server that does not offer TLS.")
        .also(&["destination.nats.connection_config.tls.require_tls"]);
pub const ROOT_CERTIFICATES: Key = Key::path(
    "destination.nats.tls.root.certificates.file",
    "A PEM file of the authorities to trust, in place of the system's.",
)
.also(&["destination.nats.connection_config.tls.root_certificates_file"]);
pub const HANDSHAKE_FIRST: Key = Key::flag(
    "destination.nats.tls.handshake.first",
    false,
    "Begin with TLS, for a server with `handshake_first`. Without it, that is tried after a timeout.",
)
.also(&["destination.nats.tls.handshake_first", "destination.nats.connection_config.tls.handshake_first"]);

enum Auth {
    None,
    CredentialsFile(PathBuf),
    Credentials(Secret),
    Nkey(Secret),
    Token(Secret),
    Password(String, Secret),
}

pub struct Access {
    pub servers: Vec<ServerAddr>,
    pub connection_timeout: Duration,
    pub request_timeout: Duration,
    pub handshakes_first: bool,
    auth: Auth,
    requires_tls: bool,
    root_certificates: Option<PathBuf>,
}

impl Access {
    pub fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let parse = |url: &str| {
            let server = url.parse::<ServerAddr>().ok()?;
            (!server.is_websocket() && !server.host().is_empty() && !url.contains('@'))
                .then_some(server)
        };
        let servers: Option<Vec<_>> = config.list(&URL).into_iter().map(parse).collect();
        let servers = servers.filter(|servers| !servers.is_empty());
        if servers.is_none() && config.is_set(&URL) {
            let allowed =
                "nats://host:port or tls://host:port; credentials go in the auth settings";
            problems.invalid(config, &URL, allowed);
        }
        let auth = Auth::read(config, problems);
        Some(Self {
            servers: servers?,
            connection_timeout: Duration::from_secs(config.int(&CONNECTION_TIMEOUT)),
            request_timeout: Duration::from_secs(config.int(&REQUEST_TIMEOUT)),
            handshakes_first: config.flag(&HANDSHAKE_FIRST),
            auth,
            requires_tls: config.flag(&REQUIRE_TLS),
            root_certificates: config.text(&ROOT_CERTIFICATES).map(PathBuf::from),
        })
    }

    /// The servers, for messages.
    pub fn describe(&self) -> String {
        let names =
            self.servers.iter().map(|server| format!("{}:{}", server.host(), server.port()));
        names.collect::<Vec<_>>().join(", ")
    }

    pub fn options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new()
            .connection_timeout(self.connection_timeout)
            .request_timeout(Some(self.request_timeout))
            .require_tls(self.requires_tls);
        if let Some(path) = &self.root_certificates {
            text::read_bytes(path).map_err(|cause| unreadable(path, &cause))?;
            options = options.add_root_certificates(path.clone());
        }
        let with_credentials = |options: ConnectOptions, text: &str| {
            // The client's parser needs the last line break, which a config's value has lost.
            let lines: String = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
            options.credentials(&lines).map_err(|_| {
                Error::denied("the NATS credentials do not hold a user JWT and a valid nkey seed")
            })
        };
        match &self.auth {
            Auth::None => Ok(options),
            Auth::CredentialsFile(path) => with_credentials(options, &read_file(path)?),
            Auth::Credentials(text) => with_credentials(options, text.expose()),
            Auth::Nkey(seed) => Ok(options.nkey(seed.expose().into())),
            Auth::Token(token) => Ok(options.token(token.expose().into())),
            Auth::Password(user, password) => {
                Ok(options.user_and_password(user.clone(), password.expose().into()))
            }
        }
    }
}

fn read_file(path: &Path) -> Result<String> {
    text::read(path).map_err(|cause| unreadable(path, &cause))
}

fn unreadable(path: &Path, cause: &str) -> Error {
    Error::denied(format!("{} {cause}", path.display()))
}

impl Auth {
    fn read(config: &Config, problems: &mut Problems) -> Self {
        for (key, needed) in [(JWT, NKEY), (USER, PASSWORD), (PASSWORD, USER)] {
            if config.is_set(&key) && !config.is_set(&needed) {
                problems.error(config.spelling(&key), format!("needs {} too", needed.name));
            }
        }
        let by_key = config.secret(&NKEY).map(|seed| match config.text(&JWT) {
            // A credentials file is just these two.
            Some(jwt) => Self::Credentials(Secret::new(format!(
                "---JWT---\n{jwt}\n---END---\n---SEED---\n{}\n---END---",
                seed.expose()
            ))),
            None => Self::Nkey(seed),
        });
        let by_password = config.string(&USER).zip(config.secret(&PASSWORD));
        let methods = [
            (
                CREDENTIALS_FILE,
                config.text(&CREDENTIALS_FILE).map(|path| Self::CredentialsFile(path.into())),
            ),
            (CREDENTIALS, config.secret(&CREDENTIALS).map(Self::Credentials)),
            (NKEY, by_key),
            (TOKEN, config.secret(&TOKEN).map(Self::Token)),
            (USER, by_password.map(|(user, password)| Self::Password(user, password))),
        ];
        let mut given =
            methods.into_iter().filter_map(|(key, auth)| Some((config.spelling(&key), auth?)));
        let Some((first, auth)) = given.next() else {
            return Self::None;
        };
        for (other, _) in given {
            problems.error(other, format!("is a second way to sign in, beside {first}; keep one"));
        }
        auth
    }
}
