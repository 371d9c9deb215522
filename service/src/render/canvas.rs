//! Drawing in points on a plotters backend, with the palette, the font and what to say on hover.

use std::sync::Once;

use anyhow::{Result, anyhow};
use maud::{Markup, PreEscaped, html};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use plotters::style::{FontStyle, register_font};

// The Okabe-Ito palette, which stays distinct under colour blindness. The style sheet swaps the greys in dark mode.
// Its green is left out: on a page, green means a gain.
pub const KERNEL: RGBColor = RGBColor(0x00, 0x72, 0xB2);
pub const COPY: RGBColor = RGBColor(0x56, 0xB4, 0xE9);
pub const WAIT: RGBColor = RGBColor(0xE6, 0x9F, 0x00);
pub const ALARM: RGBColor = RGBColor(0xD5, 0x5E, 0x00);
pub const QUEUED: RGBColor = RGBColor(0xCC, 0x79, 0xA7);
pub const BUSY: RGBColor = COPY;
pub const PAUSE: RGBColor = RGBColor(0xF0, 0xE4, 0x42);
pub const CALL: RGBColor = RGBColor(0x8C, 0x95, 0x9F);
pub const GAIN: RGBColor = RGBColor(0x00, 0x6B, 0x4E);
pub const INK: RGBColor = RGBColor(0x1F, 0x23, 0x28);
pub const FAINT: RGBColor = RGBColor(0x59, 0x63, 0x6E);
pub const RULE: RGBColor = RGBColor(0xD1, 0xD9, 0xE0);
pub const LANE: RGBColor = RGBColor(0xF3, 0xF5, 0xF7);

const FAMILY: &str = "sans-serif";
/// An SVG has whole coordinates, so it is drawn this much larger and shown smaller.
const SVG_SCALE: f64 = 3.0;

/// More than any chart needs. A chart's own height is known only once it is drawn.
const SVG_HEIGHT: f64 = 4000.0;

/// A chart's width, and the part of it that the plot takes.
#[derive(Clone, Copy)]
pub struct Frame {
    pub width: f64,
    pub left: f64,
    pub right: f64,
    /// A lane's name then stands above it, and not to its left.
    pub is_narrow: bool,
}

pub const WIDE: Frame = Frame { width: 1040.0, left: 178.0, right: 1026.0, is_narrow: false };
const NARROW: Frame = Frame { width: 380.0, left: 0.0, right: 368.0, is_narrow: true };

pub type Point = (f64, f64);

#[derive(Clone, Copy)]
pub struct Font {
    pub size: f64,
    pub colour: RGBColor,
    pub bold: bool,
    pub align: HPos,
}

impl Font {
    pub const fn new(size: f64, colour: RGBColor) -> Self {
        Self { size, colour, bold: false, align: HPos::Left }
    }

    pub const fn bold(self) -> Self {
        Self { bold: true, ..self }
    }

    pub const fn aligned(self, align: HPos) -> Self {
        Self { align, ..self }
    }

    fn described(self, scale: f64) -> FontDesc<'static> {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            _ = register_font(FAMILY, FontStyle::Normal, dejavu::sans::regular());
            _ = register_font(FAMILY, FontStyle::Bold, dejavu::sans::bold());
        });
        FontDesc::new(FAMILY.into(), self.size * scale, if self.bold { FontStyle::Bold } else { FontStyle::Normal })
    }

    pub fn width(self, text: &str) -> f64 {
        self.described(4.0).box_size(text).map_or(0.0, |(width, _)| f64::from(width) / 4.0)
    }

    /// As much of a text as fits, with an ellipsis if that is not all.
    pub fn fit(self, text: &str, room: f64) -> String {
        let (width, length) = (self.width(text), text.chars().count());
        if width <= room {
            return text.to_owned();
        }
        let fitting = (2..=(length as f64 * room / width) as usize + 1)
            .rev()
            .map(|keep| unstall_analysis::units::clip(text, keep));
        fitting.into_iter().find(|clipped| self.width(clipped) <= room).unwrap_or_default()
    }
}

pub struct Hover {
    pub from: Point,
    pub to: Point,
    pub text: String,
    pub link: Option<String>,
}

/// What charts draw on. A y coordinate of text is its middle.
pub trait Canvas {
    fn rectangle(&mut self, from: Point, to: Point, colour: RGBColor);
    fn polygon(&mut self, points: &[Point], colour: RGBColor);
    fn line(&mut self, points: &[Point], colour: RGBColor, width: f64);
    fn text(&mut self, at: Point, text: &str, font: Font);
    fn hover(&mut self, hover: Hover);
}

