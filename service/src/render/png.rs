//! One sheet to paste into a chat: the verdict, the top findings, and the recorded against the predicted timeline.

use anyhow::Result;
use plotters::prelude::{BitMapBackend, RGBColor};
use plotters::style::text_anchor::HPos;
use unstall_analysis::Report;
use unstall_analysis::report::{Severity, Status};

use super::canvas::{ALARM, Blank, Canvas, FAINT, Font, INK, Plotter, RULE, WAIT, WIDE};
use super::charts::{excerpt, overview};
use super::words;

const WIDTH: f64 = WIDE.width;
const SCALE: f64 = 1.5;
const MARGIN: f64 = 28.0;
const FINDINGS: usize = 3;
const GAIN: RGBColor = RGBColor(0x00, 0x6B, 0x4E);
const BODY: Font = Font::new(16.0, INK);

/// Lays the sheet out from the top. Without a canvas it only measures.
struct Sheet<'a> {
    canvas: Option<&'a mut dyn Canvas>,
    y: f64,
}

impl Sheet<'_> {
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

    fn report(&mut self, report: &Report) {
        let full = (MARGIN, WIDTH - MARGIN);
        self.paragraph(
            full,
            &format!("{} · {}", report.trace.name, words::headline(report).join(" · ")),
            Font::new(16.0, FAINT),
            2,
        );
        self.y += 4.0;
        self.paragraph(full, &report.verdict.text, Font::new(23.0, INK).bold(), 3);
        let shown: Vec<_> = report.findings.iter().filter(|finding| words::is_detailed(finding, report)).collect();
        for (number, finding) in (1..).zip(shown.iter().take(FINDINGS)) {
            self.rule();
            let (top, worth, worth_font) = (
                self.y,
                words::worth(finding, report).unwrap_or_default(),
                Font::new(17.0, if finding.saving_ns.is_some() { GAIN } else { ALARM }).bold(),
            );
            self.draw(|canvas, y| canvas.text((full.1, y + 11.0), &worth, worth_font.aligned(HPos::Right)));
            let title = format!("{number}. {}: {}", words::tag(finding), finding.title);
            self.paragraph(
                (MARGIN + 14.0, full.1 - worth_font.width(&worth) - 20.0),
                &title,
                Font::new(17.0, INK).bold(),
                2,
            );
            let short = words::hang_lines(finding).map(|lines| lines.map(|(label, line)| (label, vec![line])).to_vec());
            for (label, lines) in short.unwrap_or_else(|| words::paragraphs(finding, report)) {
                self.y += 2.0;
                self.draw(|canvas, y| canvas.text((MARGIN + 14.0, y + 10.5), label, Font::new(16.0, FAINT)));
                self.paragraph((MARGIN + 90.0, full.1), &lines.join("; "), BODY, if number == 1 { 8 } else { 3 });
            }
            let colour = if finding.severity == Severity::Error { ALARM } else { WAIT };
            self.draw(|canvas, y| canvas.rectangle((MARGIN, top), (MARGIN + 4.0, y), colour));
        }
        let is_hung = report.verdict.status == Status::Hung;
        if let Some(finding) = shown.first().filter(|finding| finding.excerpt.is_some()) {
            self.chart(|canvas, y| excerpt::draw(canvas, WIDE, y, finding, !is_hung));
        }
        if report.replay.is_some() && !is_hung {
            self.chart(|canvas, y| overview::draw(canvas, WIDE, y, report));
        }
        self.rule();
        let more = (shown.len() > FINDINGS).then(|| format!("{} more in report.html.", shown.len() - FINDINGS));
        let footer: Vec<String> = more
            .into_iter()
            .chain(words::left_out(report))
            .chain(report.replay.filter(|_| !is_hung).map(words::fidelity))
            .collect();
        self.paragraph(
            full,
            format!("{} Made by unstall {}.", footer.join(" "), report.unstall_version).trim_start(),
            Font::new(14.0, FAINT),
            1,
        );
    }
}

pub fn sheet(report: &Report) -> Result<Vec<u8>> {
    let mut measure = Sheet { canvas: None, y: 20.0 };
    measure.report(report);
    let (width, height) = ((WIDTH * SCALE) as u32, ((measure.y + 14.0) * SCALE) as u32);
    let mut pixels = vec![0xff; 3 * width as usize * height as usize];
    let mut plotter = Plotter::new(BitMapBackend::with_buffer(&mut pixels, (width, height)), SCALE);
    Sheet { canvas: Some(&mut plotter), y: 20.0 }.report(report);
    plotter.finish()?;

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
