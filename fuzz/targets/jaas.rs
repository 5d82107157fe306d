//! JAAS: any password survives quoting, and a login reads the same alone, rewritten and in a section.
#![no_main]

#[path = "../../crates/java/src/jaas.rs"]
mod jaas;

use crate::jaas::Login;

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

fn comes_back(login: &Login) {
    let mut text = format!("{} {}", quoted(&login.module), login.flag);
    for (name, value) in &login.options {
        text += &format!(" {}={}", quoted(name), quoted(value));
    }
    let file = format!("Other {{ N optional; }};\nKafkaClient {{ {text}; }};");
    for again in [jaas::parse(&format!("{text};")), jaas::parse_section(&file, "KafkaClient")] {
        let Login { module, flag, options } = again.unwrap();
        assert_eq!((&module, &flag, &options), (&login.module, &login.flag, &login.options));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let options = [("password".to_owned(), text.to_owned())].into();
    comes_back(&Login { module: "M".into(), flag: "required".into(), options });
    for login in [jaas::parse(text), jaas::parse_section(text, "KafkaClient")].iter().flatten() {
        comes_back(login);
    }
});