/// For measuring a chart.
pub struct Blank;

impl Canvas for Blank {
    fn rectangle(&mut self, _: Point, _: Point, _: RGBColor) {}
    fn polygon(&mut self, _: &[Point], _: RGBColor) {}
    fn line(&mut self, _: &[Point], _: RGBColor, _: f64) {}
    fn text(&mut self, _: Point, _: &str, _: Font) {}
    fn hover(&mut self, _: Hover) {}
}

pub struct Plotter<B: DrawingBackend> {
    area: DrawingArea<B, Shift>,
    scale: f64,
    hovers: Vec<Hover>,
    failure: Option<String>,
}

impl<B: DrawingBackend> Plotter<B> {
    pub fn new(backend: B, scale: f64) -> Self {
        Self { area: backend.into_drawing_area(), scale, hovers: Vec::new(), failure: None }
    }

    fn pixel(&self, (x, y): Point) -> (i32, i32) {
        ((x * self.scale).round() as i32, (y * self.scale).round() as i32)
    }

    fn pixels(&self, points: &[Point]) -> Vec<(i32, i32)> {
        points.iter().map(|&point| self.pixel(point)).collect()
    }

    fn check(&mut self, result: Result<(), impl ToString>) {
        self.failure = self.failure.take().or(result.err().map(|error| error.to_string()));
    }

    pub fn finish(mut self) -> Result<Vec<Hover>> {
        self.check(self.area.present());
        self.failure.map_or(Ok(self.hovers), |failure| Err(anyhow!("could not draw a chart: {failure}")))
    }
}

impl<B: DrawingBackend> Canvas for Plotter<B> {
    fn rectangle(&mut self, from: Point, to: Point, colour: RGBColor) {
        self.check(self.area.draw(&Rectangle::new([self.pixel(from), self.pixel(to)], colour.filled())));
    }

    fn polygon(&mut self, points: &[Point], colour: RGBColor) {
        self.check(self.area.draw(&Polygon::new(self.pixels(points), colour.filled())));
    }

    fn line(&mut self, points: &[Point], colour: RGBColor, width: f64) {
        self.check(self.area.draw(&PathElement::new(
            self.pixels(points),
            colour.stroke_width((width * self.scale).round().max(1.0) as u32),
        )));
    }

    fn text(&mut self, at: Point, text: &str, font: Font) {
        if !text.is_empty() {
            let style = font.described(self.scale).color(&font.colour).pos(Pos::new(font.align, VPos::Center));
            self.check(self.area.draw_text(text, &style, self.pixel(at)));
        }
    }

    fn hover(&mut self, hover: Hover) {
        self.hovers.push(hover);
    }
}

/// plotters has no tooltips, so transparent rectangles with titles are laid over the chart.
fn svg(frame: Frame, draw: impl Fn(&mut dyn Canvas, Frame) -> f64) -> Result<Markup> {
    let scaled = |length: f64| (length * SVG_SCALE).round() as i32;
    let (mut text, size) = (String::new(), (scaled(frame.width) as u32, scaled(SVG_HEIGHT) as u32));
    let mut plotter = Plotter::new(SVGBackend::with_string(&mut text, size), SVG_SCALE);
    let height = draw(&mut plotter, frame);
    let hovers = plotter.finish()?;
    let area = |hover: &Hover| {
        html! {
            rect.hover x=(scaled(hover.from.0)) y=(scaled(hover.from.1)) width=(scaled(hover.to.0 - hover.from.0)) height=(scaled(hover.to.1 - hover.from.1)) {
                title { (hover.text) }
            }
        }
    };
    let inside = text.split_once('>').map_or("", |(_, inside)| inside).trim_end().trim_end_matches("</svg>");
    Ok(html! {
        svg class=(if frame.is_narrow { "narrow" } else { "wide" }) viewBox={ "0 0 " (size.0) " " (scaled(height)) } {
            (PreEscaped(inside.replace(" opacity=\"1\"", "").replace(" stroke=\"none\"", "")))
            @for hover in &hovers {
                @if let Some(link) = &hover.link { a href=(link) aria-label=(hover.text) { (area(hover)) } }
                @else if !frame.is_narrow { (area(hover)) }
            }
        }
    })
}

/// A chart for a page, in two widths of which the style sheet shows one. `draw` returns its height.
pub fn figure(description: &str, draw: impl Fn(&mut dyn Canvas, Frame) -> f64) -> Result<Markup> {
    Ok(html! { figure role="group" aria-label=(description) { (svg(WIDE, &draw)?) (svg(NARROW, &draw)?) } })
}
