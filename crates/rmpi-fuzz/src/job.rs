//! The text that reaches a rank from outside: settings and PMI.

use rmpi_job::pmi::{Line, mapping};
use rmpi_job::{QueueKind, Settings};

/// The value of every setting, among them the string of receive queues.
pub fn settings(bytes: &[u8]) {
    let (text, mut settings) = (String::from_utf8_lossy(bytes), Settings::default());
    for row in Settings::TABLE {
        let _ = settings.set(row.name, &text);
    }
    let parsed = settings.verbs_receive_queues.into_iter();
    for queue in parsed.flat_map(|parsed| parsed.queues) {
        assert!(queue.low_watermark < queue.buffers);
        let within_buffers = match queue.kind {
            QueueKind::PerPeer { credit_window, .. } => credit_window,
            QueueKind::Shared {
                initial_buffers, ..
            } => initial_buffers,
        };
        assert!((1..=queue.buffers).contains(&within_buffers));
    }
}

/// Requests, replies and the process mapping.
pub fn pmi(bytes: &[u8]) {
    const RANKS: usize = 50;
    let text = String::from_utf8_lossy(bytes);
    rmpirun::fuzzing::pmi_requests(&text);
    let value = Line(&text).field("value");
    if let Some(hosts) = value.and_then(|value| mapping::parse(value, RANKS)) {
        assert_eq!(hosts.len(), RANKS);
        let again = mapping::format(&hosts).expect("so few ranks fit in a value");
        assert_eq!(mapping::parse(&again, RANKS), Some(hosts));
    }
}
