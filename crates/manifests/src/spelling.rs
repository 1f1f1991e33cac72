//! Tells a misspelt name from a different one.

/// No name that is checked is this long, and the distance is quadratic in it.
const LONGEST: usize = 100;

fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The known name that `written` most likely stands for. Case and punctuation count for nothing.
pub fn meant<'k>(written: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let written = Some(letters(written)).filter(|letters| letters.len() <= LONGEST)?;
    let near = known.into_iter().filter_map(|name| {
        let known_letters = letters(name);
        let most_edits = match known_letters.len() {
            0..=2 => 0,
            // Short words are close by chance, as gpu is to cpu.
            3..=4 => usize::from(known_letters.chars().next() == written.chars().next()),
            5..=7 => 1,
            _ => 2,
        };
        let edits = (known_letters.len().abs_diff(written.len()) <= most_edits)
            .then(|| strsim::osa_distance(&known_letters, &written))?;
        (edits <= most_edits).then_some((edits, name))
    });
    near.min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_matched_and_another_word_is_not() {
        let known = ["replicas", "nodeSelector", "cpu", "limits", "minReplicas", "maxReplicas"];
        for (written, expected) in [
            ("replica", Some("replicas")),
            ("repilcas", Some("replicas")),
            ("node_selector", Some("nodeSelector")),
            ("CPU", Some("cpu")),
            ("cpus", Some("cpu")),
            ("maxReplica", Some("maxReplicas")),
            ("gpu", None),
            ("ruleSelector", None),
            ("", None),
        ] {
            assert_eq!(meant(written, known), expected, "{written}");
        }
    }
}
