//! Turns what the detectors say now into a node's set of faults, each with its own clock.

use super::signals::{EMPTY_RESOURCE, EXPORTER, MISSING_AMD_GPUS, Reading, Sign, Signal};
use crate::api::Remedy;
use crate::model::keys::health::FAULT;
use crate::plan::Pass;
use crate::plan::node::clock;
use crate::plan::node::health::{Dismissal, Fault, Health, MISSING_GPUS, Standing};
use crate::plan::status::shorten;

/// Whether the fault may be only what another one has led to.
pub fn is_symptom(fault: &Fault) -> bool {
    [MISSING_GPUS, MISSING_AMD_GPUS, EMPTY_RESOURCE, EXPORTER].contains(&fault.detector.as_str())
}

/// Sorts the gravest last. A GPU that is withdrawn for a fault which a reset cures needs no reboot.
pub fn gravity(fault: &Fault) -> (Remedy, bool) {
    if is_symptom(fault) { (Remedy::Reset, false) } else { (fault.remedy, true) }
}

/// Only the agent tells its faults apart by their kind alone. Another detector's believed fault stays the same one as it
/// changes, unless it comes under a rule with another remedy, which has its own clock.
fn is_shown_by(fault: &Fault, sign: &Sign) -> bool {
    if fault.detector == FAULT {
        return fault.kind == sign.kind;
    }
    fault.remedy == sign.remedy && (fault.kind == sign.kind || sign.spans_kinds || fault.is_believed())
}

fn is_dismissed(dismissals: &[Dismissal], detector: &str, sign: &Sign) -> bool {
    dismissals.iter().any(|found| {
        found.detector == detector && found.kind.as_ref() == Some(&sign.kind) && found.remedy >= sign.remedy
    })
}

fn signs<'r>(readings: &'r [Reading], detector: &str) -> impl Iterator<Item = &'r Sign> {
    readings.iter().filter(move |reading| reading.detector == detector).flat_map(|reading| match &reading.signal {
        Signal::Known(signs) => &signs[..],
        _ => &[],
    })
}

/// Whether a detector shows nothing at once that has not been dismissed.
pub fn is_all_dismissed(health: &Health, readings: &[Reading], detector: &str) -> bool {
    signs(readings, detector).all(|sign| sign.seconds > 0 || is_dismissed(&health.dismissals, detector, sign))
}

/// What has to happen before it is known whether this detector finds a fault.
pub fn doubt(readings: &[Reading], detector: &str) -> Option<String> {
    readings.iter().filter(|reading| reading.detector == detector).find_map(Reading::doubt)
}

/// Whether what has been gone since `since` has stayed away for as long as its detector asks.
fn has_cleared(pass: &mut Pass, readings: &[Reading], detector: &str, since: i64) -> bool {
    let reading = readings.iter().find(|reading| reading.detector == detector);
    pass.has_come(since.saturating_add(reading.map_or(0, |reading| reading.clear_seconds)))
}

/// A dismissal ends once its fault has cleared. While the detector shows something that has yet to last, as in a plugin's
/// restart, the fault is not known to have gone.
fn keep_dismissals(pass: &mut Pass, health: &mut Health, readings: &[Reading]) {
    health.dismissals.retain_mut(|Dismissal { detector, kind, clearing, .. }| {
        *kind = kind.take().or_else(|| Some(signs(readings, detector).next()?.kind.clone()));
        let may_last = doubt(readings, detector).is_some()
            || signs(readings, detector).any(|sign| Some(&sign.kind) == kind.as_ref() || sign.seconds > 0);
        *clearing = (!may_last).then(|| clock(clearing, pass.now));
        clearing.is_none_or(|since| !has_cleared(pass, readings, detector, since))
    });
}

