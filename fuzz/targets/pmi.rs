//! PMI's lines and its process mapping.
#![no_main]

use rmpi_job::pmi::{Line, mapping};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let line = Line(text);
    let _ = (line.command(), line.field("value"), line.succeeded());
    if let Some(hosts) = mapping::parse(&format!("(vector,({text}))"), 50) {
        assert_eq!(hosts.len(), 50);
        let again = mapping::format(&hosts).expect("50 ranks fit in a value");
        assert_eq!(mapping::parse(&again, 50), Some(hosts));
    }
});
