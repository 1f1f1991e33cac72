//! The heap that a container's command, arguments or environment declare.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonnage_api::objects::{Container, EnvVar};

/// No size is written with more, even through a variable.
const MOST_CHARACTERS: usize = 80;

#[derive(Clone, Copy)]
enum Notation {
    /// With a binary suffix such as `m`, `G` or `GiB`. A bare number is in this unit.
    Suffixed(f64),
    Hexadecimal,
}

const BYTES: Notation = Notation::Suffixed(1.0);
const MEBIBYTES: Notation = Notation::Suffixed((1 << 20) as f64);

/// What stands before a size. A variable counts in `env`, and where a shell command sets it.
const MARKERS: [(&str, Notation); 21] = [
    ("-Xmx", BYTES),
    ("-Xms", BYTES),
    ("-XX:MaxHeapSize=", BYTES),
    ("-XX:InitialHeapSize=", BYTES),
    ("-XX:MinHeapSize=", BYTES),
    ("--max-old-space-size", MEBIBYTES),
    ("--max_old_space_size", MEBIBYTES),
    ("--max-heap-size", MEBIBYTES),
    ("--max_heap_size", MEBIBYTES),
    ("GOMEMLIMIT=", BYTES),
    ("_GCHeapHardLimit=", Notation::Hexadecimal),
    // Start scripts turn these into `-Xmx`.
    ("HEAP_SIZE=", MEBIBYTES),
    ("HEAPSIZE=", MEBIBYTES),
    ("HEAPSIZE_MAX=", MEBIBYTES),
    ("SOLR_HEAP=", BYTES),
    ("ZK_SERVER_HEAP=", MEBIBYTES),
    ("SPARK_DAEMON_MEMORY=", BYTES),
    ("SPARK_DRIVER_MEMORY=", BYTES),
    ("SPARK_EXECUTOR_MEMORY=", BYTES),
    ("_memory_heap_max__size=", BYTES),
    ("JVM_MAXIMUM_MEMORY=", BYTES),
];

/// These make the heap a share of the limit that the container has when it starts.
const SHARES: [&str; 5] =
    ["RAMPercentage=", "RAMFraction=", "-size-percentage", "_GCHeapHardLimitPercent=", "AUTOMEMLIMIT="];
/// How the names of variables end that hold a runtime's flags.
const FLAG_VARIABLES: [&str; 6] =
    ["JAVA_OPTS", "JAVA_OPTIONS", "JAVA_TOOL_OPTIONS", "JVM_OPTS", "HEAP_OPTS", "NODE_OPTIONS"];
/// Stand for the value of a variable that comes from a ConfigMap or a Secret, and from the container's resources.
const HIDDEN: &str = "\0hidden";
const OWN_RESOURCES: &str = "\0resources";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Heap {
    /// Zero if no size is stated. Of several it is the largest, since the image decides which one counts.
    pub bytes: i64,
    /// A size may be stated where it cannot be read.
    pub is_hidden: bool,
    /// It is worked out from the limit at the start, and stays so if the limit is lowered later.
    pub follows_limit: bool,
}

/// A larger bare number of mebibytes is a number of bytes, as some scripts take it.
const MOST_MEBIBYTES: f64 = (1 << 20) as f64;

/// Replaces a leading `$(NAME)`, `${NAME}`, `${NAME:-default}` or `$NAME`.
/// `unset` is the value of a variable that is not listed.
fn expand(text: &str, variables: &FxHashMap<&str, &str>, unset: Option<&str>) -> Option<String> {
    let reference = text.strip_prefix('$')?;
    let (inner, rest) = match reference.strip_prefix(['(', '{']) {
        Some(opened) => opened.split_once([')', '}'])?,
        None => reference
            .split_at(reference.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(reference.len())),
    };
    let (name, default) = inner.split_once(":-").or(inner.split_once(":=")).unwrap_or((inner, ""));
    let value = variables.get(name).copied().or(unset).filter(|value| !value.is_empty()).unwrap_or(default);
    Some(value.chars().take(MOST_CHARACTERS).chain(rest.chars()).collect())
}

/// The size that the text starts with.
fn size(text: &str, notation: Notation) -> Option<i64> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '.').unwrap_or(text.len());
    let word = text[..end].to_ascii_lowercase();
    let Notation::Suffixed(bare) = notation else { return i64::from_str_radix(word.trim_start_matches("0x"), 16).ok() };
    let (number, suffix) = word.split_at(word.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(word.len()));
    let number: f64 = number.parse().ok()?;
    let unit = match suffix.trim_end_matches('b').trim_end_matches('i') {
        "" if suffix.is_empty() && number <= MOST_MEBIBYTES => bare,
        "" => 1.0,
        prefix => 1024_f64.powi(["k", "m", "g", "t"].iter().position(|letter| *letter == prefix)? as i32 + 1),
    };
    Some((number * unit) as i64)
}

fn value_of(variable: &EnvVar) -> &str {
    match &variable.value_from {
        Some(source) if source.resource_field_ref.is_some() => OWN_RESOURCES,
        Some(_) => HIDDEN,
        None => &variable.value,
    }
}

