//! Dates, as servers really write them.

use std::time::SystemTime;

/// No word of a date is longer than `06-Nov-1994`.
const MAX_WORD: usize = 11;

/// A date in any of HTTP's three forms, tidied into what the strict parser takes.
pub(super) fn http_date(text: &str) -> Option<SystemTime> {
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
