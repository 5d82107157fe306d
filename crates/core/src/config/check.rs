use super::{Config, Key, Kind, Problems, Support};

/// Words that mark an unknown key as one that would have changed the data or the security.
const WEIGHTY_WORDS: &[&str] = &[
    "assume",
    "auth",
    "converter",
    "credential",
    "credentials",
    "destination",
    "input",
    "output",
    "password",
    "proxy",
    "role",
    "sasl",
    "secret",
    "security",
    "ssl",
    "sts",
    "tls",
    "token",
];

/// Reports every value that does not fit its key, every missing key and every unknown one.
pub fn check(config: &Config, keys: &[&Key], problems: &mut Problems) {
    for name in config.values().keys() {
        let exact = keys.iter().find(|key| key.kind != Kind::Family && key.matches(name));
        let families = keys.iter().filter(|key| key.matches(name));
        match exact.or_else(|| families.max_by_key(|key| key.name.len())) {
            Some(key) => check_value(config, key, name, problems),
            None => report_unknown(name, keys, problems),
        }
    }
    for key in keys.iter().filter(|key| key.required && !config.is_set(key)) {
        problems.error(key.name, format!("is required. {}", key.help));
    }
}

fn check_value(config: &Config, key: &Key, name: &str, problems: &mut Problems) {
    let Some(value) = config.get(name) else {
        return;
    };
    let is_default = key.default.is_some_and(|default| default.eq_ignore_ascii_case(value));
    match key.support {
        Support::NoEffect => problems.warn(name, format!("has no effect here. {}", key.help)),
        Support::Refused if is_default => {}
        Support::Refused => problems.error(name, format!("is not supported. {}", key.help)),
        Support::Full if key.kind == Kind::Family => {}
        Support::Full if name != config.spelling(key) => {
            if config.text(key) != Some(value) {
                let other = config.spelling(key);
                problems.error(
                    name,
                    format!("is another spelling of {other}, and the two differ; keep one"),
                );
            }
        }
        Support::Full => {
            if let Some(allowed) = key.objection(value) {
                problems.invalid(config, key, allowed);
            }
        }
    }
}

/// The value is never shown: a misspelt key may hold a secret.
fn report_unknown(name: &str, keys: &[&Key], problems: &mut Problems) {
    let known = keys.iter().filter(|key| key.kind != Kind::Family);
    let nearest = nearest(name, known.flat_map(|key| key.names()));
    let lowercase = name.to_lowercase();
    match nearest {
        Some(nearest) => {
            problems.error(name, format!("is not a known key; did you mean {nearest}?"))
        }
        None if lowercase.split(['.', '_']).any(|word| WEIGHTY_WORDS.contains(&word)) => problems
            .error(
                name,
                "is not a known key here, and ignoring it could change the data or the security; \
             remove it, or find its equivalent in docs/reference.md",
            ),
        None => match endpoint_key(&lowercase, keys) {
            Some(key) => problems.warn(
                name,
                format!("is not a known key, and is ignored; another endpoint is set with {key}"),
            ),
            None => problems.warn(name, "is not a known key, and is ignored"),
        },
    }
}

/// The key that a guess such as `kinesis.endpoint` was meant for. While the guess is ignored, calls
/// go to the real service.
fn endpoint_key(name: &str, keys: &[&Key]) -> Option<&'static str> {
    let is_guess = name.split(['.', '_', '-']).any(|word| matches!(word, "endpoint" | "url"));
    let is_endpoint =
        |key: &&str| matches!(key.split_once('.'), Some((_, "endpoint" | "base.url")));
    keys.iter().map(|key| key.name).find(is_endpoint).filter(|_| is_guess)
}

/// The candidate that `name` is most likely a slip for.
pub fn nearest<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| text.to_lowercase().replace(['_', '-', ' '], ".");
    let name = fold(name);
    let slips = if name.len() < 8 { 1 } else { 2 };
    candidates
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= slips)
        .map(|candidate| (strsim::osa_distance(&name, &fold(candidate)), candidate))
        .filter(|(distance, _)| *distance <= slips)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Finds a Java class as Connect does: by its full name, its simple name, or that less its suffix.
pub fn find_class<'a>(name: &str, classes: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    classes.into_iter().find(|class| {
        let simple = class.rsplit('.').next().unwrap_or(class);
        let pruned = ["Connector", "HeaderConverter", "Converter", "ConfigProvider"]
            .iter()
            .find_map(|suffix| simple.strip_suffix(suffix));
        [class, simple, pruned.unwrap_or(simple)]
            .iter()
            .any(|known| known.eq_ignore_ascii_case(name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Key = Key::int("read.limit", 1, 10, "").or("5");
    const START: Key = Key::choice("start", &["TRIM_HORIZON", "LATEST"], "");
    const SECRET: Key = Key::secret("the.secret", "").also(&["old.secret"]);

    fn report(pairs: &[(&str, &str)]) -> String {
        let mut problems = Problems::default();
        check(&pairs.iter().copied().collect(), &[&LIMIT, &START, &SECRET], &mut problems);
        problems.to_string()
    }

    #[test]
    fn a_problem_names_the_key_the_value_and_what_is_allowed() {
        assert_eq!(
            report(&[("read.limit", "11"), ("start", "soon")]),
            "read.limit: found \"11\"; expected a whole number from 1 to 10\n\
             start: found \"soon\"; expected one of TRIM_HORIZON, LATEST"
        );
    }

    #[test]
    fn case_and_stray_spaces_do_not_matter() {
        let pairs = [("start", " trim horizon\t"), ("read.limit", " 7 ")];
        assert_eq!(report(&pairs), "");
        let config: Config = pairs.into_iter().collect();
        assert_eq!((config.choice(&START), config.int::<u8>(&LIMIT)), ("TRIM_HORIZON", 7));
    }

    #[test]
    fn secrets_stay_out_of_reports_and_debug_output() {
        let pairs =
            [("the.secret", "hunter2"), ("old.secret", "hunter3"), ("the.secert", "hunter4")];
        let config: Config = pairs.into_iter().collect();
        let shown = format!("{} {config:?} {:?}", report(&pairs), config.secret(&SECRET));
        assert!(shown.contains("did you mean the.secret?") && shown.contains("keep one"));
        assert!(!shown.contains("hunter"), "{shown}");
    }
}
