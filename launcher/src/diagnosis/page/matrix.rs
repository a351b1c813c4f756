//! The traffic from each rank to each other, as a picture in SVG.

use std::collections::BTreeMap;
use std::fmt::{Result, Write};

use rmpi_job::diagnosis::name_ranks;

use super::counted;
use crate::diagnosis::profile::Profiles;

/// With more ranks than this, a cell stands for several.
const MOST_CELLS: usize = 128;
/// Up to this many cells a side, each has room for its figures.
const MOST_LETTERED: usize = 8;
const MOST_LABELS: usize = 16;
const MARGIN: f64 = 56.0;
/// How faint the smallest cell is.
const FAINTEST: f64 = 0.12;

pub fn write(html: &mut String, ranks: usize, profiles: &Profiles) -> Result {
    let per_cell = ranks.div_ceil(MOST_CELLS);
    let mut cells: BTreeMap<(usize, usize), (u64, u64)> = BTreeMap::new();
    for (&from, profile) in profiles {
        for total in &profile.traffic {
            let cell = cells
                .entry((from as usize / per_cell, total.to as usize / per_cell))
                .or_default();
            *cell = (cell.0 + total.messages, cell.1 + total.bytes);
        }
    }
    html.push_str(
        "<h2>Traffic between ranks</h2>\n<p>Bytes sent in messages, those inside collectives too. \
         What collectives and windows pass through shared memory or RDMA directly is not counted.</p>\n",
    );
    let sizes = || cells.values().map(|&(_, bytes)| bytes);
    let (Some(least), Some(most)) = (sizes().min(), sizes().max()) else {
        return html.write_str("<p>No messages were sent.</p>\n");
    };
    let count = ranks.div_ceil(per_cell);
    let cell = (640.0 / count as f64).min(130.0);
    write_frame(html, count, per_cell, cell)?;
    let members = |index: usize| {
        let members = index * per_cell..ranks.min((index + 1) * per_cell);
        name_ranks(&members.map(|rank| rank as u32).collect::<Vec<_>>())
    };
    for (&(row, column), &(messages, bytes)) in &cells {
        let [x, y] = [column, row].map(|index| MARGIN + cell * index as f64);
        let (depth, messages, bytes) = (
            depth(bytes, least, most),
            counted(messages, "message"),
            size(bytes),
        );
        writeln!(
            html,
            "<rect class=cell x='{x:.1}' y='{y:.1}' width='{cell:.1}' height='{cell:.1}' fill-opacity='{depth:.2}'>\
             <title>{} to {}: {bytes} in {messages}</title></rect>",
            members(row),
            members(column)
        )?;
        if count <= MOST_LETTERED {
            let (x, y, ink) = (
                x + cell / 2.0,
                y + cell / 2.0,
                if depth > 0.6 { "light" } else { "dark" },
            );
            writeln!(
                html,
                "<g class={ink}><text x='{x}' y='{}'>{bytes}</text><text class=small x='{x}' y='{}'>{messages}</text></g>",
                y - 8.0,
                y + 9.0
            )?;
        }
    }
    html.push_str("</svg>\n");
    if least < most {
        let (faintest, least, most) = (100.0 * depth(least, least, most), size(least), size(most));
        writeln!(
            html,
            "<p class=scale>{least} <i style=--faintest:{faintest:.0}%></i> {most} <span>on a logarithmic scale</span></p>"
        )?;
    }
    Ok(())
}

fn write_frame(html: &mut String, count: usize, per_cell: usize, cell: f64) -> Result {
    let side = cell * count as f64;
    let (whole, middle) = (MARGIN + side + 1.0, MARGIN + side / 2.0);
    writeln!(
        html,
        "<svg viewBox='0 0 {whole} {whole}' width='{whole}' role=img aria-label='traffic matrix'>\n\
         <rect class=frame x='{MARGIN}' y='{MARGIN}' width='{side}' height='{side}'/>\n\
         <text x='{middle}' y='12'>to rank</text>\
         <text transform='translate(12 {middle}) rotate(-90)'>from rank</text>"
    )?;
    for index in (0..count).step_by(count.div_ceil(MOST_LABELS).next_power_of_two()) {
        let (at, beside, rank) = (
            MARGIN + cell * (index as f64 + 0.5),
            MARGIN - 16.0,
            index * per_cell,
        );
        writeln!(
            html,
            "<text x='{at}' y='{beside}'>{rank}</text><text x='{beside}' y='{at}'>{rank}</text>"
        )?;
    }
    Ok(())
}

/// A range of less than tenfold is not stretched over the whole scale, which would overstate it.
fn depth(bytes: u64, least: u64, most: u64) -> f64 {
    let [bytes, least, most] = [bytes, least, most].map(|bytes| (bytes as f64 + 1.0).log10());
    1.0 - (1.0 - FAINTEST) * (most - bytes) / (most - least).max(1.0)
}

fn size(bytes: u64) -> String {
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024_f64.powi(power as i32))
        }
    }
}
