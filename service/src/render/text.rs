//! For a terminal. The colours are stripped on the way out where they are not wanted.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use unstall_analysis::Prediction;
use unstall_analysis::job::Job;
use unstall_analysis::report::{Finding, Replay, Severity, Status};
use unstall_analysis::units::{percent, share, time};
use unstall_analysis::views::diff::Diff;
use unstall_analysis::{Report, Rule};

use super::{account_words, diff_words, job_words, thread_words, words};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GAIN: Style = AnsiColor::Green.on_default().bold();
const INDENT: &str = "           ";

fn colour(severity: Severity) -> Style {
    match severity {
        Severity::Error => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        _ => AnsiColor::Cyan,
    }
    .on_default()
    .bold()
}

/// Text that is wrapped only if there is a width to wrap to: `COLUMNS`, or the terminal's.
struct Page {
    text: String,
    width: Option<usize>,
}

impl Page {
    fn new() -> Self {
        let terminal = || console::Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
        let width = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).or_else(terminal);
        Self { text: String::new(), width: width.map(|width| width.clamp(50, 120)) }
    }

    fn wrapped(&mut self, first: &str, rest: &str, text: &str) {
        let options =
            textwrap::Options::new(self.width.unwrap_or(usize::MAX)).initial_indent(first).subsequent_indent(rest);
        _ = writeln!(
            self.text,
            "{}",
            textwrap::fill(text, options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation))
        );
    }

    fn line(&mut self, text: &str) {
        self.wrapped("", "", text);
    }

    fn labelled(&mut self, label: &str, text: &str) {
        self.wrapped(&format!("  {DIM}{label:9}{DIM:#}"), INDENT, text);
    }

    fn finding(&mut self, finding: &Finding, report: &Report) {
        let style = colour(finding.severity);
        let gain = if finding.saving_ns.is_some() { GAIN } else { style };
        let title = format!("{style}{}{style:#}: {BOLD}{}{BOLD:#}", words::tag(finding), finding.title);
        let worth = words::worth(finding, report).unwrap_or_default();
        let used = textwrap::core::display_width(&title) + worth.chars().count();
        match self.width.unwrap_or(100.max(used + 3)).checked_sub(used).filter(|&room| room >= 3) {
            _ if worth.is_empty() => self.wrapped("", INDENT, &title),
            Some(room) => _ = writeln!(self.text, "{title}{:room$}{gain}{worth}{gain:#}", ""),
            None => {
                self.wrapped("", INDENT, &title);
                self.labelled("worth", &format!("{gain}{worth}{gain:#}"));
            }
        }
        for (label, lines) in words::paragraphs(finding, report) {
            lines.iter().enumerate().for_each(|(at, line)| self.labelled(if at == 0 { label } else { "" }, line));
        }
    }
}

pub fn report(report: &Report) -> String {
    let mut page = Page::new();
    page.line(&format!("{BOLD}{}{BOLD:#} · {}", report.trace.name, words::headline(report).join(" · ")));
    let hides_any = !report.ignored.is_empty() || report.findings.iter().any(|finding| finding.accepted.is_some());
    if report.alarms().next().is_none() || hides_any || report.cold_start_ns().is_some() {
        page.line(&report.verdict.text);
    }
    words::left_out(report).iter().for_each(|line| page.line(line));
    let account = account_words::lines(report);
    if !account.is_empty() {
        page.line(&format!("\n{BOLD}{}{BOLD:#}", account_words::heading(report)));
    }
    for line in account {
        let rule = line.rule.map_or(String::new(), |rule| format!("  → {rule}"));
        let text = format!("{:12} {}{rule}", line.what, line.detail);
        page.wrapped(
            &format!("  {:>7}  ", account_words::each(report, line.time_ns)),
            &" ".repeat(24),
            text.trim_end(),
        );
    }
    let (detailed, brief): (Vec<&Finding>, Vec<&Finding>) =
        report.findings.iter().partition(|finding| words::is_detailed(finding, report));
    for finding in &detailed {
        page.line("");
        page.finding(finding, report);
    }
    let is_hung = report.verdict.status == Status::Hung;
    if !brief.is_empty() && !is_hung {
        page.line("\nNotes:");
        for note in brief {
            let style = colour(note.severity);
            page.wrapped(
                "  ",
                "    ",
                &format!("{style}{}{style:#}: {}", words::tag(note), words::brief_note(note, report)),
            );
        }
    }
    if !report.threads.is_empty() {
        page.line(&format!("\n{BOLD}{}{BOLD:#}", thread_words::HEADING));
        thread_words::lines(report).iter().for_each(|line| page.wrapped("  ", "    ", line));
    }
    if let Some((heading, slowest)) = words::slow_steps(report) {
        page.line(&format!("\n{heading}"));
        slowest.iter().for_each(|line| page.wrapped("  ", "    ", line));
    }
    let unchecked = report.trace.unchecked.as_ref().map(|what| format!("Not in this kind of trace: {what}."));
    let hint = report.alarms().find_map(|finding| finding.site.hint.as_ref()).map(|hint| format!("Hint: {hint}."));
    let footer: Vec<String> = report
        .replay
        .filter(|_| !is_hung)
        .map(words::fidelity)
        .into_iter()
        .chain(unchecked)
        .chain(hint.filter(|_| !is_hung))
        .collect();
    if !footer.is_empty() {
        page.line("");
        footer.iter().for_each(|line| page.line(&format!("{DIM}{line}{DIM:#}")));
    }
    page.text
}

