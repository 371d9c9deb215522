//! One sheet to paste into a chat: the verdict, the top findings, and the recorded against the predicted timeline.

use anyhow::Result;
use plotters::prelude::BitMapBackend;
use plotters::style::text_anchor::HPos;
use rayon::prelude::*;
use unstall_analysis::Report;
use unstall_analysis::report::{Finding, Severity, Status};

use super::canvas::{ALARM, Blank, Canvas, FAINT, Font, Frame, GAIN, INK, Plotter, RULE, WAIT, WIDE};
use super::charts::{account, excerpt, overview};
use super::{account_words, thread_words, words};

const WIDTH: f64 = WIDE.width;
const SCALE: f64 = 1.5;
const MARGIN: f64 = 28.0;
const FULL: (f64, f64) = (MARGIN, WIDTH - MARGIN);
const FINDINGS: usize = 3;
const BODY: Font = Font::new(16.0, INK);

/// The sheet's bands, from the top. Each is drawn by itself, so that several cores can share them.
const BANDS: [fn(&mut Band, &Report); 5] = [
    |band, report| band.verdict(report),
    |band, report| band.findings(report),
    |band, report| band.excerpt(report),
    |band, report| band.overview(report),
    |band, report| band.footer(report),
];

/// Lays a band out from its top. Without a canvas it only measures.
struct Band<'a> {
    canvas: Option<&'a mut dyn Canvas>,
    y: f64,
}

