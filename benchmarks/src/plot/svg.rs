//! Draws rows of charts as one self-contained SVG picture.

use std::fmt::{self, Write};

use super::axis::{Axis, Scale};

/// A title, a legend and charts side by side.
pub struct Panel {
    pub title: String,
    pub legend: Vec<(String, Pen)>,
    pub charts: Vec<Chart>,
}

pub struct Chart {
    pub x: (&'static str, Scale),
    pub y: (&'static str, Scale),
    pub curves: Vec<(Pen, Vec<(f64, f64)>)>,
}

/// Picks a colour, and a dash pattern once the colours have run out.
#[derive(Clone, Copy, PartialEq)]
pub struct Pen(pub usize);

/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [&str; 8] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999",
];
const DASHES: [&str; 4] = ["none", "7 4", "2 3", "9 3 2 3"];

const WIDTH: f64 = 960.0;
const MARGIN: f64 = 24.0;
const LINE_HEIGHT: f64 = 20.0;
const CHARACTER_WIDTH: f64 = 7.6;
const SAMPLE_WIDTH: f64 = 26.0;
const CHART_STRIDE: f64 = 465.0;
const PLOT_LEFT: f64 = 76.0;
const PLOT_WIDTH: f64 = 385.0;
const PLOT_HEIGHT: f64 = 260.0;

impl fmt::Display for Pen {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let dashes = DASHES[self.0 / COLOURS.len() % DASHES.len()];
        write!(
            out,
            r#"fill="none" stroke="{}" stroke-width="2" stroke-dasharray="{dashes}""#,
            self.ink()
        )
    }
}

impl Pen {
    fn ink(self) -> &'static str {
        COLOURS[self.0 % COLOURS.len()]
    }
}

pub fn picture(panels: &[Panel]) -> Result<String, fmt::Error> {
    let mut body = String::new();
    let mut height = 0.0;
    for panel in panels {
        height = draw_panel(&mut body, panel, height)?;
    }
    Ok(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
{body}</svg>
"##
    ))
}

/// Gives the height at which the panel ends.
fn draw_panel(out: &mut String, panel: &Panel, top: f64) -> Result<f64, fmt::Error> {
    let mut y = top + MARGIN + 8.0;
    writeln!(
        out,
        r#"<text x="{MARGIN}" y="{y}" font-size="17" font-weight="bold">{}</text>"#,
        escaped(&panel.title)
    )?;
    let mut x = WIDTH;
    for (label, pen) in &panel.legend {
        let width = SAMPLE_WIDTH + MARGIN + CHARACTER_WIDTH * label.chars().count() as f64;
        if x + width > WIDTH {
            (x, y) = (MARGIN, y + LINE_HEIGHT + 2.0);
        }
        writeln!(
            out,
            r#"<path d="M{x:.1} {}h{SAMPLE_WIDTH}" {pen}/>"#,
            y - 4.0
        )?;
        writeln!(
            out,
            r#"<text x="{:.1}" y="{y}">{}</text>"#,
            x + SAMPLE_WIDTH + 6.0,
            escaped(label)
        )?;
        x += width;
    }
    let plot_top = y + 2.0 * LINE_HEIGHT + 4.0;
    for (index, chart) in panel.charts.iter().enumerate() {
        let left = PLOT_LEFT + CHART_STRIDE * index as f64;
        writeln!(out, r#"<g transform="translate({left} {plot_top})">"#)?;
        draw_chart(out, chart)?;
        writeln!(out, "</g>")?;
    }
    Ok(plot_top + PLOT_HEIGHT + 2.0 * LINE_HEIGHT + 14.0)
}

fn draw_chart(out: &mut String, chart: &Chart) -> fmt::Result {
    let points = || chart.curves.iter().flat_map(|(_, points)| points);
    let across = Axis::spanning(chart.x.1, points().map(|point| point.0));
    let up = Axis::spanning(chart.y.1, points().map(|point| point.1));
    let x = |value| PLOT_WIDTH * across.place(value);
    let y = |value| PLOT_HEIGHT * (1.0 - up.place(value));
    let below = PLOT_HEIGHT + LINE_HEIGHT - 2.0;
    for (value, label) in &across.ticks {
        let x = x(*value);
        writeln!(
            out,
            r##"<path d="M{x:.1} 0v{PLOT_HEIGHT}" stroke="#e4e4e4"/>"##
        )?;
        writeln!(
            out,
            r#"<text x="{x:.1}" y="{below}" text-anchor="middle">{label}</text>"#
        )?;
    }
    for (value, label) in &up.ticks {
        let y = y(*value);
        writeln!(
            out,
            r##"<path d="M0 {y:.1}h{PLOT_WIDTH}" stroke="#e4e4e4"/>"##
        )?;
        writeln!(
            out,
            r#"<text x="-7" y="{:.1}" text-anchor="end">{label}</text>"#,
            y + 4.0
        )?;
    }
    writeln!(
        out,
        r##"<rect width="{PLOT_WIDTH}" height="{PLOT_HEIGHT}" fill="none" stroke="#888"/>"##
    )?;
    writeln!(
        out,
        r#"<text y="-12" font-weight="bold">{}</text>"#,
        chart.y.0
    )?;
    let (middle, bottom) = (PLOT_WIDTH / 2.0, below + LINE_HEIGHT);
    writeln!(
        out,
        r#"<text x="{middle}" y="{bottom}" text-anchor="middle">{}</text>"#,
        chart.x.0
    )?;
    // Backwards, so that the first file's curve lies on top.
    for (pen, points) in chart.curves.iter().rev() {
        let placed = || points.iter().map(|point| (x(point.0), y(point.1)));
        let corners: Vec<String> = placed().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        writeln!(out, r#"<polyline points="{}" {pen}/>"#, corners.join(" "))?;
        let radius = if points.len() == 1 { 5.0 } else { 2.2 };
        for (x, y) in placed() {
            writeln!(
                out,
                r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" fill="{}"/>"#,
                pen.ink()
            )?;
        }
    }
    Ok(())
}

fn escaped(text: &str) -> String {
    let printable = text.replace(char::is_control, " ");
    printable
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
