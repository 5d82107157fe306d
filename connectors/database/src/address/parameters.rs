//! A URL's parameters, in the spellings of `psql`, `mysql`, JDBC and the libraries that providers
//! write URLs for. A later one overrides an earlier one.

use std::time::Duration;

use offtake_core::config::Secret;
use offtake_core::config::url::{self, UrlParameter};
use offtake_sql::Dialect;
use tokio_postgres::config::{
    ChannelBinding, LoadBalanceHosts, SslNegotiation, TargetSessionAttrs,
};

use super::Server;
use super::tls::Mode;

/// These tune another client's pool, statements or text encoding, or tell a provider which client it is.
const WITHOUT_EFFECT: &str = "allowmultiqueries allowpublickeyretrieval autoreconnect binaryparameters
    cacheprepstmts characterencoding charset clientencoding connectionlimit connectiontimezone
    enabledtlsprotocols encoding tlsversions
    fallbackapplicationname interpolateparams loc parsetime pgbouncer pool poolmaxconns poolmode pooltimeout
    preparedstatements preparethreshold reconnect rewritebatchedinserts rewritebatchedstatements servertimezone
    sslcompression sslsni statementcachesize supa tcpkeepalive timezone uselegacydatetimecode
    uselibpqcompat useserverprepstmts useunicode workaround zerodatetimebehavior";

/// The error completes "expected".
pub fn apply(url: &str, server: &mut Server) -> Result<(), String> {
    let mut outcome = Ok(());
    let (mut port, mut follows_password) = (None, false);
    for UrlParameter { written, name, value } in url::parameters(url) {
        let applied = match name.as_str() {
            "host" => Some(server.set_hosts(&value).is_ok()).inspect(|is_good| {
                if !is_good {
                    server.hosts.clear()
                }
            }),
            "port" => Some(value.parse().map(|number| port = Some(number)).is_ok()),
            _ => general(&name, &value, written, server)
                .or_else(|| tls(&name, &value, server))
                .or_else(|| {
                    postgres(&name, &value, server).filter(|_| server.dialect == Dialect::Postgres)
                }),
        };
        outcome = outcome.and(match applied {
            Some(true) => Ok(()),
            Some(false) => Err(format!("a URL with another value for its parameter {written}")),
            // What looks like its name may be the rest of the password.
            None if follows_password => {
                Err("a URL without an unknown parameter after password, and with & in that written as %26".into())
            }
            None => {
                Err(format!("a URL without the parameter {written}, which Offtake does not know"))
            }
        });
        follows_password = name.ends_with("password");
    }
    // To Prisma, whose parameter `sslaccept` is, `sslcert` is the server's authority.
    if server.tls.key.is_none() && url::parameters(url).any(|own| own.name == "sslaccept") {
        server.tls.ca_file = server.tls.certificate.take().or(server.tls.ca_file.take());
    }
    for (_, own) in &mut server.hosts {
        *own = port.unwrap_or(*own);
    }
    outcome
}

// Each of these returns whether the value is good, or `None` if it does not know the parameter.

fn general(name: &str, value: &str, written: &str, server: &mut Server) -> Option<bool> {
    match name {
        "user" => server.user = value.into(),
        "password" => server.password = Secret::new(value),
        "dbname" => server.database = value.into(),
        "connecttimeout" | "logintimeout" | "sockettimeout" => {
            let Ok(count) = value.parse::<u32>() else {
                return Some(false);
            };
            // Only MySQL's JDBC drivers count milliseconds.
            let is_millis = matches!(written, "connectTimeout" | "socketTimeout")
                && server.dialect.speaks_mysql();
            let unit = if is_millis { Duration::from_millis(1) } else { Duration::from_secs(1) };
            let limit = (count > 0).then(|| unit * count);
            match name {
                "sockettimeout" => server.call_timeout = limit,
                _ => server.connect_timeout = limit,
            }
        }
        "enablecleartextplugin" | "allowcleartextpasswords" => {
            server.allows_cleartext = !["0", "false"].contains(&value)
        }
        _ => return WITHOUT_EFFECT.split_whitespace().any(|own| own == name).then_some(true),
    }
    Some(true)
}

