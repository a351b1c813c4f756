//! The value of every setting, among them the string of receive queues.
#![no_main]

use rmpi_job::{QueueKind, Settings};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut settings = Settings::default();
    for row in Settings::TABLE {
        let _ = settings.set(row.name, text);
    }
    for queue in settings
        .verbs_receive_queues
        .into_iter()
        .flat_map(|parsed| parsed.queues)
    {
        assert!(queue.low_watermark < queue.buffers);
        let within_buffers = match queue.kind {
            QueueKind::PerPeer { credit_window, .. } => credit_window,
            QueueKind::Shared {
                initial_buffers, ..
            } => initial_buffers,
        };
        assert!((1..=queue.buffers).contains(&within_buffers));
    }
});
