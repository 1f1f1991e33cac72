//! The table, the page and the progress line.

use crate::*;

/// The page may run no script, so one that holds it in a frame looks at it.
const PROBE: &str = r#"<iframe src="page.html" width="1200" height="800" onload="
    const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    dump('\nseen ' + JSON.stringify({
        titles: all('section:has(svg) h2').map(title => title.innerText),
        foreign: all('script, img, link, [src], [href]').length,
        width: page.documentElement.scrollWidth,
        drawn: all('.series').map(line => line.getBBox().height > 1 && getComputedStyle(line).stroke != 'none'),
    }) + '\n')"></iframe>"#;

fn example(flags: &[&str]) -> Outcome {
    let examples = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples"));
    let arguments = ["simulate", "-f", "shop.yaml", "nodepool.yaml", "--timeline", "shop-day.csv"];
    let outcome = tonnage(examples, &[&arguments, flags].concat());
    assert_eq!((outcome.status, &*outcome.stderr), (0, ""), "{}", outcome.stdout);
    outcome
}

#[test]
fn the_table_shows_each_figure_over_time() {
    let shown = simulate(&[], &[pool("p"), deployment("web", 1, "cpu: 4")], "1200,web,replicas,2; 7200,,end,").stdout;
    let rows: Vec<String> = shown.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        rows[..2],
        ["FROM PRICE/H FLOOR/H PODS PENDING NODES LAUNCHED EVICTIONS", "00:00:00 $0.0000 $0.0000 0 0.0 0.0 0 0"]
    );
    assert_eq!(rows[12], "01:50:00 $0.4000 $0.4000 2 0.0 2.0 0 0");
    assert!(
        rows.contains(&"Nodes launched 2".into()) && rows.contains(&"No safety rule was broken.".into()),
        "{shown}"
    );
}

#[test]
fn the_page_of_the_example_draws_each_figure_in_firefox() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("page.html"), example(&["-o", "html"]).stdout).unwrap();
    std::fs::write(folder.path().join("probe.html"), PROBE).unwrap();
    let output = tonnage_testbed::output_of_page(&folder.path().join("probe.html")).unwrap();
    let seen: Value =
        output.lines().find_map(|line| line.strip_prefix("seen ")?.parse().ok()).unwrap_or_else(|| panic!("{output}"));
    assert_eq!(
        seen["titles"],
        json!(["Price against floor, for an hour", "Pods", "Nodes", "Evictions in each 00:06:00"])
    );
    assert_eq!((&seen["foreign"], &seen["drawn"]), (&json!(0), &json!(vec![true; 7])));
    assert!(seen["width"].as_u64() <= Some(1200), "{seen}");
}

#[test]
fn a_terminal_sees_progress() {
    let folder = folder(&[deployment("web", 1, "cpu: 1")], with_header("86400,,end,").as_bytes());
    let (mut terminal, line) = pty_process::blocking::open().unwrap();
    terminal.resize(pty_process::Size::new(24, 120)).unwrap();
    let command = pty_process::blocking::Command::new(env!("CARGO_BIN_EXE_tonnage")).env_clear().env("TERM", "xterm");
    let mut child = command.current_dir(&folder).args(ARGUMENTS).spawn(line).unwrap();
    let mut shown = Vec::new();
    // Linux ends the output with an error once the program has closed its side.
    let _ = std::io::Read::read_to_end(&mut terminal, &mut shown);
    assert!(child.wait().unwrap().success());
    let shown = String::from_utf8(shown).unwrap();
    assert!(shown.contains("Simulating 00:") && shown.contains("of 1d 00:00:00"), "{shown:?}");
}
