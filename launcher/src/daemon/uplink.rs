//! The daemon's end of its link to the launcher.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rmpi_job::codec::{self, Frames};

use super::port::Port;
use crate::protocol::{HEARTBEATS, Order, Report, greeting};

pub struct Uplink {
    pub input: Port,
    pub output: Port,
    frames: Frames,
    /// The interval between heartbeats, and when our next is due.
    heartbeat: Option<(Duration, Instant)>,
    missed: u32,
}

impl Uplink {
    pub fn new(input: OwnedFd, output: OwnedFd) -> Result<Uplink> {
        let (input, mut output) = (Port::new(input)?, Port::new(output)?);
        output.queue(greeting().as_bytes());
        // Until the launcher names its interval, a link that is already cut must not keep us for ever.
        let interval = Duration::from_secs(60);
        let heartbeat = Some((interval, Instant::now() + interval));
        Ok(Uplink {
            input,
            output,
            frames: Frames::default(),
            heartbeat,
            missed: 0,
        })
    }

    pub fn is_lost(&self) -> bool {
        !self.input.is_open()
    }

    pub fn report(&mut self, report: &Report) {
        match codec::frame(report) {
            Ok(frame) => self.output.queue(&frame),
            Err(error) => self.report(&Report::Failed {
                status: 1,
                reason: error.to_string(),
            }),
        }
    }

    /// The orders that have arrived, less the heartbeats.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<Vec<Order>> {
        self.missed = 0;
        self.frames.extend(self.input.read(buffer));
        let mut orders = Vec::new();
        while let Some(body) = self.frames.next_body()? {
            match codec::decode(body)? {
                Order::Heartbeat(interval) if interval == self.heartbeat.map(|(same, _)| same) => {}
                Order::Heartbeat(interval) => {
                    self.heartbeat = interval.map(|interval| (interval, Instant::now()));
                }
                order => orders.push(order),
            }
        }
        Ok(orders)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.heartbeat
            .map(|(_, due)| due)
            .filter(|_| !self.is_lost())
    }

    /// Keeps the heartbeat going and writes what it can.
    pub fn tend(&mut self) {
        if let Some((interval, due)) = &mut self.heartbeat
            && Instant::now() >= *due
        {
            *due = Instant::now() + *interval;
            self.missed += 1;
            self.report(&Report::Heartbeat);
        }
        if !self.output.flush() || self.missed > HEARTBEATS || self.is_lost() {
            self.input.close();
            self.output.close();
        }
    }
}
