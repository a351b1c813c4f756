//! The hints that a file understands. As MPI asks, unknown keys and senseless values are ignored.

const SMALLEST_BUFFER: u64 = 64;
const LARGEST_BUFFER: u64 = 1 << 30;

/// `None` leaves a choice to the library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Hints {
    buffer_bytes: Option<u64>,
    stripe_bytes: Option<u64>,
    aggregators: Option<u64>,
    pub(super) gather_reads: Option<bool>,
    pub(super) gather_writes: Option<bool>,
    pub(super) permissions: Option<u32>,
}

/// What the choices left open depend on.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub ranks: usize,
    pub hosts: usize,
    /// Whether this host's page cache is all that lies between the ranks and the file.
    pub local: bool,
}

impl Hints {
    pub fn set(&mut self, key: &str, value: &str) {
        let value = value.trim().to_ascii_lowercase();
        let number = value.parse().ok().filter(|&number: &u64| number > 0);
        let bytes = number.map(|bytes| bytes.clamp(SMALLEST_BUFFER, LARGEST_BUFFER));
        let choose = |earlier| match value.as_str() {
            "enable" | "true" => Some(true),
            "disable" | "false" => Some(false),
            "automatic" => None,
            _ => earlier,
        };
        match key {
            "cb_buffer_size" => self.buffer_bytes = bytes.or(self.buffer_bytes),
            "striping_unit" => self.stripe_bytes = bytes.or(self.stripe_bytes),
            "cb_nodes" => self.aggregators = number.or(self.aggregators),
            "romio_cb_read" => self.gather_reads = choose(self.gather_reads),
            "romio_cb_write" => self.gather_writes = choose(self.gather_writes),
            "collective_buffering" => {
                // "true" only says that gathering may help, which is for the library to judge.
                let wanted = choose(None).filter(|&wanted| !wanted);
                (self.gather_reads, self.gather_writes) = (wanted, wanted);
            }
            "file_perm" => {
                self.permissions = u32::from_str_radix(&value, 8).ok().or(self.permissions)
            }
            _ => {}
        }
    }

    /// The bytes that an aggregator handles at a time, and so the alignment of its ranges.
    pub(super) fn window(&self, Placement { local, .. }: Placement) -> u64 {
        // The first stays in a core's cache between exchange and write; the second spreads the cost
        // of a round trip to a server.
        let default = if local { 512 << 10 } else { 16 << 20 };
        let bytes = self.buffer_bytes.unwrap_or(default);
        bytes.next_multiple_of(self.stripe_bytes.unwrap_or(1))
    }

    pub(super) fn aggregators(&self, placement: Placement) -> u64 {
        let (ranks, hosts) = (placement.ranks as u64, placement.hosts as u64);
        let default = if placement.local { ranks } else { hosts };
        self.aggregators.unwrap_or(default).min(ranks)
    }

    /// The hints in force, as keys and values.
    pub(super) fn describe(&self, placement: Placement) -> Vec<(&'static str, String)> {
        let spelled = |choice| match choice {
            Some(true) => "enable".to_string(),
            Some(false) => "disable".to_string(),
            None => "automatic".to_string(),
        };
        let gathers = [self.gather_reads, self.gather_writes] != [Some(false); 2];
        let mut all = vec![
            ("cb_buffer_size", self.window(placement).to_string()),
            ("cb_nodes", self.aggregators(placement).to_string()),
            ("collective_buffering", gathers.to_string()),
            ("romio_cb_read", spelled(self.gather_reads)),
            ("romio_cb_write", spelled(self.gather_writes)),
        ];
        if let Some(bytes) = self.stripe_bytes {
            all.push(("striping_unit", bytes.to_string()));
        }
        if let Some(bits) = self.permissions {
            all.push(("file_perm", format!("{bits:04o}")));
        }
        all
    }
}
