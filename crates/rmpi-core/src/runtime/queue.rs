//! The tasks that exist, and the order in which they are polled. It lies under the engine's lock.

use std::collections::VecDeque;

/// Why a task is in line.
#[derive(Clone, Copy)]
pub enum Reason {
    Woken,
    /// It waits for memory to change.
    Watching,
}

enum Stage<T> {
    Idle(T),
    Polled { was_woken: bool },
    Ended,
}

struct Row<T> {
    stage: Stage<T>,
    served: bool,
    /// By reason. The row is free only once it is in no line.
    in_line: [bool; 2],
}

/// A task's number passes to a later one, so a wake-up may come in vain.
pub struct Queue<T> {
    rows: Vec<Row<T>>,
    free: Vec<usize>,
    /// By reason, and then the served ones apart, so that finding one takes no search.
    lines: [[VecDeque<usize>; 2]; 2],
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            rows: Vec::new(),
            free: Vec::new(),
            lines: Default::default(),
        }
    }
}

impl<T> Queue<T> {
    /// The number of a new task, which the caller is polling. Numbers count up from 0.
    #[inline]
    pub fn add(&mut self, served: bool) -> usize {
        let row = Row {
            stage: Stage::Polled { was_woken: false },
            served,
            in_line: [false; 2],
        };
        let task = self.free.pop().unwrap_or(self.rows.len());
        match self.rows.get_mut(task) {
            Some(place) => *place = row,
            None => self.rows.push(row),
        }
        task
    }

    /// How many are in line: those that are not served, and those that are.
    #[inline]
    pub fn lengths(&self, reason: Reason) -> [usize; 2] {
        let [plain, served] = &self.lines[reason as usize];
        [plain.len(), served.len()]
    }

    pub fn wake(&mut self, task: usize) {
        match self.rows.get_mut(task).map(|row| &mut row.stage) {
            Some(Stage::Idle(_)) => self.line_up(task, Reason::Woken),
            // Whoever is polling it may be past the event that woke it.
            Some(Stage::Polled { was_woken }) => *was_woken = true,
            _ => {}
        }
    }

    #[inline]
    fn line_up(&mut self, task: usize, reason: Reason) {
        let row = &mut self.rows[task];
        if !std::mem::replace(&mut row.in_line[reason as usize], true) {
            self.lines[reason as usize][usize::from(row.served)].push_back(task);
        }
    }

    /// Shortens a line by one, and lends that task for a poll unless it has ended or is being polled.
    #[inline]
    pub fn take(&mut self, reason: Reason, served: bool) -> Option<T> {
        let task = self.lines[reason as usize][usize::from(served)].pop_front()?;
        let row = &mut self.rows[task];
        row.in_line[reason as usize] = false;
        match std::mem::replace(&mut row.stage, Stage::Polled { was_woken: false }) {
            Stage::Idle(work) => return Some(work),
            Stage::Polled { was_woken } => {
                let was_woken = was_woken || matches!(reason, Reason::Woken);
                row.stage = Stage::Polled { was_woken };
            }
            Stage::Ended => self.end(task),
        }
        None
    }

    /// Takes a task back after a poll, and says whether it was woken meanwhile.
    #[inline]
    pub fn give_back(&mut self, task: usize, work: T, is_watching: bool) -> bool {
        let polled = std::mem::replace(&mut self.rows[task].stage, Stage::Idle(work));
        let was_woken = matches!(polled, Stage::Polled { was_woken: true });
        if was_woken {
            self.line_up(task, Reason::Woken);
        }
        if is_watching {
            self.line_up(task, Reason::Watching);
        }
        was_woken
    }

    #[inline]
    pub fn end(&mut self, task: usize) {
        let row = &mut self.rows[task];
        row.stage = Stage::Ended;
        if row.in_line == [false; 2] {
            self.free.push(task);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wake_up_during_a_poll_is_kept_and_a_number_in_line_is_not_given_again() {
        let mut queue = Queue::default();
        let task = queue.add(false);
        queue.wake(task);
        assert!(queue.give_back(task, 'a', true));
        assert_eq!(queue.take(Reason::Watching, false), Some('a'));
        assert_eq!(queue.take(Reason::Woken, false), None);
        assert!(queue.give_back(task, 'a', true));
        assert_eq!(queue.take(Reason::Woken, false), Some('a'));
        queue.end(task);
        assert_ne!(queue.add(true), task);
        assert_eq!(queue.take(Reason::Watching, false), None);
        assert_eq!(queue.add(true), task);
    }
}
