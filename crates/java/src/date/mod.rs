//! `SimpleDateFormat`, in UTC and American English.

mod parse;

use std::fmt::Write;

use chrono::{DateTime, Datelike, Days, NaiveDateTime, Timelike};

/// In milliseconds.
pub const DAY: i64 = 86_400_000;

const LETTERS: &str = "GyYMLwWDdFEuaHkKhmsSzZX";
const MONTHS: &[&str] = &[
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: &[&str] =
    &["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Clone, Debug)]
pub struct DateFormat(Vec<Item>);

#[derive(Clone, Copy, Debug)]
enum Item {
    Literal(char),
    /// A pattern letter, and how often it is repeated.
    Field(char, usize),
}

impl DateFormat {
    pub fn new(pattern: &str) -> Option<Self> {
        let (mut items, mut quoted) = (Vec::new(), false);
        let mut chars = pattern.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '\'' if chars.next_if_eq(&'\'').is_some() => items.push(Item::Literal(c)),
                '\'' => quoted = !quoted,
                _ if quoted || !c.is_ascii_alphabetic() => items.push(Item::Literal(c)),
                _ => {
                    let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                    if !LETTERS.contains(c) || c == 'X' && count > 3 {
                        return None;
                    }
                    items.push(Item::Field(c, count));
                }
            }
        }
        (!quoted).then_some(Self(items))
    }

    /// `None` for a time more than 260,000 years away.
    pub fn format(&self, millis: i64) -> Option<String> {
        let time = DateTime::from_timestamp_millis(millis)?.naive_utc();
        let mut text = String::new();
        for item in &self.0 {
            match *item {
                Item::Literal(c) => text.push(c),
                Item::Field(letter, count) => match name(letter, count, time) {
                    Some(name) => text += name,
                    None => write!(text, "{:0count$}", number(letter, count, time)?).ok()?,
                },
            }
        }
        Some(text)
    }
}

fn name(letter: char, count: usize, time: NaiveDateTime) -> Option<&'static str> {
    let sized = |name: &'static str| if count < 4 { &name[..3] } else { name };
    Some(match (letter, count) {
        ('G', _) if time.year() > 0 => "AD",
        ('G', _) => "BC",
        ('M' | 'L', 3..) => sized(MONTHS[time.month0() as usize]),
        ('E', _) => sized(WEEKDAYS[time.weekday().num_days_from_monday() as usize]),
        ('a', _) if time.hour() < 12 => "AM",
        ('a', _) => "PM",
        ('z', ..4) => "UTC",
        ('z', _) => "Coordinated Universal Time",
        ('Z', _) => "+0000",
        ('X', _) => "Z",
        _ => return None,
    })
}

fn number(letter: char, count: usize, time: NaiveDateTime) -> Option<u32> {
    let year = |time: NaiveDateTime| time.year_ce().1 % if count == 2 { 100 } else { u32::MAX };
    // An American week belongs to the year and has the number of its Saturday.
    let to_saturday = 6 - time.weekday().num_days_from_sunday();
    let saturday = || time.checked_add_days(Days::new(to_saturday.into()));
    Some(match letter {
        'y' => year(time),
        'Y' => year(saturday()?),
        'M' | 'L' => time.month(),
        'w' => saturday()?.ordinal0() / 7 + 1,
        'W' => (time.day0() + to_saturday) / 7 + 1,
        'D' => time.ordinal(),
        'd' => time.day(),
        'F' => time.day0() / 7 + 1,
        'u' => time.weekday().number_from_monday(),
        'H' => time.hour(),
        'k' => (time.hour() + 23) % 24 + 1,
        'K' => time.hour() % 12,
        'h' => time.hour12().1,
        'm' => time.minute(),
        's' => time.second(),
        _ => time.nanosecond() / 1_000_000,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_java_refuses_is_refused() {
        assert!(
            ["yyyy-MM-ddTHH", "'open", "XXXX"].iter().all(|bad| DateFormat::new(bad).is_none())
        );
    }

    #[test]
    fn extremes_give_nothing_rather_than_a_wrong_time() {
        let format = DateFormat::new("y M d H S").unwrap();
        assert_eq!(format.format(i64::MAX), None);
        assert_eq!(format.parse("99999999999 1 1 1 1"), None);
        assert_eq!(format.parse("2000 -2147483648 1 1 1"), None);
        assert_eq!(format.parse("2000 é"), None);
    }
}