fn tls(name: &str, value: &str, server: &mut Server) -> Option<bool> {
    let tls = &mut server.tls;
    let path = Some(value.into()).filter(|_| !value.is_empty());
    let word = value.to_ascii_lowercase().replace(['-', '_', ' '], "");
    match (name, word.as_str()) {
        ("sslmode", "disable" | "disabled") => tls.mode = Some(Mode::Disable),
        ("sslmode", "allow") => tls.mode = Some(Mode::Allow),
        ("sslmode" | "tls", "prefer" | "preferred") => tls.mode = Some(Mode::Prefer),
        ("sslmode", "require" | "required" | "noverify" | "trust") => {
            tls.mode = Some(Mode::Require)
        }
        ("sslmode", "verifyca") => tls.mode = Some(Mode::VerifyCa),
        ("sslmode", "verifyfull" | "verifyidentity") => tls.mode = Some(Mode::VerifyFull),
        // The older spellings, over which a mode has the last word.
        ("ssl" | "usessl" | "tls", "false" | "0") => tls.implied = Some(Mode::Disable),
        ("ssl" | "tls", "true" | "1" | r#"{"rejectunauthorized":true}"#) => {
            tls.implied.get_or_insert(Mode::VerifyFull);
        }
        ("usessl" | "requiressl", "true") => _ = tls.implied.get_or_insert(Mode::Require),
        ("sslaccept", "strict") | ("sslverifyidentity", "true") => {
            tls.implied = Some(Mode::VerifyFull)
        }
        ("verifyservercertificate" | "sslverifycert", "true") => tls.implied = Some(Mode::VerifyCa),
        ("ssl", "require" | r#"{"rejectunauthorized":false}"#)
        | ("tls", "skipverify")
        | ("sslaccept", "acceptinvalidcerts")
        | ("trustservercertificate", "true")
        | ("sslfactory", "org.postgresql.ssl.nonvalidatingfactory") => {
            tls.implied = Some(Mode::Require)
        }
        ("ssldisabled", "true") => tls.implied = Some(Mode::Disable),
        ("requiressl" | "verifyservercertificate" | "trustservercertificate", "false")
        | ("ssldisabled" | "sslverifyidentity" | "sslverifycert", "false") => {}
        ("sslmode" | "ssl" | "usessl" | "tls" | "sslaccept" | "sslfactory", _) => {
            return Some(false);
        }
        (url::CERTIFICATE_PARAMETER, _) => tls.certificate = path,
        (url::KEY_PARAMETER, _) => tls.key = path,
        ("sslpassword", _) => tls.key_password = Secret::new(value),
        _ if !url::CA_PARAMETERS.contains(&name) => return None,
        _ if value == url::SYSTEM_CA => tls.implied = Some(Mode::VerifyFull),
        _ => tls.ca_file = path,
    }
    Some(true)
}

fn postgres(name: &str, value: &str, server: &mut Server) -> Option<bool> {
    let config = &mut server.postgres;
    let mut add_options = |more: &str| {
        let options = format!("{} {more}", config.get_options().unwrap_or_default());
        config.options(options.trim_start());
    };
    let number = value.parse::<u32>().ok();
    let seconds = number.map(|count| Duration::from_secs(count.into()));
    match (name, value) {
        ("options", _) => add_options(value),
        // The default needs no option, which a pooler might refuse.
        ("schema" | "currentschema", "public") => {}
        // Prisma's is one exact name, and the others are lists of identifiers.
        ("schema", _) => add_options(&search_path(&Dialect::Postgres.quote(value))),
        ("currentschema" | "searchpath", _) => add_options(&search_path(value)),
        ("applicationname", _) => _ = config.application_name(value),
        ("channelbinding", "disable") => _ = config.channel_binding(ChannelBinding::Disable),
        ("channelbinding", "require") => _ = config.channel_binding(ChannelBinding::Require),
        ("targetsessionattrs" | "targetservertype", "read-write" | "primary") => {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        ("targetsessionattrs", "read-only" | "standby") => {
            config.target_session_attrs(TargetSessionAttrs::ReadOnly);
        }
        ("loadbalancehosts", "random") => _ = config.load_balance_hosts(LoadBalanceHosts::Random),
        ("sslnegotiation", "direct") => _ = config.ssl_negotiation(SslNegotiation::Direct),
        ("channelbinding", "prefer")
        | ("targetsessionattrs" | "targetservertype", "any")
        | ("loadbalancehosts", "disable")
        | ("sslnegotiation", "postgres")
        | ("gssencmode", "disable" | "prefer") => {}
        (
            "channelbinding" | "targetsessionattrs" | "loadbalancehosts" | "sslnegotiation"
            | "gssencmode",
            _,
        ) => {
            return Some(false);
        }
        // Zero asks for the system's default.
        ("keepalivesidle" | "keepalivesinterval" | "keepalivescount" | "tcpusertimeout", "0") => {}
        ("keepalives", _) => _ = config.keepalives(value != "0"),
        ("keepalivesidle", _) => {
            return Some(seconds.map(|idle| config.keepalives_idle(idle)).is_some());
        }
        ("keepalivesinterval", _) => {
            return Some(seconds.map(|gap| config.keepalives_interval(gap)).is_some());
        }
        ("keepalivescount", _) => {
            return Some(number.map(|count| config.keepalives_retries(count)).is_some());
        }
        ("tcpusertimeout", _) => {
            return Some(seconds.map(|limit| config.tcp_user_timeout(limit / 1000)).is_some());
        }
        _ => return None,
    }
    Some(true)
}

fn search_path(list: &str) -> String {
    format!("-c search_path={}", list.replace('\\', r"\\").replace(' ', r"\ "))
}