/// Since when a sign has lasted, and whether that is long enough.
fn weigh(pass: &mut Pass, before: Option<&Fault>, sign: &Sign) -> (i64, Standing) {
    let (since, standing) = before.map_or((pass.now, Standing::Suspected), |fault| (fault.since, fault.standing));
    // A fault that comes back before the node has returned has not been cured, so it is believed at once.
    if before.is_some_and(Fault::is_believed) {
        return (since, Standing::Believed);
    }
    if !pass.has_come(since.saturating_add(sign.seconds)) {
        return (since, standing);
    }
    // It may have cleared and come back while the operator was down. The clock starts again only once, since some
    // detectors write a new time with every heartbeat.
    let has_come_back = sign.began != before.and_then(|fault| fault.began);
    match sign.began.map(|began| began.min(pass.now)) {
        Some(began)
            if has_come_back
                && standing == Standing::Suspected
                && !pass.has_come(began.saturating_add(sign.seconds)) =>
        {
            (began, Standing::SuspectedAnew)
        }
        _ => (since, Standing::Believed),
    }
}

/// Brings the faults up to date, and gives those that have come to be believed.
pub fn update(pass: &mut Pass, health: &mut Health, readings: &[Reading]) -> Vec<Fault> {
    keep_dismissals(pass, health, readings);
    let (now, mut new) = (pass.now, Vec::new());
    health.faults.retain_mut(|fault| {
        fault.since = fault.since.min(now);
        let counts = |sign: &&Sign| !is_dismissed(&health.dismissals, &fault.detector, sign);
        if signs(readings, &fault.detector).filter(counts).any(|sign| is_shown_by(fault, sign)) {
            return true;
        }
        fault.is_unwatched = readings.iter().all(|reading| reading.detector != fault.detector);
        fault.standing = match (fault.standing, doubt(readings, &fault.detector)) {
            (Standing::Suspected | Standing::SuspectedAnew, _) => return false,
            (Standing::Cleared(time), _) => Standing::Cleared(time),
            (_, Some(_)) => Standing::Believed,
            (standing, None) => {
                let since = if let Standing::Clearing(since) = standing { since.min(now) } else { now };
                if has_cleared(pass, readings, &fault.detector, since) {
                    Standing::Cleared(now)
                } else {
                    Standing::Clearing(since)
                }
            }
        };
        true
    });
    for Reading { detector, signal, .. } in readings {
        let Signal::Known(signs) = signal else { continue };
        for sign in signs.iter().filter(|sign| !is_dismissed(&health.dismissals, detector, sign)) {
            let place = health.faults.iter().position(|fault| fault.detector == *detector && is_shown_by(fault, sign));
            let before = place.map(|place| health.faults.remove(place));
            let (since, standing) = weigh(pass, before.as_ref(), sign);
            let began = before.as_ref().map_or(sign.began, |fault| fault.began);
            let fault = Fault {
                detector: (*detector).into(),
                kind: sign.kind.clone(),
                evidence: shorten(sign.evidence.clone()),
                remedy: sign.remedy,
                since,
                began: if standing == Standing::Suspected { began } else { None },
                standing,
                is_unwatched: false,
            };
            new.extend(
                (fault.is_believed() && !before.is_some_and(|before| before.is_believed())).then(|| fault.clone()),
            );
            health.faults.insert(place.unwrap_or(health.faults.len()), fault);
        }
    }
    forget_the_superseded(&mut health.faults);
    new
}

/// Of one detector's faults that have cleared only the last is kept, and none while it has another.
fn forget_the_superseded(faults: &mut Vec<Fault>) {
    let is_superseded = |place: usize| {
        let fault = &faults[place];
        let is_successor = |(other_place, other): (usize, &Fault)| {
            other.detector == fault.detector
                && other.is_believed()
                && (other_place > place || !matches!(other.standing, Standing::Cleared(_)))
        };
        matches!(fault.standing, Standing::Cleared(_)) && faults.iter().enumerate().any(is_successor)
    };
    let mut verdicts = (0..faults.len()).map(is_superseded).collect::<Vec<_>>().into_iter();
    faults.retain(|_| verdicts.next() != Some(true));
}
