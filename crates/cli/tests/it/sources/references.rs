//! Seeded properties of `${provider:path:key}` references.

use fastrand::Rng;
use offtake_core::config::{Config, Problems};
use offtake_runtime::references::{Lookup, Providers};

const CASES: u64 = 500;
/// What the syntax of a reference is made of, and what might upset a substitution.
const FRAGMENTS: &[&str] = &[
    "$", "{", "}", "${", ":", "$1", "dir", "${dir:", "..", "/", "\\", "\n", "\0", " ", "é", "😀",
    "a",
];

fn text(random: &mut Rng, most: usize) -> String {
    (0..random.usize(..=most)).map(|_| *random.choice(FRAGMENTS).unwrap()).collect()
}

/// A provider that may read `allowed`, which has `outside` beside it.
struct Fixture {
    root: tempfile::TempDir,
    providers: Providers,
}

impl Fixture {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let allowed = root.path().join("allowed");
        std::fs::create_dir(&allowed).unwrap();
        std::fs::write(root.path().join("outside"), "hunter2").unwrap();
        let worker = Config::from_iter([
            ("config.providers", "dir"),
            ("config.providers.dir.class", "DirectoryConfigProvider"),
            ("config.providers.dir.param.allowed.paths", allowed.to_str().unwrap()),
        ]);
        Self { providers: Providers::new(&worker, &mut Problems::default()), root }
    }

    fn resolve(&self, value: &str) -> (String, Problems) {
        let mut problems = Problems::default();
        let config = self.providers.resolve(
            &Config::from_iter([("k", value)]),
            Lookup::Always,
            &mut problems,
        );
        (config.values()["k"].clone(), problems)
    }
}

#[test]
fn any_text_is_left_as_it_is_and_is_an_error_only_if_it_holds_a_reference() {
    let fixture = Fixture::new();
    let mut refused = 0;
    for seed in 0..CASES {
        let value = text(&mut Rng::with_seed(seed), 12);
        let (resolved, problems) = fixture.resolve(&value);
        let closed = value.rsplit_once('}').map_or("", |(closed, _)| closed);
        let is_reference =
            |span: &str| span.split_once("${").is_some_and(|(_, rest)| rest.contains(':'));
        assert_eq!(
            (&resolved, problems.has_errors()),
            (&value, closed.split('}').any(is_reference))
        );
        refused += u64::from(problems.has_errors());
    }
    assert!(refused > CASES / 50, "too few cases held a reference");
}

#[test]
fn a_value_goes_in_as_it_is_and_is_not_resolved_again() {
    let fixture = Fixture::new();
    let folder = fixture.root.path().join("allowed");
    for seed in 0..CASES {
        let mut random = Rng::with_seed(seed);
        let secret = format!("<{}>", text(&mut random, 8).replace('\0', ""));
        std::fs::write(folder.join("key"), &secret).unwrap();
        let plain = text(&mut random, 4).replace('{', "");
        let reference = format!("${{dir:{}:key}}", folder.display());
        let (resolved, problems) =
            fixture.resolve(&format!("{plain}{reference}{plain}{reference}"));
        assert_eq!(
            (resolved, problems.to_string()),
            (format!("{plain}{secret}").repeat(2), String::new())
        );
    }
}

#[test]
fn no_path_leads_out_of_the_allowed_folder() {
    let fixture = Fixture::new();
    for seed in 0..CASES {
        let mut random = Rng::with_seed(seed);
        let mut steps = |most| -> String {
            let steps = ["/..", "/.", "/allowed", "/"];
            (0..random.usize(..=most)).map(|_| random.choice(steps).unwrap()).collect()
        };
        let (path, key) = (steps(4), format!("{}/outside", steps(2)));
        let reference = format!("${{dir:{}{path}:{}}}", fixture.root.path().display(), &key[1..]);
        let (resolved, problems) = fixture.resolve(&reference);
        assert!(problems.has_errors() && !format!("{resolved}{problems}").contains("hunter2"));
    }
}
