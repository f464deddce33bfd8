//! Guesses what a misspelt name was meant to be.

/// The end of a message that offers the closest of `known`, or nothing if none is close.
pub fn did_you_mean<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> String {
    closest(written, known).map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

pub fn closest<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing takes time that grows with the length.
    let written: String = written.chars().take(100).flat_map(char::to_lowercase).collect();
    let scored = known.map(|name| (strsim::normalized_damerau_levenshtein(&written, &name.to_lowercase()), name));
    let best = scored.filter(|(likeness, _)| *likeness >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, name)| name)
}

/// The chart's rule: case, `-` and `_` aside, one edit away, or two from eight letters on.
pub fn is_near_miss(written: &str, name: &str) -> bool {
    let [written, name] = [written, name].map(|word| word.to_lowercase().replace(['-', '_'], ""));
    let most = if written.len() < 8 { 1 } else { 2 };
    written.len().abs_diff(name.len()) <= most && strsim::osa_distance(&written, &name) <= most
}
