//! The units that exports put in their headers and cells.

use tonnage_state::vertical::CPU;

/// Words that may be joined to a unit, as in `memoryUsedMiB`.
const STEMS: [&str; 19] = [
    "timestamp",
    "time",
    "epoch",
    "unix",
    "cpu",
    "memory",
    "mem",
    "ram",
    "usage",
    "used",
    "utilization",
    "utilisation",
    "util",
    "workingset",
    "rss",
    "avg",
    "max",
    "container",
    "in",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    /// So many millicores or bytes.
    Fixed(f64),
    /// Of the machine.
    Percent,
}

fn written_words(heading: &str) -> Vec<String> {
    let spaced = heading.replace('%', " % ");
    spaced.split(|c: char| !c.is_alphanumeric() && c != '%').filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// In lower case.
pub fn words(heading: &str) -> Vec<String> {
    written_words(&heading.to_lowercase())
}

/// `word` is in lower case.
pub fn of_word(resource: usize, word: &str) -> Option<Unit> {
    let singular = word.strip_suffix('s').filter(|rest| rest.len() > 2).unwrap_or(word);
    let (kilo, kibi) = (1000_f64, 1024_f64);
    Some(Unit::Fixed(match (resource == CPU, singular) {
        (_, "%" | "pct" | "percent" | "percentage" | "perc") => return Some(Unit::Percent),
        (true, "core" | "vcpu" | "vcore") => 1000.0,
        (true, "m" | "milli" | "millicore" | "millicpu" | "mcore" | "mcpu") => 1.0,
        (true, "u" | "microcore") => 1e-3,
        (true, "n" | "nano" | "nanocore") => 1e-6,
        (false, "b" | "byte") => 1.0,
        (false, "k" | "kb" | "kbyte" | "kilobyte") => kilo,
        (false, "m" | "mb" | "mbyte" | "megabyte") => kilo.powi(2),
        (false, "g" | "gb" | "gbyte" | "gigabyte") => kilo.powi(3),
        (false, "tb" | "terabyte") => kilo.powi(4),
        (false, "ki" | "kib" | "kibibyte") => kibi,
        (false, "mi" | "mib" | "mebibyte") => kibi.powi(2),
        (false, "gi" | "gib" | "gibibyte") => kibi.powi(3),
        (false, "ti" | "tib" | "tebibyte") => kibi.powi(4),
        _ => return None,
    }))
}

/// The last word that is a unit, or ends in one after known stems or at a capital letter.
fn last<T>(heading: &str, unit: impl Fn(&str) -> Option<T>) -> Option<T> {
    written_words(heading).iter().rev().find_map(|word| {
        let pairs = word.chars().zip(word.char_indices().skip(1));
        let capitals = pairs.filter(|(before, (_, letter))| !before.is_uppercase() && letter.is_uppercase());
        [0].into_iter().chain(capitals.map(|(_, (at, _))| at)).find_map(|at| {
            let end = word[at..].to_lowercase();
            std::iter::successors(Some(&*end), |rest| STEMS.iter().find_map(|stem| rest.strip_prefix(stem)))
                .find_map(&unit)
        })
    })
}

pub fn of_heading(resource: usize, heading: &str) -> Option<Unit> {
    last(heading, |word| of_word(resource, word))
}

/// Such as `container_cpu_usage_seconds_total`, unless a query or a recording rule has taken its rate.
pub fn is_counter(heading: &str) -> bool {
    let words = words(heading);
    words.windows(2).any(|pair| pair == ["seconds", "total"]) && !words.iter().any(|word| word.contains("rate"))
}

/// In seconds.
pub fn of_time_heading(heading: &str) -> Option<f64> {
    last(heading, |word| match word {
        "ns" | "nanos" | "nanoseconds" => Some(1e-9),
        "µs" | "micros" | "microseconds" => Some(1e-6),
        "ms" | "millis" | "milliseconds" => Some(1e-3),
        "min" | "minutes" => Some(60.0),
        "h" | "hours" => Some(3600.0),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use tonnage_state::vertical::MEMORY;

    use super::*;

    #[test]
    fn a_unit_is_found_however_it_is_attached() {
        for heading in [
            "memoryMiB",
            "memoryPeakMiB",
            "memoryP95Mi",
            "Memory [MiB]",
            "mem_mib",
            "Memory (MiB) avg",
            "memoryUsedInMebibytes",
            "MEM/Mi",
        ] {
            assert_eq!(of_heading(MEMORY, heading), Some(Unit::Fixed(1_048_576.0)), "{heading}");
        }
        for heading in ["cpuMillicores", "cpuPeakMilliCores", "CPU [m]", "cpu_mcores", "mCPU"] {
            assert_eq!(of_heading(CPU, heading), Some(Unit::Fixed(1.0)), "{heading}");
        }
        assert_eq!([of_heading(CPU, "CPU%"), of_heading(CPU, "cpuPercent")], [Some(Unit::Percent); 2]);
        assert_eq!([of_heading(MEMORY, "mem"), of_heading(MEMORY, "ram"), of_heading(CPU, "cpu_sum")], [None; 3]);
    }
}
