//! Open MPI's `btl_openib_receive_queues`: colons separate queues, and commas their fields.

use std::ops::RangeInclusive;

use super::Value;

const MAX_QUEUES: usize = 16;
/// A buffer must at least hold the headers of a message.
const BUFFER_BYTES: RangeInclusive<u32> = 64..=1 << 30;
const MAX_BUFFERS: u32 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReceiveQueues {
    /// At least one, smallest buffers first.
    pub queues: Vec<Queue>,
    /// The user wrote `X` queues, which are served as `S`.
    pub was_xrc: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    pub buffer_bytes: u32,
    pub buffers: u32,
    /// Refill when this few buffers are posted. Less than `buffers`.
    pub low_watermark: u32,
    pub kind: QueueKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    PerPeer {
        /// Credits owed before a credit message is sent. From 1 to `buffers`.
        credit_window: u32,
        /// Buffers kept for credit messages. At least 1.
        reserved: u32,
    },
    Shared {
        /// Sends that a sender may have outstanding. At least 1.
        max_pending_sends: u32,
        /// Buffers posted at first. From 1 to `buffers`.
        initial_buffers: u32,
        /// The level at which the posted count doubles. At most `initial_buffers`.
        growth_level: u32,
    },
}

impl Value for ReceiveQueues {
    fn parse(text: &str) -> Result<ReceiveQueues, String> {
        let text = text.to_ascii_uppercase();
        let parts: Vec<&str> = text.split(':').map(str::trim).collect();
        if parts.len() > MAX_QUEUES {
            return Err(format!(
                "{} queues are past the limit of {MAX_QUEUES}",
                parts.len()
            ));
        }
        let parse = |(index, part): (usize, &&str)| {
            parse_queue(part).map_err(|reason| format!("in queue {}, {reason}", index + 1))
        };
        let mut queues: Vec<Queue> = parts
            .iter()
            .enumerate()
            .map(parse)
            .collect::<Result<_, _>>()?;
        let xrc = parts.iter().filter(|part| part.starts_with('X')).count();
        if xrc != 0 && xrc != parts.len() {
            return Err("X queues cannot be mixed with P or S queues; write S for X".into());
        }
        queues.sort_by_key(|queue| queue.buffer_bytes);
        Ok(ReceiveQueues {
            queues,
            was_xrc: xrc != 0,
        })
    }
}

fn parse_queue(text: &str) -> Result<Queue, String> {
    let fields = Fields(text.split(',').map(str::trim).collect());
    let letter = fields.0[0];
    let most_fields = match letter {
        "P" => 5,
        "S" | "X" => 6,
        other => return Err(format!("the type is {other:?}, and must be P, S or X")),
    };
    if fields.0.len() - 1 > most_fields {
        let extra = most_fields + 1;
        return Err(format!(
            "field {extra} is one too many: {letter} takes {most_fields}"
        ));
    }
    let buffer_bytes = fields.read(1, "buffer size", None, BUFFER_BYTES)?;
    let buffers = fields.read(2, "number of buffers", None, 1..=MAX_BUFFERS)?;
    let usual_low = (buffers - buffers / 4).min(buffers - 1);
    let low_watermark = fields.read(3, "low watermark", Some(usual_low), 0..=buffers - 1)?;
    let some = 1..=MAX_BUFFERS * 2;
    let kind = if letter == "P" {
        let usual_window = 2 * (buffers - low_watermark);
        // A sender that is owed every buffer would wait for ever for a larger window to fill.
        let credit_window = fields
            .read(4, "credit window", Some(usual_window), some.clone())?
            .min(buffers);
        let usual_reserved = 2 * buffers / credit_window;
        let reserved = fields.read(5, "reserved buffers", Some(usual_reserved), some)?;
        QueueKind::PerPeer {
            credit_window,
            reserved,
        }
    } else {
        let quarter = |count: u32| Some((count / 4).max(1));
        let max_pending_sends =
            fields.read(4, "outstanding sends", quarter(low_watermark), some)?;
        let initial_buffers = fields.read(5, "initial buffers", quarter(buffers), 1..=buffers)?;
        let usual_level = quarter(initial_buffers - initial_buffers / 4);
        let growth_level = fields.read(6, "growth level", usual_level, 0..=initial_buffers)?;
        QueueKind::Shared {
            max_pending_sends,
            initial_buffers,
            growth_level,
        }
    };
    Ok(Queue {
        buffer_bytes,
        buffers,
        low_watermark,
        kind,
    })
}

/// The type of a queue, then its fields from 1.
struct Fields<'a>(Vec<&'a str>);

impl Fields<'_> {
    fn read(
        &self,
        number: usize,
        meaning: &str,
        default: Option<u32>,
        range: RangeInclusive<u32>,
    ) -> Result<u32, String> {
        let Some(text) = self.0.get(number).filter(|text| !text.is_empty()) else {
            return default.ok_or_else(|| format!("field {number} ({meaning}) is missing"));
        };
        text.parse()
            .ok()
            .filter(|value| range.contains(value))
            .ok_or_else(|| {
                let (least, most) = range.into_inner();
                format!("field {number} ({meaning}) is {text}, and must be from {least} to {most}")
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(text: &str) -> Queue {
        ReceiveQueues::parse(text).unwrap().queues[0]
    }

    #[test]
    fn missing_fields_take_open_mpi_s_defaults() {
        let queue = only("P,65536,1024,1008,64");
        assert_eq!(
            (queue.buffer_bytes, queue.buffers, queue.low_watermark),
            (65536, 1024, 1008)
        );
        assert_eq!(
            queue.kind,
            QueueKind::PerPeer {
                credit_window: 64,
                reserved: 32
            }
        );
        let expected = QueueKind::Shared {
            max_pending_sends: 48,
            initial_buffers: 64,
            growth_level: 12,
        };
        assert_eq!(only("s, 128, 256").kind, expected);
    }

    #[test]
    fn the_credit_window_never_passes_the_buffers() {
        assert_eq!(
            only("P,128,4,1").kind,
            QueueKind::PerPeer {
                credit_window: 4,
                reserved: 2
            }
        );
    }

    #[test]
    fn queues_are_sorted_and_x_is_shared() {
        let parsed = ReceiveQueues::parse("X,4096,8:X,128,8").unwrap();
        assert!(parsed.was_xrc);
        assert_eq!(parsed.queues[0], only("S,128,8"));
    }

    #[test]
    fn a_mistake_names_its_field() {
        for (text, expected) in [
            ("P,128", "queue 1, field 2 (number of buffers) is missing"),
            ("P,128,8:S,big,8", "queue 2, field 1 (buffer size)"),
            (
                "P,128,8,8",
                "field 3 (low watermark) is 8, and must be from 0 to 7",
            ),
            ("P,128,8,4,0", "field 4 (credit window)"),
            ("P,128,8,4,2,1,1", "field 6 is one too many"),
            ("S,128,8,4,2,9", "field 5 (initial buffers)"),
            ("Q,128,8", "must be P, S or X"),
            ("X,128,8:P,256,8", "cannot be mixed"),
        ] {
            let error = ReceiveQueues::parse(text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
