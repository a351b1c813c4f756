//! The doctor's judgement, on made-up sysfs trees and surveys. No InfiniBand hardware was at hand,
//! so these are the only tests of the findings that need it.

use std::collections::BTreeSet;
use std::path::Path;

use super::findings::{Findings, Severity};
use super::live::{self, Pair, Run};
use super::load::Load;
use super::survey::dcb::FlowControl;
use super::survey::places::{Mount, Place, mount_of};
use super::survey::system::System;
use super::survey::{Lack, Survey, sysfs};
use super::{Patient, access, fabric, losses, report};
use crate::hosts::Host;

const PORT: &str = "class/infiniband/mlx4_0/ports/1";
const QDR: &[(&str, &str)] = &[
    ("state", "4: ACTIVE"),
    ("phys_state", "5: LinkUp"),
    ("link_layer", "InfiniBand"),
    ("rate", "40 Gb/sec (4X QDR)"),
    ("../2/state", "1: DOWN"),
    ("../2/link_layer", "InfiniBand"),
];
const ROCE: &[(&str, &str)] = &[
    ("link_layer", "Ethernet"),
    ("gid_attrs/ndevs/0", "eth2"),
    ("gids/0", "fe80:0000:0000:0000:0202:c9ff:fe00:0001"),
    ("gid_attrs/types/0", "RoCE v2"),
    ("gids/1", "0000:0000:0000:0000:0000:ffff:c000:0201"),
    ("gid_attrs/types/1", "RoCE v2"),
];

