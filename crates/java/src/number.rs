//! Floating-point numbers as Java prints and reads them.

use std::fmt::LowerExp;
use std::str::FromStr;

/// `Double.toString` and `Float.toString` as of Java 19. Earlier ones sometimes add a digit.
pub fn to_string(number: impl LowerExp) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", "Infinity");
    };
    let sign = if mantissa.starts_with('-') { "-" } else { "" };
    let digits = mantissa.replace(['-', '.'], "");
    let with_point = |whole: usize| {
        let digits = format!("{digits:0<width$}", width = whole + 1);
        format!("{sign}{}.{}", &digits[..whole], &digits[whole..])
    };
    match exponent.parse::<i32>().unwrap_or_default() {
        exponent @ 0..7 => with_point(exponent as usize + 1),
        exponent @ -3..0 => format!("{sign}0.{}{digits}", "0".repeat((-exponent - 1) as usize)),
        exponent => format!("{}E{exponent}", with_point(1)),
    }
}

/// `Double.parseDouble` and `Float.parseFloat`, less their hexadecimal form.
pub fn parse<T: FromStr>(text: &str) -> Option<T> {
    let text = text.trim_matches(|c| c <= ' ');
    match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" | "Infinity" => text.parse().ok(),
        _ => parse_decimal(text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text)),
    }
}

/// What `BigDecimal` takes: digits with a sign, a point and an exponent.
pub fn parse_decimal<T: FromStr>(text: &str) -> Option<T> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    text.parse().ok().filter(|_| is_plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_notation_changes_where_javas_does() {
        let numbers = [0.0, -0.0, 100.0, 9_999_999.5, 1e7, 0.001, -0.000_99, f64::NEG_INFINITY];
        let texts = ["0.0", "-0.0", "100.0", "9999999.5", "1.0E7", "0.001", "-9.9E-4", "-Infinity"];
        assert_eq!(numbers.map(to_string), texts);
        assert_eq!(texts.map(parse), numbers.map(Some));
        assert_eq!([" 1.5f ", "inf", "nan", ""].map(parse), [Some(1.5), None, None, None]);
    }
}
