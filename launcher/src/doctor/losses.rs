//! What the doctor's traffic did to a host's loss counters.

use super::findings::Findings;
use super::survey::Survey;
use super::survey::sysfs::Network;

/// A counter may rise by less than this without a word, since a busy host drops a packet now and then.
const STRAY_LOSSES: u64 = 10;

/// Compares a host's counters before and after the live test.
pub fn check(name: &str, before: &Survey, after: &Survey, findings: &mut Findings) {
    for (old, new) in before
        .ports
        .iter()
        .zip(&after.ports)
        .filter(|(old, new)| old.name() == new.name())
    {
        let rise = |(counter, count): (&String, &u64)| {
            let rise = count.saturating_sub(*old.loss_counters.get(counter)?);
            (rise >= STRAY_LOSSES).then(|| format!("{counter} rose by {rise}"))
        };
        let rises: Vec<String> = new.loss_counters.iter().filter_map(rise).collect();
        let interface = new.interface.as_deref().unwrap_or("INTERFACE");
        let cure = match new.network {
            _ if rises.is_empty() => continue,
            Network::RoCE => format!(
                "RoCE needs a lossless path. Look for a firewall or a bad cable; then turn on PFC and ECN for one \
                 priority on every host and switch: sudo dcb pfc set dev {interface} prio-pfc 3:on, and run with \
                 --verbs-traffic-class 106"
            ),
            _ => "reseat or replace the cable, and look at the switch's counters".into(),
        };
        findings.fault(
            "loss",
            name,
            format!(
                "packet loss on {}, with retransmissions: {}",
                new.name(),
                rises.join(", ")
            ),
            cure,
        );
    }
    let sent = after
        .tcp_segments_sent
        .saturating_sub(before.tcp_segments_sent);
    let resent = after
        .tcp_segments_resent
        .saturating_sub(before.tcp_segments_resent);
    // The counts are the whole host's, so they only hint.
    if resent >= STRAY_LOSSES && resent * 100 > sent {
        let text =
            format!("packet loss: TCP retransmitted {resent} of {sent} segments during the test");
        findings.warn(
            "loss",
            name,
            text,
            "look for drops with ip -s link, and in the firewall with sudo nft list ruleset",
        );
    }
}