fn write(root: &Path, directory: &str, files: &[(&str, &str)]) {
    std::fs::create_dir_all(root.join(directory)).unwrap();
    for (name, text) in files {
        let path = root.join(directory).join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
}

fn host(name: &str) -> Host {
    Host {
        name: name.into(),
        user: None,
        port: None,
        is_local: false,
    }
}

/// A host with a two-port QDR card, one port cabled, and then these changes to that port.
fn patient(name: &str, changes: &[(&str, &str)]) -> Patient {
    let sys = tempfile::tempdir().unwrap();
    write(sys.path(), PORT, QDR);
    write(sys.path(), PORT, changes);
    std::os::unix::fs::symlink(
        "../0000:03:00.0",
        sys.path().join("class/infiniband/mlx4_0/device"),
    )
    .unwrap();
    Patient {
        host: host(name),
        survey: Survey::of_devices(sys.path()),
    }
}

fn judged(patients: &[Patient]) -> Findings {
    let mut findings = Findings::default();
    fabric::check(patients, false, &mut findings);
    findings
}

/// The one finding that is not ok, as "hosts: text => cure".
#[track_caller]
fn only_complaint(findings: &Findings) -> String {
    let complaints: Vec<_> = findings
        .0
        .iter()
        .filter(|it| it.severity != Severity::Ok)
        .collect();
    assert_eq!(complaints.len(), 1, "{}", findings.table());
    format!(
        "{}: {} => {}",
        complaints[0].hosts.join(","),
        complaints[0].text,
        complaints[0].cure.as_ref().unwrap()
    )
}

#[test]
fn a_healthy_pair_passes_with_its_data_rate_and_a_spare_port_down() {
    let table = judged(&[patient("a", &[]), patient("b", &[])]).table();
    assert!(
        table.contains(
            "a,b    mlx4_0:1 is active: InfiniBand, 40 Gb/s (4X QDR), which carries 32\n"
        ),
        "{table}"
    );
    assert!(table.ends_with("0 faults, 0 warnings\n"), "{table}");
}

#[test]
fn each_fault_of_a_port_is_named_with_its_cure() {
    for (changes, expected) in [
        (
            &[("state", "2: INIT")][..],
            "b: mlx4_0:1 has a link but no subnet manager => on one host: sudo systemctl enable --now opensm",
        ),
        (
            &[("state", "1: DOWN"), ("phys_state", "2: Polling")],
            "b: mlx4_0:1 has its link down => check the cable",
        ),
        (
            &[("state", "1: DOWN"), ("phys_state", "3: Disabled")],
            "sudo ibportstate -C mlx4_0 -P 1 -D 0 1 enable",
        ),
        (
            &[("rate", "10 Gb/sec (1X QDR)")],
            "b: mlx4_0:1 has a lower width: 10 Gb/s (1X QDR), which carries 8; a has 40",
        ),
        (
            &[("rate", "20 Gb/sec (4X DDR)")],
            "b: mlx4_0:1 has a lower rate: 20 Gb/s (4X DDR), which carries 16",
        ),
        (
            &[("rate", "56 Gb/sec (4X FDR)")],
            "b has 56 Gb/s (4X FDR), which carries 54.5",
        ),
        (
            ROCE,
            "is Ethernet (RoCE), against InfiniBand on a => sudo mstconfig -d 0000:03:00.0 set LINK_TYPE_P1=IB",
        ),
    ] {
        let complaint = only_complaint(&judged(&[patient("a", &[]), patient("b", changes)]));
        assert!(complaint.contains(expected), "{complaint}");
    }
}

#[test]
fn a_roce_port_needs_a_gid_that_is_v2_and_not_link_local() {
    for change in [
        ("gid_attrs/types/1", "IB/RoCE v1"),
        ("gids/1", "::ffff:169.254.0.1"),
        ("gids/1", "::"),
    ] {
        let findings = judged(&[
            patient("a", ROCE),
            patient("b", &[ROCE, &[change]].concat()),
        ]);
        assert!(only_complaint(&findings).starts_with("b: mlx4_0:1 has no routable RoCE v2 GID"));
    }
}

#[test]
fn a_card_without_its_driver_is_found() {
    let sys = tempfile::tempdir().unwrap();
    write(
        sys.path(),
        "bus/pci/devices/0000:03:00.0",
        &[
            ("class", "0x020700"),
            ("vendor", "0x15b3"),
            ("device", "0x1003"),
        ],
    );
    write(
        sys.path(),
        "bus/pci/devices/0000:04:00.0",
        &[("class", "0x020000"), ("vendor", "0x8086")],
    );
    let survey = Survey {
        idle_cards: sysfs::idle_cards(sys.path()),
        ..Survey::default()
    };
    let complaint = only_complaint(&judged(&[Patient {
        host: host("a"),
        survey,
    }]));
    assert!(
        complaint.contains("0000:03:00.0") && complaint.ends_with("sudo modprobe mlx4_ib"),
        "{complaint}"
    );
}

#[test]
fn software_limits_and_mtus_are_judged() {
    let with = |change: fn(&mut Survey)| {
        let mut patients = [patient("a", &[]), patient("b", &[])];
        patients
            .iter_mut()
            .for_each(|patient| patient.survey.ports[0].mtu = Some(4096));
        change(&mut patients[1].survey);
        only_complaint(&judged(&patients))
    };
    assert!(
        with(|it| it.memlock = Some(65536))
            .starts_with("b: the locked-memory limit that ranks get is only 64 KiB")
    );
    assert!(
        with(|it| it.ports[0].mtu = Some(2048))
            .starts_with("b: the MTU of mlx4_0:1 is 2048, against 4096 on a")
    );
    assert!(with(|it| it.ports.clear()).starts_with("b: it has no RDMA device, unlike a"));
    assert!(
        with(|it| it.cache_fault = Some("userfaultfd is refused".into()))
            .starts_with("b: the registration cache is off: userfaultfd is refused")
    );
}

#[test]
fn an_install_is_advised_in_the_host_s_own_terms() {
    let provider = || Lack::Provider {
        device: "mlx4_0".into(),
    };
    let (library, cm) = (Lack::Library, Lack::ConnectionManager);
    let rocky = "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"";
    let leap = "VERSION_ID=15.6\nID_LIKE='suse opensuse'\nID=opensuse-leap";
    for (os_release, lack, cure) in [
        (
            "ID=debian",
            provider(),
            "sudo apt install ibverbs-providers",
        ),
        ("ID=\"rhel\"", provider(), "sudo dnf install libibverbs"),
        (
            rocky,
            cm("".into()),
            "sudo dnf install librdmacm && sudo modprobe rdma_ucm",
        ),
        (
            leap,
            library("".into()),
            "sudo zypper install libibverbs1 libibverbs",
        ),
        (
            "ID=arch",
            provider(),
            "install your distribution's rdma-core",
        ),
    ] {
        let mut patient = patient("a", &[]);
        patient.survey.system = System::from_files(os_release, "");
        patient.survey.software.push(lack);
        let complaint = only_complaint(&judged(&[patient]));
        assert!(complaint.ends_with(&format!("=> {cure}")), "{complaint}");
    }
}

#[test]
fn efa_means_tcp_and_is_a_fault_only_where_verbs_are_demanded() {
    let patients = ["a", "b"].map(|name| {
        patient(
            name,
            &[("link_layer", "Unknown"), ("../2/link_layer", "Unknown")],
        )
    });
    let table = judged(&patients).table();
    assert!(
        table.contains("no reliable connections, so jobs use TCP\n"),
        "{table}"
    );
    assert!(table.ends_with("0 faults, 0 warnings\n") && !table.contains("InfiniBand"));
    assert!(patients[0].survey.best_port().is_none());
    let mut demanded = Findings::default();
    fabric::check(&patients, true, &mut demanded);
    assert!(only_complaint(&demanded).ends_with("--mca btl ^openib"));
}

#[test]
fn the_lossless_class_is_told_where_the_host_shows_it() {
    assert!(!judged(&[patient("a", ROCE)]).table().contains("class"));
    let classes = [
        ("../../tc/1/traffic_class", "Global tclass=106"),
        (
            "../../../../../kernel/config/rdma_cm/mlx4_0/ports/1/default_roce_tos",
            "96",
        ),
    ];
    let mut patient = patient("a", &[ROCE, &classes].concat());
    patient.survey.ports[0].flow_control = Some(FlowControl {
        priorities: [3].into(),
        dscp: [24, 25, 26, 40].into(),
    });
    let table = judged(&[patient]).table();
    let expected = "mlx4_0:1: PFC is on for priority 3, which takes DSCP 24-26,40; the port's \
                    traffic class is 106 (DSCP 26); RDMA CM's traffic class is 96 (DSCP 24)\n";
    assert!(table.contains(expected), "{table}");
}

#[test]
fn a_report_gives_the_versions_of_a_card_s_software() {
    let root = tempfile::tempdir().unwrap();
    let (sys, device) = (root.path(), "class/infiniband/bnxt_re0");
    write(sys, &format!("{device}/ports/1"), &[QDR, ROCE].concat());
    write(sys, device, &[("fw_ver", "229.2.52.0")]);
    write(sys, "card", &[("vendor", "0x14e4"), ("device", "0x1750")]);
    write(
        sys,
        "module/bnxt_re",
        &[("version", "229.0.139.0"), ("taint", "OE")],
    );
    std::os::unix::fs::symlink(sys.join("card"), sys.join(device).join("device")).unwrap();
    std::os::unix::fs::symlink("../bnxt_en", sys.join("card/driver")).unwrap();
    let maps = "7f00-7f10 r--p 00000000 fd:00 7 /usr/lib64/libibverbs.so.1.14.48.0";
    let survey = Survey {
        system: System::from_files("PRETTY_NAME=\"RHEL 9.4\"", maps),
        ..Survey::of_devices(sys)
    };
    let text = report::describe_host(&Patient {
        host: host("a"),
        survey,
    });
    for expected in [
        "\nRHEL 9.4\n",
        "\nrdma-core 48.0\nbnxt_re0:1: card 14e4:1750, ",
        "driver bnxt_re 229.0.139.0 (out of tree) on bnxt_en, firmware 229.2.52.0\n",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn equal_inodes_on_cloned_disks_are_not_sharing() {
    let table = "1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:9 / /mnt/my\\040share rw - nfs4 a:/ rw,proto=rdma,port=20049";
    let place = |boot: &str, path: &str| Place {
        inode: 7,
        boot: boot.into(),
        mount: mount_of(Path::new(path), table).unwrap(),
        ..Place::default()
    };
    assert!(!place("a", "/home").is_same_as(&place("b", "/home")));
    assert!(place("a", "/home").is_same_as(&place("b", "/mnt/my share/bin")));
    assert!(Mount::uses_rdma(&place("b", "/mnt/my share").mount));
}

#[test]
fn another_host_s_name_on_loopback_is_a_fault() {
    let place = Some(Place::default());
    let survey = |name: &str| Survey {
        own_name: name.into(),
        prefix: place.clone(),
        directory: place.clone(),
        ..Survey::default()
    };
    let mut patients = ["a", "b"].map(|name| Patient {
        host: host(name),
        survey: survey(name),
    });
    patients[1]
        .survey
        .loopback_names
        .insert("a".into(), "127.0.1.1".into());
    let mut findings = Findings::default();
    access::check(&survey("a"), &patients, &mut findings);
    assert!(
        only_complaint(&findings)
            .starts_with("b: /etc/hosts maps a to the loopback address 127.0.1.1")
    );
    assert_eq!(findings.count(Severity::Fault), 1);
}

#[test]
fn rounds_cover_small_clusters_whole_and_stay_few_on_large_ones() {
    for hosts in [2, 3, 4, 7, 8, 9, 1000] {
        let rounds = live::rounds(hosts);
        for round in &rounds {
            assert_eq!(BTreeSet::from_iter(round.concat()).len(), 2 * round.len());
        }
        let pairs = BTreeSet::from_iter(rounds.concat());
        assert_eq!(
            pairs.len(),
            if hosts <= 8 {
                hosts * (hosts - 1) / 2
            } else {
                3 * (hosts / 2)
            }
        );
        assert_eq!(
            BTreeSet::from_iter(pairs.into_iter().flatten()).len(),
            hosts
        );
    }
}

/// Judges three hosts, of which the pairs with `c` have had these runs: each a rate, and a wait for a CPU.
fn judged_with_c(runs: &[Result<(f64, f64), &str>]) -> Findings {
    let pair = |hosts: [&str; 2], runs: &[Result<(f64, f64), &str>]| {
        let mut pair = Pair::new("verbs", hosts.map(String::from));
        for run in runs {
            pair.add(
                run.map_err(String::from)
                    .map(|(rate, waiting_microseconds)| {
                        let load = Load {
                            running_microseconds: 20_000.0,
                            waiting_microseconds,
                        };
                        Run {
                            figures: (2.0, rate),
                            loads: [Load::default(), load],
                        }
                    }),
            );
        }
        pair
    };
    let pairs = [
        pair(["a", "b"], &[Ok((3000.0, 0.0))]),
        pair(["a", "c"], runs),
        pair(["b", "c"], runs),
    ];
    let mut findings = Findings::default();
    live::check(&pairs, &mut findings);
    live::check_load(&pairs, &mut findings);
    findings
}

#[test]
fn one_slow_host_of_three_is_pointed_out() {
    let findings = judged_with_c(&[Ok((700.0, 100.0))]);
    assert_eq!(findings.count(Severity::Fault), 2);
    let row = "b to c  this pair is slow: 2.00 us, 700 MB/s, against 2.00 us, 3000 MB/s";
    assert!(findings.table().contains(row));
}

#[test]
fn a_pair_is_accused_only_of_what_recurs_and_load_cannot_explain() {
    let rows = |runs: &[_]| {
        let told = judged_with_c(runs)
            .0
            .into_iter()
            .filter(|it| it.severity != Severity::Ok);
        BTreeSet::from_iter(told.map(|it| (it.severity, it.check)))
    };
    let (load, fault) = ((Severity::Warning, "load"), (Severity::Fault, "verbs"));
    assert_eq!(rows(&[Ok((700.0, 0.0)), Ok((2900.0, 0.0))]), [].into());
    assert_eq!(rows(&[Ok((700.0, 15_000.0)); 4]), [load].into());
    assert_eq!(rows(&[Ok((100.0, 90_000.0)); 4]), [load, fault].into());
    assert_eq!(rows(&[Ok((7.0, 15_000.0)); 4]), [load, fault].into());
    assert_eq!(
        rows(&[Err("cut"), Ok((2900.0, 0.0))]),
        [(Severity::Warning, "verbs")].into()
    );
    assert_eq!(rows(&[Err("cut"); 2]), [fault].into());
}

#[test]
fn rising_counters_on_roce_lead_to_pfc_and_ecn() {
    let survey = |count| {
        patient(
            "a",
            &[ROCE, &[("hw_counters/packet_seq_err", count)]].concat(),
        )
        .survey
    };
    let mut findings = Findings::default();
    losses::check("a", &survey("500"), &survey("501"), &mut findings);
    losses::check("a", &survey("500"), &survey("900"), &mut findings);
    let complaint = only_complaint(&findings);
    assert!(
        complaint.contains("packet_seq_err rose by 400") && complaint.contains("PFC and ECN"),
        "{complaint}"
    );
}