pub fn prediction(prediction: &Prediction) -> String {
    let mut page = Page::new();
    let replay: Replay = prediction.replay;
    let changes = &prediction.changes;
    let fixes = changes.fixes.iter().map(|rule| format!("{rule} fixed"));
    let changes: Vec<String> = fixes
        .chain(changes.speedups.iter().map(|speedup| format!("{} at {}× its speed", speedup.kernel, speedup.factor)))
        .collect();
    let with =
        if changes.is_empty() { "with nothing changed".to_owned() } else { format!("with {}", changes.join(", ")) };
    let (verb, saving) = (if prediction.saving_ns < 0 { "costs" } else { "saves" }, prediction.saving_ns.abs());
    page.line(&format!("recorded   {}", time(replay.recorded_ns)));
    page.line(&format!("replayed   {}", time(replay.replayed_ns)));
    replay.unprofiled_ns.into_iter().for_each(|own| page.line(&format!("unprofiled {}", time(own))));
    page.wrapped(
        "predicted  ",
        INDENT,
        &format!(
            "{BOLD}{}{BOLD:#} {with}: {verb} {} ({})",
            time(prediction.predicted_ns),
            time(saving),
            percent(share(saving, prediction.predicted_ns + prediction.saving_ns))
        ),
    );
    page.line(&format!("{DIM}{}{DIM:#}", words::fidelity(replay)));
    page.text
}

pub fn diff(diff: &Diff) -> String {
    let mut page = Page::new();
    page.line(&format!("{BOLD}{}{BOLD:#} → {BOLD}{}{BOLD:#}", diff.before.name, diff.after.name));
    diff.caveats
        .iter()
        .cloned()
        .chain([diff_words::gain(diff)])
        .chain(diff_words::spread(diff))
        .for_each(|line| page.line(&line));
    changes(&mut page, diff);
    page.text
}

/// A run, after its comparison with an earlier one.
pub fn against(diff: &Diff, run: &Report) -> String {
    let mut page = Page::new();
    diff_words::answer(diff)
        .into_iter()
        .chain([diff_words::next(run)])
        .for_each(|line| page.line(&format!("{BOLD}{line}{BOLD:#}")));
    changes(&mut page, diff);
    format!("{}\n{}", page.text, report(run))
}

fn changes(page: &mut Page, diff: &Diff) {
    let parts = diff_words::parts(diff);
    if !parts.is_empty() {
        page.line(&format!("\n{}:", diff_words::parts_heading(diff)));
    }
    for [change, what, before, after] in parts {
        let times = if before.is_empty() { String::new() } else { format!(": {before} → {after}") };
        page.wrapped(&format!("  {change:>9}  "), &" ".repeat(13), &format!("{what}{times}"));
    }
    let changes = diff_words::finding_changes(diff);
    page.line(if changes.is_empty() { "\nNeither has a warning." } else { "\nFindings:" });
    changes.iter().for_each(|(what, tag, rest)| page.labelled(what, &format!("{BOLD}{tag}{BOLD:#}: {rest}")));
    diff_words::gate(diff).iter().for_each(|line| page.line(&format!("\n{BOLD}{line}{BOLD:#}")));
}

pub fn job(job: &Job) -> String {
    let mut page = Page::new();
    if !job.is_ranked && job.ranks.is_none() {
        for member in job.worst_first().into_iter().map(|place| &job.members[place]) {
            page.wrapped("", "    ", &format!("{BOLD}{}{BOLD:#}: {}", member.name, member.verdict));
        }
        page.line("");
    }
    job_words::highlights(job).iter().for_each(|line| page.line(line));
    for shared in job.findings.iter().filter(|_| job.is_ranked || job.ranks.is_some()) {
        let style = colour(shared.severity);
        page.line(&format!(
            "\n{style}{}[{}]{style:#}: {BOLD}{}{BOLD:#}",
            shared.severity.name(),
            shared.rule,
            shared.title
        ));
        let saving = job_words::worth(job, shared).map_or(String::new(), |worth| format!(" · {worth}"));
        page.labelled("on", &format!("{}{saving}", job_words::members(job, &shared.members)));
        if !shared.site.is_empty() {
            page.labelled("where", &shared.site);
        }
        page.labelled("fix", &shared.fix);
    }
    page.text
}

pub fn rule(rule: &Rule) -> String {
    let mut page = Page::new();
    page.line(&format!("{BOLD}{}{BOLD:#} ({}): {}", rule.id, rule.family.to_lowercase(), rule.summary));
    for (heading, text) in [("What happens", rule.explanation), ("Fix", rule.fix), ("Ignore it when", rule.ignore_when)]
    {
        page.line(&format!("\n{BOLD}{heading}{BOLD:#}"));
        page.wrapped("  ", "  ", text);
    }
    page.text
}

pub fn rule_list(rules: &[&Rule]) -> String {
    let mut page = Page::new();
    rules.iter().for_each(|rule| page.wrapped(&format!("{BOLD}{:25}{BOLD:#}", rule.id), &" ".repeat(25), rule.summary));
    page.text
}
