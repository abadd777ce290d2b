//! Dates, as servers really write them.

use std::time::{Duration, SystemTime};

/// No word of a date is longer than `06-Nov-1994`.
const MAX_WORD: usize = 11;

/// A date in any of HTTP's three forms, tidied into what the strict parser takes.
pub(crate) fn http_date(text: &str) -> Option<SystemTime> {
    let words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty());
    let words: Vec<_> = words.take(6).take_while(|word| word.len() <= MAX_WORD).collect();
    let is_utc = |zone: &str| {
        ["GMT", "UTC", "UT", "Z", "+0000"].iter().any(|utc| zone.eq_ignore_ascii_case(utc))
    };

    let (weekday, day, month, year, time) = match words[..] {
        [weekday, day, month, year, time, zone] if is_utc(zone) && time.contains(':') => {
            (weekday, day, month, year, time)
        }
        [weekday, date, time, zone, ..] if is_utc(zone) => {
            let (day, rest) = date.split_once('-')?;
            let (month, year) = rest.split_once('-')?;
            (weekday, day, month, year, time)
        }
        [weekday, month, day, time, year, ..] => (weekday, day, month, year, time),
        _ => return None,
    };
    let century = match year.len() {
        2 if year < "70" => "20",
        2 => "19",
        _ => "",
    };
    let weekday = weekday.get(..3)?;
    httpdate::parse_http_date(&format!("{weekday}, {day:0>2} {month} {century}{year} {time} GMT"))
        .ok()
}

/// An RFC 3339 time, with any offset.
pub(super) fn rfc3339(text: &str) -> Option<SystemTime> {
    let as_utc =
        |time: &str| humantime::parse_rfc3339(&format!("{}Z", time.to_ascii_uppercase())).ok();
    if let Some(time) = text.strip_suffix(['Z', 'z']) {
        return as_utc(time);
    }
    let (time, offset) = text.split_at(text.rfind(['+', '-'])?);
    let (hours, minutes) = offset[1..].split_once(':')?;
    let below =
        |limit: u64, number: &str| number.parse::<u64>().ok().filter(|&number| number < limit);
    let shift = Duration::from_secs(below(24, hours)? * 3600 + below(60, minutes)? * 60);
    if offset.starts_with('+') {
        as_utc(time)?.checked_sub(shift)
    } else {
        as_utc(time)?.checked_add(shift)
    }
}
