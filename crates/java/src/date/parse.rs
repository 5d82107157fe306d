//! Reading a date as leniently as Java does: fields overflow into the next, and trailing text is ignored.

use chrono::{Datelike, NaiveDate, NaiveTime, Utc};

use super::{DAY, DateFormat, Item, MONTHS, WEEKDAYS};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

#[derive(Default)]
struct Fields {
    year: Option<i64>,
    year_has_two_digits: bool,
    before_christ: bool,
    months: i64,
    days: i64,
    hour_of_day: Option<i64>,
    hour_of_half_day: i64,
    half_days: i64,
    millis: i64,
}

impl DateFormat {
    /// Epoch milliseconds. Patterns that count weeks read nothing.
    pub fn parse(&self, mut text: &str) -> Option<i64> {
        let mut fields = Fields::default();
        for (index, item) in self.0.iter().enumerate() {
            match *item {
                Item::Literal(c) => text = text.strip_prefix(c)?,
                Item::Field(letter, count) => {
                    let abuts = self.0.get(index + 1).is_some_and(|next| next.is_number());
                    let width = if abuts { count } else { usize::MAX };
                    let trimmed = text.trim_start_matches([' ', '\t']);
                    let width = width.saturating_sub(text.len() - trimmed.len());
                    text = trimmed;
                    match item.is_number() {
                        true => fields.read_number(letter, count, width, &mut text)?,
                        false => fields.read_name(letter, count, &mut text)?,
                    }
                }
            }
        }
        fields.resolve()
    }
}

impl Item {
    fn is_number(self) -> bool {
        !matches!(
            self,
            Self::Literal(_)
                | Self::Field('G' | 'E' | 'a' | 'z' | 'Z' | 'X', _)
                | Self::Field('M' | 'L', 3..)
        )
    }
}

impl Fields {
    fn read_number(
        &mut self,
        letter: char,
        count: usize,
        width: usize,
        text: &mut &str,
    ) -> Option<()> {
        let sign = usize::from(text.starts_with('-'));
        let digits = text.bytes().take(width).skip(sign).take_while(u8::is_ascii_digit).count();
        let (number, rest) = text.split_at(sign + digits);
        let number = i64::from(number.parse::<i32>().ok()?);
        *text = rest;
        match letter {
            'y' => {
                self.year = Some(number);
                self.year_has_two_digits = count <= 2 && (sign, digits) == (0, 2);
            }
            'M' | 'L' => self.months = number - 1,
            'd' => self.days = number - 1,
            'D' => (self.months, self.days) = (0, number - 1),
            'H' => self.hour_of_day = Some(number),
            'k' => self.hour_of_day = Some(if number == 24 { 0 } else { number }),
            'K' => self.hour_of_half_day = number,
            'h' => self.hour_of_half_day = if number == 12 { 0 } else { number },
            'm' => self.millis += number * MINUTE,
            's' => self.millis += number * 1000,
            'S' => self.millis += number,
            'u' => {}
            _ => return None,
        }
        Some(())
    }

    fn read_name(&mut self, letter: char, count: usize, text: &mut &str) -> Option<()> {
        match letter {
            'G' => self.before_christ = choose(&["BC", "AD"], text)? == 0,
            'M' | 'L' => self.months = choose(MONTHS, text)?,
            'E' => _ = choose(WEEKDAYS, text)?,
            'a' => self.half_days = choose(&["AM", "PM"], text)?,
            'X' if skip("Z", text) => {}
            'X' => self.millis -= offset(text, [None, Some(""), Some(":")][count - 1])?,
            _ if skip("UTC", text) => {}
            _ if skip("GMT", text) => {
                if text.starts_with(['+', '-']) {
                    self.millis -= offset(text, Some(":"))?;
                }
            }
            _ => self.millis -= offset(text, Some(""))?,
        }
        Some(())
    }

    fn resolve(&self) -> Option<i64> {
        let year = self.year.unwrap_or(1970);
        if !self.year_has_two_digits {
            return self.in_year(if self.before_christ { 1 - year } else { year });
        }
        // The century that began 80 years ago.
        let start = Utc::now().checked_sub_months(chrono::Months::new(80 * 12))?;
        let year = i64::from(start.year()) / 100 * 100 + year;
        let early = self.in_year(year).filter(|millis| *millis >= start.timestamp_millis());
        early.or_else(|| self.in_year(year + 100))
    }

    fn in_year(&self, year: i64) -> Option<i64> {
        let year = (year + self.months.div_euclid(12)).try_into().ok()?;
        let month = NaiveDate::from_ymd_opt(year, self.months.rem_euclid(12) as u32 + 1, 1)?;
        let hours = self.hour_of_day.unwrap_or(self.half_days * 12 + self.hour_of_half_day);
        let start = month.and_time(NaiveTime::MIN).and_utc().timestamp_millis();
        Some(start + self.days * DAY + hours * HOUR + self.millis)
    }
}

fn skip(word: &str, text: &mut &str) -> bool {
    let found =
        text.split_at_checked(word.len()).filter(|(head, _)| head.eq_ignore_ascii_case(word));
    found.map(|(_, rest)| *text = rest).is_some()
}

/// The index of the name that stands next, in full or by its first three letters.
fn choose(names: &[&str], text: &mut &str) -> Option<i64> {
    let stands_next = |name: &&str| skip(name, text) || skip(name.get(..3).unwrap_or(name), text);
    names.iter().position(stands_next).map(|index| index as i64)
}

/// Reads `+hh`, and then minutes if they have a `separator`.
fn offset(text: &mut &str, separator: Option<&str>) -> Option<i64> {
    let sign = [-1, 1][choose(&["-", "+"], text)? as usize];
    let two_digits = |text: &mut &str, limit: u8| {
        let (digits, rest) = text.split_at_checked(2)?;
        *text = rest;
        digits.parse::<u8>().ok().filter(|number| *number < limit).map(i64::from)
    };
    let hours = two_digits(text, 24)?;
    let minutes = match separator {
        Some(separator) => skip(separator, text).then(|| two_digits(text, 60))??,
        None => 0,
    };
    Some(sign * (hours * HOUR + minutes * MINUTE))
}