pub fn declared_heap(container: &Container) -> Heap {
    let mut text = container.command.iter().chain(&container.args).join(" ");
    for variable in &container.env {
        text.extend(["\n", &variable.name, "=", value_of(variable)]);
    }
    let holds_flags = |variable: &&EnvVar| FLAG_VARIABLES.iter().any(|end| variable.name.ends_with(end));
    let mut heap = Heap {
        bytes: 0,
        is_hidden: container.env.iter().filter(holds_flags).any(|variable| value_of(variable) == HIDDEN),
        follows_limit: SHARES.iter().any(|marker| text.contains(marker)),
    };
    let unset = (!container.env_from.is_empty()).then_some(HIDDEN);
    for (marker, notation) in MARKERS.iter().filter(|(marker, _)| text.contains(marker)) {
        let variables: FxHashMap<_, _> =
            container.env.iter().map(|variable| (&*variable.name, value_of(variable))).collect();
        for after in text.split(marker).skip(1) {
            let after = after.trim_start_matches(['=', ' ', '"', '\'', '\\']).chars().take(MOST_CHARACTERS);
            let written: String = after.collect();
            // A shell may work the size out, in ways that cannot all be followed.
            let is_computed = written.starts_with(['$', '`']);
            let written = expand(&written, &variables, unset).unwrap_or(written).replace('"', "");
            let is_unread = is_computed && size(&written, *notation).is_none() && !written.starts_with(OWN_RESOURCES);
            heap.is_hidden |= is_unread || written.starts_with(HIDDEN);
            heap.follows_limit |= written.starts_with(OWN_RESOURCES);
            // Go takes the largest number for no limit at all.
            heap.bytes = heap.bytes.max(size(&written, *notation).filter(|bytes| *bytes < 1 << 50).unwrap_or(0));
        }
    }
    heap
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heap(container: &str) -> Heap {
        declared_heap(&serde_saphyr::from_str(&format!("{{{container}}}")).unwrap())
    }

    fn mebibytes(container: &str) -> i64 {
        heap(container).bytes >> 20
    }

    #[test]
    fn a_size_may_be_out_of_sight_or_follow_the_limit() {
        let (secret, limit) = ("valueFrom: {secretKeyRef: {}}", "valueFrom: {resourceFieldRef: {}}");
        for (container, expected) in [
            (format!("env: [{{name: ES_JAVA_OPTS, {secret}}}]"), [true, false]),
            (format!("env: [{{name: GOMEMLIMIT, {secret}}}]"), [true, false]),
            (format!("args: ['-Xmx$(HEAP)'], env: [{{name: HEAP, {secret}}}]"), [true, false]),
            ("args: ['-Xmx$(HEAP)'], envFrom: [{}]".into(), [true, false]),
            (format!("env: [{{name: GOMEMLIMIT, {limit}}}]"), [false, true]),
            ("args: ['java -Xmx$((MB * 3 / 4))m']".into(), [true, false]),
            ("args: ['java -Xmx`cat /heap`']".into(), [true, false]),
            ("args: ['-XX:MaxRAMPercentage=75']".into(), [false, true]),
            (format!("args: [-Xmx1g], envFrom: [{{}}], env: [{{name: PASSWORD, {secret}}}]"), [false, false]),
        ] {
            assert_eq!([heap(&container).is_hidden, heap(&container).follows_limit], expected, "{container}");
        }
    }

    #[test]
    fn a_heap_is_found_wherever_and_however_it_is_written() {
        for container in [
            "command: [java, -Xmx3g, -jar, a.jar]",
            "args: ['-XX:MaxHeapSize=3221225472']",
            "args: [-J-Xmx3072M, -Xms1g]",
            r#"command: [sh, -c, 'exec java "-Xmx3145728k"; true']"#,
            "env: [{name: JAVA_TOOL_OPTIONS, value: '-Xss1m -Xmx3G'}, {name: JAVA_OPTS, value: -Xmx1g}]",
            "args: ['-Xmx$(HEAP)'], env: [{name: HEAP, value: 3g}]",
            "args: ['java -Xmx${HEAP}m'], env: [{name: HEAP, value: '3072'}]",
            r#"args: ['java -Xmx"$MB"m'], env: [{name: MB, value: '3072'}]"#,
            "args: ['java -Xmx$HEAP -jar a'], env: [{name: HEAP, value: 3g}]",
            "args: ['java -Xmx${HEAP:-3g}']",
            "args: [node, --max-old-space-size, '3072']",
            "env: [{name: NODE_OPTIONS, value: --max_old_space_size=3072}]",
            "env: [{name: GOMEMLIMIT, value: 3GiB}]",
            "args: ['GOMEMLIMIT=3221225472B ./server']",
            "env: [{name: DOTNET_GCHeapHardLimit, value: '0xC0000000'}]",
            "env: [{name: COMPlus_GCHeapHardLimit, value: C0000000}]",
            "env: [{name: MAX_HEAP_SIZE, value: 3G}]",
        ] {
            assert_eq!(mebibytes(container), 3072, "{container}");
        }
    }

    #[test]
    fn what_follows_the_limit_or_is_no_size_declares_none() {
        for container in [
            "args: ['-XX:MaxRAMPercentage=75', --max-old-space-size-percentage=50, -Xmx, '-Xmx$(UNSET)', -Xmx3x, -Xmxé]",
            "env: [{name: GOMEMLIMIT}, {name: PORT, value: '80000000'}]",
            "env: [{name: GOMEMLIMIT, value: 'off'}, {name: DOTNET_GCHeapHardLimitPercent, value: 4B}]",
            "env: [{name: GOMEMLIMIT, value: '9223372036854775807'}]",
        ] {
            assert_eq!(mebibytes(container), 0, "{container}");
        }
    }
}
