//! What the engine owes other threads and foreign code. It is noted under the lock and paid after
//! the lock is released, since a waker or a destructor may call back in.

use std::any::Any;
use std::mem;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::Waker;

/// Wakes one sleeping thread.
pub struct Bell(pub OwnedFd);

impl Bell {
    pub fn new() -> std::io::Result<Arc<Self>> {
        use rustix::event::{EventfdFlags, eventfd};
        Ok(Arc::new(Self(eventfd(
            0,
            EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
        )?)))
    }

    pub fn ring(&self) {
        // It fails only when the count is full, and then the bell is ringing already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        // It fails only when the bell is silent already.
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

/// How closely the service thread follows the engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attendance {
    /// It only accepts connections and answers the launcher.
    #[default]
    Parked,
    /// It drives the engine whenever the program has not for a while.
    Standby,
    /// It drives the engine.
    Driving,
}

#[derive(Default)]
pub struct Debts {
    bells: Vec<Arc<Bell>>,
    wakers: Vec<Waker>,
    garbage: Vec<Box<dyn Any + Send>>,
}

impl Debts {
    pub fn pay(self) {
        drop(self.garbage);
        self.wakers.into_iter().for_each(Waker::wake);
        self.bells.iter().for_each(|bell| bell.ring());
    }
}

#[derive(Default)]
pub struct Signals {
    /// Counts the events that a waiting thread may care about.
    epoch: u64,
    sleepers: Vec<Arc<Bell>>,
    debts: Option<Debts>,
    pub attendance: Attendance,
    pub service_bell: Option<Arc<Bell>>,
}

impl Signals {
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Something has changed: sleepers look again.
    #[inline]
    pub fn stir(&mut self) {
        self.epoch += 1;
        if self.has_sleepers() {
            self.wake_sleepers();
        }
    }

    #[cold]
    fn wake_sleepers(&mut self) {
        self.debts
            .get_or_insert_default()
            .bells
            .append(&mut self.sleepers);
    }

    #[inline]
    pub fn has_sleepers(&self) -> bool {
        !self.sleepers.is_empty()
    }

    pub fn add_sleeper(&mut self, bell: &Arc<Bell>) {
        self.sleepers.push(bell.clone());
    }

    pub fn remove_sleeper(&mut self, bell: &Arc<Bell>) {
        self.sleepers.retain(|sleeper| !Arc::ptr_eq(sleeper, bell));
    }

    /// There is work that must go on even if the program now computes.
    #[inline]
    pub fn summon(&mut self) {
        if self.attendance == Attendance::Parked {
            self.raise(Attendance::Standby);
        }
    }

    /// There is work that only the service thread will do.
    pub fn summon_now(&mut self) {
        if self.attendance != Attendance::Driving {
            self.raise(Attendance::Driving);
        }
    }

    #[cold]
    fn raise(&mut self, attendance: Attendance) {
        self.attendance = attendance;
        self.debts
            .get_or_insert_default()
            .bells
            .extend(self.service_bell.clone());
    }

    pub fn wake_later(&mut self, waker: Waker) {
        self.debts.get_or_insert_default().wakers.push(waker);
    }

    #[cold]
    pub fn drop_later(&mut self, garbage: impl Any + Send) {
        self.debts
            .get_or_insert_default()
            .garbage
            .push(Box::new(garbage));
    }

    #[inline]
    pub fn has_debts(&self) -> bool {
        self.debts.is_some()
    }

    pub fn take_debts(&mut self) -> Debts {
        mem::take(&mut self.debts).unwrap_or_default()
    }
}