impl Band<'_> {
    fn draw(&mut self, draw: impl FnOnce(&mut dyn Canvas, f64)) {
        if let Some(canvas) = self.canvas.as_deref_mut() {
            draw(canvas, self.y);
        }
    }

    /// Wraps a text between two x coordinates, to at most `limit` lines.
    fn paragraph(&mut self, (left, right): (f64, f64), text: &str, font: Font, limit: usize) {
        let (mut lines, mut used): (Vec<String>, f64) = (Vec::new(), 0.0);
        for word in text.split_inclusive(' ') {
            used += font.width(word);
            let is_last = lines.len() == limit;
            match lines.last_mut() {
                Some(line) if used <= right - left - 6.0 || is_last => *line += word,
                _ => {
                    used = font.width(word);
                    lines.push(word.to_owned());
                }
            }
        }
        for line in lines {
            self.draw(|canvas, y| {
                canvas.text((left, y + font.size * 0.65), &font.fit(line.trim_end(), right - left), font)
            });
            self.y += font.size * 1.3;
        }
    }

    fn rule(&mut self) {
        self.draw(|canvas, y| canvas.line(&[(MARGIN, y + 10.0), (WIDTH - 14.0, y + 10.0)], RULE, 1.0));
        self.y += 20.0;
    }

    fn chart(&mut self, draw: impl FnOnce(&mut dyn Canvas, f64) -> f64) {
        self.rule();
        self.y = draw(self.canvas.as_deref_mut().unwrap_or(&mut Blank), self.y);
    }

    fn verdict(&mut self, report: &Report) {
        self.y += 20.0;
        self.paragraph(
            FULL,
            &format!("{} · {}", report.trace.name, words::headline(report).join(" · ")),
            Font::new(16.0, FAINT),
            2,
        );
        self.y += 4.0;
        self.paragraph(FULL, &report.verdict.text, Font::new(23.0, INK).bold(), 3);
        if !account_words::lines(report).is_empty() {
            self.chart(|canvas, y| account::draw(canvas, Frame { left: MARGIN, ..WIDE }, y, report));
        }
    }

    fn findings(&mut self, report: &Report) {
        for (number, finding) in (1..).zip(shown(report).take(FINDINGS)) {
            self.rule();
            let (top, worth, worth_font) = (
                self.y,
                words::worth(finding, report).unwrap_or_default(),
                Font::new(17.0, if finding.saving_ns.is_some() { GAIN } else { ALARM }).bold(),
            );
            self.draw(|canvas, y| canvas.text((FULL.1, y + 11.0), &worth, worth_font.aligned(HPos::Right)));
            let title = format!("{number}. {}: {}", words::tag(finding), finding.title);
            self.paragraph(
                (MARGIN + 14.0, FULL.1 - worth_font.width(&worth) - 20.0),
                &title,
                Font::new(17.0, INK).bold(),
                2,
            );
            let short = words::hang_lines(finding).map(|lines| lines.map(|(label, line)| (label, vec![line])).to_vec());
            for (label, lines) in short.unwrap_or_else(|| words::paragraphs(finding, report)) {
                self.y += 2.0;
                self.draw(|canvas, y| canvas.text((MARGIN + 14.0, y + 10.5), label, Font::new(16.0, FAINT)));
                self.paragraph((MARGIN + 90.0, FULL.1), &lines.join("; "), BODY, if number == 1 { 8 } else { 3 });
            }
            let colour = if finding.severity == Severity::Error { ALARM } else { WAIT };
            self.draw(|canvas, y| canvas.rectangle((MARGIN, top), (MARGIN + 4.0, y), colour));
        }
    }

    fn excerpt(&mut self, report: &Report) {
        if let Some(finding) = shown(report).next().filter(|finding| finding.excerpt.is_some()) {
            self.chart(|canvas, y| excerpt::draw(canvas, WIDE, y, finding, !is_hung(report)));
        }
    }

    fn overview(&mut self, report: &Report) {
        if !report.threads.is_empty() {
            self.rule();
            self.paragraph(FULL, thread_words::HEADING, BODY.bold(), 1);
            thread_words::lines(report).iter().for_each(|line| self.paragraph(FULL, line, BODY, 2));
        }
        if report.replay.is_some() && !is_hung(report) {
            self.chart(|canvas, y| overview::draw(canvas, WIDE, y, report));
        }
    }

    fn footer(&mut self, report: &Report) {
        self.rule();
        let unshown = shown(report).skip(FINDINGS).count();
        let more = (unshown > 0).then(|| format!("{unshown} more in report.html."));
        let footer: Vec<String> = more
            .into_iter()
            .chain(words::left_out(report))
            .chain(report.replay.filter(|_| !is_hung(report)).map(words::fidelity))
            .collect();
        self.paragraph(
            FULL,
            format!("{} Made by unstall {}.", footer.join(" "), report.unstall_version).trim_start(),
            Font::new(14.0, FAINT),
            1,
        );
        self.y += 14.0;
    }
}

fn shown(report: &Report) -> impl Iterator<Item = &Finding> {
    report.findings.iter().filter(|finding| words::is_detailed(finding, report))
}

fn is_hung(report: &Report) -> bool {
    report.verdict.status == Status::Hung
}

pub fn sheet(report: &Report) -> Result<Vec<u8>> {
    let heights = BANDS.map(|lay_out| {
        let mut band = Band { canvas: None, y: 0.0 };
        lay_out(&mut band, report);
        (band.y * SCALE).ceil() as u32
    });
    let (width, height) = ((WIDTH * SCALE) as u32, heights.iter().sum());
    let bytes = |rows: u32| 3 * width as usize * rows as usize;
    let mut pixels = vec![0; bytes(height)];
    let mut rest = pixels.as_mut_slice();
    let parts = heights.map(|rows| rest.split_off_mut(..bytes(rows)).unwrap_or_default());
    (BANDS, heights, parts).into_par_iter().try_for_each(|(lay_out, rows, pixels)| {
        pixels.fill(0xff);
        let mut plotter = Plotter::new(BitMapBackend::with_buffer(pixels, (width, rows)), SCALE);
        lay_out(&mut Band { canvas: Some(&mut plotter), y: 0.0 }, report);
        plotter.finish().map(drop)
    })?;

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder.set_filter(png::Filter::Up);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    Ok(file)
}
