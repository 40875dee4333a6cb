//! The windows of a wave's schedule, and times as a status holds them.

use std::time::SystemTime;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Duration;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// When the window opens: minute, hour, day of the month, month and day of the week.
    #[schemars(length(max = 256))]
    pub cron: String,
    /// The time zone of `cron`, such as Europe/Berlin. Default: UTC.
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    /// How long it stays open, in elapsed time.
    pub window: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Opening {
    /// It is open until then, or for good.
    Open(Option<SystemTime>),
    /// It is closed until then, or for good.
    Closed(Option<SystemTime>),
}

impl Window {
    fn parse(&self) -> Result<(Cron, TimeZone), String> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let cron = parser
            .build()
            .parse(&self.cron)
            .map_err(|error| format!("cannot read the cron expression {:?}: {error}", self.cron))?;
        let name = self.time_zone.as_deref().unwrap_or("UTC");
        let zone = TimeZone::get(name)
            .map_err(|_| format!("{name:?} is no time zone; write one like Europe/Berlin"))?;
        Ok((cron, zone))
    }

    pub fn validate(&self) -> Result<(), String> {
        self.parse()?;
        super::syntax::require(!self.window.0.is_zero(), || "a window must be longer than 0s")
    }

    /// Gives its first start after a time.
    fn start_after(&self, time: SystemTime) -> Option<SystemTime> {
        let (cron, zone) = self.parse().ok()?;
        let second = Timestamp::try_from(time).ok()?.as_second();
        let from = Timestamp::from_second(second).ok()?.to_zoned_datetime(zone);
        cron.find_next_occurrence(&from, false).ok()?.timestamp().try_into().ok()
    }
}

/// The answer holds until the time that it names.
pub fn opening(schedule: &[Window], now: SystemTime) -> Opening {
    let spans = schedule.iter().filter_map(|it| {
        let start = it.start_after(now.checked_sub(it.window.0)?)?;
        Some((start, start + it.window.0))
    });
    let (open, coming): (Vec<_>, Vec<_>) = spans.partition(|(start, _)| *start <= now);
    match open.iter().map(|(_, end)| *end).max() {
        None if !schedule.is_empty() => Opening::Closed(coming.iter().map(|it| it.0).min()),
        end => Opening::Open(end),
    }
}

pub fn format_time(time: SystemTime) -> String {
    format!("{:.0}", Timestamp::try_from(time).unwrap_or(Timestamp::MAX))
}

pub fn parse_time(text: &str) -> Option<SystemTime> {
    text.parse::<Timestamp>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(cron: &str, length: &str, now: &str) -> String {
        let time_zone = Some("Europe/Berlin".to_owned());
        let window = Window { cron: cron.into(), time_zone, window: length.parse().unwrap() };
        match opening(&[window], parse_time(now).unwrap()) {
            Opening::Open(end) => format!("open until {}", format_time(end.unwrap())),
            Opening::Closed(Some(start)) => format!("closed until {}", format_time(start)),
            Opening::Closed(None) => "closed".to_owned(),
        }
    }

    #[test]
    fn a_window_follows_the_clock_of_its_zone_across_daylight_saving() {
        // Berlin's clocks go forward on 28 March 2027, and back on 31 October.
        for (cron, length, now, expected) in [
            ("0 9 * * 1-4", "7h", "2027-03-25T14:59:59.9Z", "open until 2027-03-25T15:00:00Z"),
            ("0 9 * * 1-4", "7h", "2027-03-25T15:00:00Z", "closed until 2027-03-29T07:00:00Z"),
            ("0 9 * * 1-4", "7h", "2027-03-29T07:00:00Z", "open until 2027-03-29T14:00:00Z"),
            ("0 9 * * 1-4", "7h", "2027-03-29T14:30:00Z", "closed until 2027-03-30T07:00:00Z"),
            ("0 9 * * 1-4", "7h", "2027-11-01T07:30:00Z", "closed until 2027-11-01T08:00:00Z"),
            ("30 2 * * *", "20m", "2027-03-28T00:00:00Z", "closed until 2027-03-28T01:00:00Z"),
            ("30 2 * * *", "20m", "2027-10-31T00:40:00Z", "open until 2027-10-31T00:50:00Z"),
            ("30 2 * * *", "20m", "2027-10-31T01:40:00Z", "closed until 2027-11-01T01:30:00Z"),
            ("0 0 * * 0", "4h", "2027-10-31T02:00:00Z", "closed until 2027-11-06T23:00:00Z"),
            ("0 0 30 2 *", "1h", "2027-01-01T00:00:00Z", "closed"),
        ] {
            assert_eq!(at(cron, length, now), expected, "{cron} at {now}");
        }
        assert_eq!(opening(&[], SystemTime::UNIX_EPOCH), Opening::Open(None));
    }
}
