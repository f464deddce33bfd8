//! The times at which planned work may start.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::api::Window;
use crate::operands::{Invalid, or};
use crate::plan::jobs::seconds;

const MOST_WINDOWS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    Open,
    /// In Unix seconds.
    At(i64),
}

fn time_zone(window: &Window, field: &str) -> Result<TimeZone, Invalid> {
    let zone = TimeZoneDatabase::bundled().get(or(&window.time_zone, "UTC"));
    let problem = || format!("{:?} is no time zone; give a name such as Europe/Berlin", window.time_zone);
    zone.ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| Invalid::new(format!("{field}.timeZone"), problem()))
}

/// A window's length is elapsed time, so it ends an hour off by the clock when daylight saving changes within it.
fn opening(window: &Window, field: &str, now: i64) -> Result<Opening, Invalid> {
    let bad_schedule = |why: String| {
        let fix = "give minute, hour, day, month and weekday, such as \"0 22 * * 1-5\"";
        Invalid::new(format!("{field}.schedule"), format!("{:?} {why}; {fix}", window.schedule))
    };
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    let cron: Cron =
        parser.parse(&window.schedule).map_err(|error| bad_schedule(format!("cannot be read ({error})")))?;
    let duration = format!("{field}.duration");
    let length = seconds(&window.duration, &duration)?;
    if length < 60 {
        return Err(Invalid::new(duration, "a window must stay open for a minute or more, such as \"6h\""));
    }
    // The first opening that has not ended.
    let earliest =
        Timestamp::from_second(now - length).unwrap_or_default().to_zoned_datetime(time_zone(window, field)?);
    let opens = cron.find_next_occurrence(&earliest, false).map_err(|_| bad_schedule("never comes".into()))?;
    let opens = opens.timestamp().as_second();
    Ok(if opens <= now { Opening::Open } else { Opening::At(opens) })
}

/// Each window's next opening.
pub fn openings(windows: &[Window], now: i64) -> Vec<Result<Opening, Invalid>> {
    const FIELD: &str = "spec.disruption.windows";
    if windows.len() > MOST_WINDOWS {
        return vec![Err(Invalid::new(FIELD, format!("there may be {MOST_WINDOWS} at most; join some schedules")))];
    }
    windows.iter().enumerate().map(|(index, window)| opening(window, &format!("{FIELD}[{index}]"), now)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(schedule: &str, duration: &str, zone: &str, now: &str) -> String {
        let window = Window { schedule: schedule.into(), duration: duration.into(), time_zone: zone.into() };
        match openings(&[window], now.parse::<Timestamp>().unwrap().as_second()).remove(0) {
            Ok(Opening::Open) => "open".into(),
            Ok(Opening::At(time)) => Timestamp::from_second(time).unwrap().to_string(),
            Err(invalid) => invalid.field,
        }
    }

    #[test]
    fn a_window_is_open_from_its_first_second_to_its_last_and_over_midnight() {
        let weeknights = |now| at("0 22 * * 1-5", "6h", "Europe/Berlin", now);
        assert_eq!(weeknights("2026-01-09T20:59:59Z"), "2026-01-09T21:00:00Z");
        assert_eq!(["2026-01-09T21:00:00Z", "2026-01-10T02:59:59Z"].map(weeknights), ["open", "open"]);
        assert_eq!(weeknights("2026-01-10T03:00:00Z"), "2026-01-12T21:00:00Z");
        assert_eq!(weeknights("2026-07-06T12:00:00Z"), "2026-07-06T20:00:00Z");
    }

    #[test]
    fn an_hour_that_is_skipped_or_repeated_opens_its_window_once() {
        let nightly = |now| at("30 2 * * *", "20m", "Europe/Berlin", now);
        assert_eq!(nightly("2026-03-29T00:00:00Z"), "2026-03-29T01:00:00Z");
        assert_eq!(["2026-03-29T01:00:00Z", "2026-03-29T01:19:59Z"].map(nightly), ["open", "open"]);
        assert_eq!(nightly("2026-03-29T01:20:00Z"), "2026-03-30T00:30:00Z");
        assert_eq!(nightly("2026-10-25T00:35:00Z"), "open");
        for now in ["2026-10-25T00:55:00Z", "2026-10-25T01:25:00Z", "2026-10-25T01:35:00Z"] {
            assert_eq!(nightly(now), "2026-10-26T01:30:00Z", "{now}");
        }
    }

    #[test]
    fn what_cannot_open_is_refused_with_its_field() {
        for (schedule, duration, zone, field) in [
            ("", "1h", "", "schedule"),
            ("0 25 * * *", "1h", "", "schedule"),
            ("0 0 22 * * *", "1h", "", "schedule"),
            ("0 0 31 2 *", "1h", "", "schedule"),
            ("@daily", "", "", "duration"),
            ("@daily", "1d", "", "duration"),
            ("@daily", "-1h", "", "duration"),
            ("@daily", "1h", "Berlin", "timeZone"),
        ] {
            let found = at(schedule, duration, zone, "2026-01-01T00:00:00Z");
            assert_eq!(found, format!("spec.disruption.windows[0].{field}"), "{schedule} {duration} {zone}");
        }
    }
}
