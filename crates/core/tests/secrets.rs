//! What is masked, and what is left alone.

use offtake_core::config::Config;
use offtake_core::secrets::{HIDDEN, mask};
use proptest::prelude::*;

#[test]
fn secrets_are_found_by_their_form() {
    // `§` is the secret, and `[hidden]` is expected in its place.
    let forms = [
        ("cannot reach http://me:§@proxy:3128/ now", "p@s/s"),
        ("nats://a:4222,nats://§@b:4222,tls://u:§@c", "abc"),
        ("jdbc:mysql://h/d?user=u&password=§&ssl=true", "abc"),
        ("(https://h/?X-Amz-Security-Token=§&key=§)", "a%2Fb"),
        (r#"Module required username="u" password="§";"#, r#"a \" b"#),
        (r#"{"client_secret": "§", "user": "u"}"#, r"a\\"),
        (r#""{\"aws.secret.access.key\":\"§\",\"a\":1}""#, r#"a\\\"b"#),
        (r#"near '{"aws.session.token": "§"#, "cut o"),
        ("CREATE PIPLINE p CREDENTIALS '§' INTO TABLE t", r#"{"k": "it''s"}"#),
        ("ALTER PIPLINE p SET credentials §", "::k = 'a', ::l = 'b'"),
        ("CREATE USER u IDENTIFIED BY '§' or WITH PASSWORD '§';", "abc"),
        ("authorization: Bearer §.", "ya29.a0-Af_H6"),
        ("x-amz-security-token:§\nhost:h", "abc"),
        ("-----BEGIN PRIVATE KEY-----§-----END PRIVATE KEY-----", "\nMIIEvQIBADAN\nBg==\n"),
    ];
    for (form, secret) in forms {
        let masked = form.replace('§', HIDDEN);
        assert_eq!(mask(&form.replace('§', secret)), masked);
        assert_eq!(mask(&masked), masked);
    }
}

#[test]
fn ordinary_text_is_left_alone() {
    for text in [
        "kinesis.proxy.password: is required",
        "cannot get a token: connection refused",
        "Basic authentication needs a password",
        "http://[::1]:8083/connectors/orders@2 and http://h:8083/connectors/orders@2",
        "postgres://me@localhost:5432/shop, or postgres://USER:PASSWORD@HOST/NAME",
        "cannot resolve ${secret:kubernetes:s2/token}; password=${env:P}",
        r#"{"partitionKey": "k", "transforms.maskPassword.type": "t"}"#,
        "ssl.password.file=/etc/p and key=id",
    ] {
        assert_eq!(mask(text), text);
    }
}

#[test]
fn a_value_is_masked_while_a_config_holds_it() {
    let mut config = Config::from_iter([
        ("a.url", "postgres://u:one%2Fsecret@h/shop_db1"),
        ("b.password", "shop_db1"),
        ("c.password", "password"),
        ("d.password", "e"),
        ("e.password", "tok3n1"),
        ("f.basic.auth.user.info", "me:two\"secret"),
    ]);
    config.set_concealed("g.user", "from-a-reference".into());
    config.set_concealed("g.stream", "a-public-stream".into());
    config.remember_secrets(&[]);
    let secret = r#"one/secret one%2Fsecret tok3n1 two\"secret from-a-reference"#;
    let plain = "password failed for shop_db1, a-public-stream, tok3n12";
    let copy = config.clone();
    drop(config);
    assert_eq!(mask(secret), [HIDDEN; 5].join(" "));
    assert_eq!(mask(plain), plain);
    drop(copy);
    assert_eq!(mask(secret), secret);
}

proptest! {
    #[test]
    fn no_text_makes_masking_panic(
        text in r#"(password|CREDENTIALS|Bearer|nats|x-token|PRIVATE KEY-----|://|[ :=@'"\\{é\n/?1]){0,24}"#
    ) {
        prop_assert!(text.is_empty() || !mask(&text).is_empty());
    }
}
