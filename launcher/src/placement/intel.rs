//! Intel MPI's words for binding: `I_MPI_PIN_DOMAIN` and `I_MPI_PIN_PROCESSOR_LIST`.

use anyhow::{Context, Result, ensure};

use super::policy::{Binding, count, level};
use crate::topology::{Level, parse_list};

/// `None` for `auto`, which is our default too. `threads` is the ranks' `OMP_NUM_THREADS`.
pub fn domain(text: &str, threads: Option<&str>) -> Result<Option<Binding>> {
    let text = text.trim().to_ascii_lowercase();
    if let Some(masks) = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        let sets = masks.split(',').map(cpus_of_mask).collect::<Option<_>>();
        return Ok(Some(Binding::Sets(
            sets.context("write each mask in hexadecimal")?,
        )));
    }
    let (size, layout) = text.split_once(':').unwrap_or((&text, "compact"));
    ensure!(
        layout != "scatter",
        "a scattered domain is not supported; list its CPUs as [MASK,...]"
    );
    let run = |level, width| Some(Binding::Run { level, width });
    Ok(match size {
        "auto" => None,
        "omp" => match threads.and_then(|it| it.split(',').next()) {
            Some(threads) => run(
                Level::Thread,
                count(threads.trim()).context("in OMP_NUM_THREADS")?,
            ),
            None => Some(Binding::Unbound),
        },
        "cache1" | "cache2" => run(Level::Core, 1),
        "cache" | "cache3" => run(Level::Cache, 1),
        "sock" => run(Level::Socket, 1),
        word => match level(word) {
            Some(level) => run(level, 1),
            None => run(
                Level::Thread,
                count(word).context("use auto, omp, core, socket, numa, node or a size")?,
            ),
        },
    })
}

fn cpus_of_mask(mask: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for (place, digit) in (0..).zip(mask.trim().trim_start_matches("0x").chars().rev()) {
        let bits = digit.to_digit(16)?;
        cpus.extend(
            (0..4)
                .filter(|bit| bits >> bit & 1 == 1)
                .map(|bit| place * 4 + bit),
        );
    }
    (!cpus.is_empty()).then_some(cpus)
}

pub fn processor_list(text: &str) -> Result<Binding> {
    let run = |level| Binding::Run { level, width: 1 };
    Ok(
        match text
            .trim()
            .to_ascii_lowercase()
            .trim_end_matches(":map=bunch")
        {
            "all" => run(Level::Thread),
            "allcores" => run(Level::Core),
            "allsocks" | "allsockets" => run(Level::Socket),
            list => {
                let cure = "write CPUs as in 0,2,4-7, or all, allcores or allsocks; for a pattern, use --map-by";
                Binding::Sets(
                    parse_list(list)
                        .context(cure)?
                        .into_iter()
                        .map(|cpu| vec![cpu])
                        .collect(),
                )
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn domains_and_lists_become_bindings() {
        let run = |level, width| Some(Binding::Run { level, width });
        assert_eq!(
            domain("OMP:compact", Some("4,2")).unwrap(),
            run(Level::Thread, 4)
        );
        assert_eq!(domain("socket", None).unwrap(), run(Level::Socket, 1));
        assert_eq!(domain("auto", None).unwrap(), None);
        let sets = Binding::Sets(vec![vec![0, 1], vec![2, 8]]);
        assert_eq!(domain("[3,0x104]", None).unwrap(), Some(sets));
        let sets = Binding::Sets(vec![vec![5], vec![0], vec![1]]);
        assert_eq!(processor_list("5,0-1").unwrap(), sets);
        assert!(domain("4:scatter", None).is_err() && processor_list("all:shift=2").is_err());
    }
}
