//! The profile as one HTML page, which needs no script and no other file.

mod matrix;

use std::fmt::{Result, Write};

use html_escape::encode_quoted_attribute as escape;

use super::profile::{
    CallSummary, Profiles, by_call, duration, percent, time_in_calls, total_time,
};

const FORMAT_VERSION: u32 = 1;
/// As many as the style sheet has colours for.
const COLOURED_CALLS: usize = 6;
/// From this many ranks on, their bars are thin and only some are labelled.
const CROWD: usize = 17;

/// `hosts` has each rank's.
pub fn render(title: &str, hosts: &[&str], profiles: &Profiles) -> String {
    let mut html = String::new();
    write_page(&mut html, title, hosts, profiles).expect("a string takes any text");
    html
}

fn write_page(html: &mut String, title: &str, hosts: &[&str], profiles: &Profiles) -> Result {
    let (title, style, calls) = (escape(title), include_str!("style.css"), by_call(profiles));
    let longest = profiles
        .values()
        .map(|rank| rank.nanoseconds)
        .max()
        .unwrap_or(0);
    let inside = percent(
        profiles.values().map(time_in_calls).sum(),
        total_time(profiles),
    );
    let host_count = hosts.iter().collect::<std::collections::HashSet<_>>().len();
    write!(
        html,
        "<!doctype html>\n<html lang=en><meta charset=utf-8>\n\
         <meta name=viewport content='width=device-width, initial-scale=1'>\n\
         <meta name=rmpi-profile-version content={FORMAT_VERSION}>\n\
         <title>Profile of {title}</title>\n<style>\n{style}</style>\n\
         <h1>Profile of <code>{title}</code></h1>\n\
         <p>{} on {} ran for {}, and spent {inside:.1}% of that in MPI calls.</p>\n",
        counted(hosts.len() as u64, "rank"),
        counted(host_count as u64, "host"),
        duration(longest),
    )?;
    write_calls(html, &calls, profiles)?;
    write_ranks(
        html,
        &calls[..calls.len().min(COLOURED_CALLS)],
        hosts,
        profiles,
        longest,
    )?;
    matrix::write(html, hosts.len(), profiles)
}

fn write_calls(html: &mut String, calls: &[CallSummary], profiles: &Profiles) -> Result {
    html.push_str(
        "<h2>Time by call</h2>\n<div class=wide><table><tr><th>Call<th>Calls<th>Mean per call\
         <th>Mean per rank<th>Share of all time<th>Most on one rank\n",
    );
    for (index, call) in calls.iter().enumerate() {
        writeln!(
            html,
            "<tr><td><i class='key c{}'></i>{}<td>{}<td>{}<td>{}<td>{:.1}%<td>{} (rank {})",
            index.min(COLOURED_CALLS),
            escape(call.name),
            call.count,
            duration(call.nanoseconds / call.count.max(1)),
            duration(call.nanoseconds / profiles.len() as u64),
            percent(call.nanoseconds, total_time(profiles)),
            duration(call.most.0),
            call.most.1
        )?;
    }
    html.write_str("</table></div>\n")
}

fn write_ranks(
    html: &mut String,
    coloured: &[CallSummary],
    hosts: &[&str],
    profiles: &Profiles,
    longest: u64,
) -> Result {
    let names: Vec<_> = coloured.iter().map(|call| escape(call.name)).collect();
    let names = names.iter().map(|name| &**name).enumerate();
    let names: Vec<_> = names
        .chain([
            (COLOURED_CALLS, "other calls"),
            (COLOURED_CALLS + 1, "outside MPI"),
        ])
        .collect();
    html.push_str("<h2>Time by rank</h2>\n<p class=legend>");
    for (colour, name) in &names {
        write!(html, "<span><i class='key c{colour}'></i>{name}</span> ")?;
    }
    let is_crowd = profiles.len() >= CROWD;
    writeln!(
        html,
        "</p>\n<div class='ranks{}'>",
        if is_crowd { " crowd" } else { "" }
    )?;
    for (&rank, profile) in profiles {
        let time_in = |name: &str| {
            profile
                .calls
                .iter()
                .find(|call| call.name == name)
                .map_or(0, |call| call.nanoseconds)
        };
        let mut times: Vec<_> = coloured.iter().map(|call| time_in(call.name)).collect();
        let inside = time_in_calls(profile);
        times.extend([
            inside - times.iter().sum::<u64>(),
            profile.nanoseconds.saturating_sub(inside),
        ]);
        let host = escape(hosts[rank as usize]);
        let label = if is_crowd && rank % 4 != 0 {
            String::new()
        } else {
            format!("rank {rank}")
        };
        write!(html, "<b>{label}</b><div>")?;
        for ((colour, name), time) in names.iter().zip(times).filter(|(_, time)| *time > 0) {
            write!(
                html,
                "<i class=c{colour} style=width:{:.2}% title='rank {rank} on {host}, {name}: {}'></i>",
                percent(time, longest),
                duration(time)
            )?;
        }
        html.push_str("</div>\n");
    }
    let [half, whole] = [longest / 2, longest].map(duration);
    writeln!(
        html,
        "<b></b><p class=axis><span>0</span><span>{half}</span><span>{whole}</span></p></div>"
    )
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use rmpi_job::diagnosis::Profile;

    #[test]
    fn names_stay_text() {
        let profile = Profile {
            nanoseconds: 5,
            ..Profile::default()
        };
        let html = super::render("<script>x", &["'><script>y"], &[(0, profile)].into());
        assert!(!html.contains("<script") && html.contains("&lt;script&gt;y"));
    }
}
