//! The blocking, non-blocking and persistent forms of a collective.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::check::check;
use super::comparison::Comparison;
use super::dispatch::{Boxed, Runner};
use super::hierarchy::Stage;
use super::shared::{Booking, Local};
use super::team::{CollectiveCall, Team};
use super::{Collective, dispatch, hierarchy, inter, neighborhood};
use crate::comm::{Lane, Series, Tags, Turn};
use crate::{Comm, Error, ErrorClass, Request, Result, Status, Tag};

impl Comm {
    /// Runs a collective to its end. The other ranks must use this form too.
    #[inline(never)]
    pub fn run(&self, collective: &Collective) -> Result<()> {
        self.run_inline(collective)
    }

    /// [`Comm::run`], compiled anew for a caller that knows which collective it has.
    #[inline(always)]
    pub fn run_inline(&self, collective: &Collective) -> Result<()> {
        self.admit(collective)?;
        let tag = self.next_tag(Series::Blocking);
        if self.runtime().settings().check {
            self.compare_calls(collective, tag);
        }
        let call = CollectiveCall::new(&self.places().collectives, tag);
        let team = &call.everyone();
        if !(self.is_on_one_host() && Local::whole(team, collective).run(self)) {
            self.run_with_messages(team, collective);
        }
        call.outcome()
    }

    #[inline(always)]
    fn is_on_one_host(&self) -> bool {
        !self.is_inter() && self.hosts().is_one()
    }

    /// Whether a call that does not block needs a turn on a board.
    #[inline]
    fn may_take_board(&self, collective: &Collective) -> bool {
        let call = CollectiveCall::new(&self.places().collectives, Tag(0));
        match self.is_on_one_host() {
            true => Local::suits(&call.everyone(), collective),
            false => !self.is_inter() && self.hosts().local.len() > 1,
        }
    }

    #[cold]
    fn compare_calls(&self, collective: &Collective, tag: Tag) {
        (self.runtime()).block_on(Comparison::new(self, collective, tag).run());
    }

    #[inline(never)]
    fn run_with_messages(&self, team: &Team<'_>, collective: &Collective) {
        let Some(stages) = hierarchy::stages(self, team.call, collective) else {
            return self.execute(self.runtime(), team, collective);
        };
        for stage in stages.iter().flatten() {
            if !(stage.is_within_host && Local::stage(stage, collective).run(self)) {
                dispatch::execute(self.runtime(), &stage.team, &stage.collective);
            }
            stage.finish();
        }
    }

    /// Starts a collective that goes on whenever this rank waits or tests.
    pub fn start(&self, collective: Collective) -> Result<Request> {
        Ok(self.runtime().spawn(self.pending(collective, true)?))
    }

    /// Takes the collective's place in the order now, and does its work when polled. Until the
    /// future has finished, with or without an error, the buffers may be in use. The other ranks must
    /// use this form too: as it may be polled late, it holds up no other, and so takes no board.
    pub fn perform(
        &self,
        collective: Collective,
    ) -> Result<impl Future<Output = Result<Status>> + Send + use<>> {
        self.pending(collective, false)
    }

    fn pending(
        &self,
        collective: Collective,
        is_limited: bool,
    ) -> Result<impl Future<Output = Result<Status>> + Send + use<>> {
        self.admit(&collective)?;
        // `--check` insists on one order for both forms.
        let is_checked = self.runtime().settings().check;
        let tag = self.next_tag(match is_checked {
            true => Series::Blocking,
            false => Series::Nonblocking,
        });
        let compare = || Box::pin(Comparison::new(self, &collective, tag).run());
        let (comparison, comm) = (is_checked.then(compare), self.clone());
        let turn =
            (is_limited && self.may_take_board(&collective)).then(|| self.lane().next_turn());
        Ok(async move {
            let _running = match is_limited {
                true => Some(comm.admission().enter().await),
                false => None,
            };
            if let Some(comparison) = comparison {
                comparison.await;
            }
            let booking = turn.map(|turn| Booking {
                lane: comm.lane(),
                turn,
                series: Tags::FIRST_NONBLOCKING,
            });
            // Those that wait for admission stay small.
            Box::pin(comm.execute_tagged(tag, &collective, booking)).await
        })
    }

    /// Makes a collective that can be started again and again. Ranks prepare theirs in the same
    /// order, and may start them in any.
    pub fn prepare(&self, collective: Collective) -> Result<PersistentCollective> {
        check(self, &collective)?;
        Ok(PersistentCollective(Arc::new(Prepared {
            comm: self.clone(),
            tag: self.next_tag(Series::Persistent),
            takes_board: self.may_take_board(&collective),
            lane: Lane::new(self.runtime()),
            collective,
            active: AtomicBool::new(false),
        })))
    }

    /// A collective that is refused takes no place in the order.
    #[inline(always)]
    fn admit(&self, collective: &Collective) -> Result<()> {
        self.check_usable()?;
        check(self, collective)
    }

    /// Fails once the communicator has been revoked, or with `keep_going` has lost a member.
    #[inline(always)]
    fn check_usable(&self) -> Result<()> {
        (self.runtime()).check_context(self.places().collectives.context())
    }

    async fn execute_tagged(
        &self,
        tag: Tag,
        collective: &Collective,
        booking: Option<Booking<'_>>,
    ) -> Result<Status> {
        let call = CollectiveCall::new(&self.places().collectives, tag);
        let team = &call.everyone();
        match booking.filter(|_| self.is_on_one_host()) {
            Some(booking) if Local::whole(team, collective).perform(booking).await => {}
            Some(_) => self.execute(Boxed, team, collective).await,
            None => self.execute_in_stages(team, collective, booking).await,
        }
        call.outcome().map(|()| Status::EMPTY)
    }

    /// Only the first stage that suits a board takes it. Holding it for a later one would keep the
    /// next collective from starting while this one crosses the network.
    fn execute_in_stages<'a>(
        &'a self,
        team: &'a Team<'a>,
        collective: &'a Collective,
        booking: Option<Booking<'a>>,
    ) -> <Boxed as Runner<'a>>::Output {
        let stages = hierarchy::stages(self, team.call, collective);
        let suits = |it: &Stage| it.is_within_host && Local::suits(&it.team, &it.collective);
        let on_board = stages.iter().flatten().flatten().position(suits);
        if let (Some(Booking { lane, turn, .. }), None) = (booking, on_board) {
            lane.skip(turn);
        }
        let Some(stages) = stages else {
            return self.execute(Boxed, team, collective);
        };
        Boxed.run(async move {
            for (at, stage) in stages.iter().flatten().enumerate() {
                match booking.filter(|_| on_board == Some(at)) {
                    Some(booking) if Local::stage(stage, collective).perform(booking).await => {}
                    _ => dispatch::execute(Boxed, &stage.team, &stage.collective).await,
                }
                stage.finish();
            }
        })
    }

    /// `team` is everyone.
    fn execute<'a, R: Runner<'a>>(
        &'a self,
        runner: R,
        team: &'a Team<'a>,
        collective: &'a Collective,
    ) -> R::Output {
        if let Some(exchange) = neighborhood::start(self, team, collective) {
            runner.run(exchange)
        } else if self.is_inter() {
            runner.run(inter::execute(self, team.call, collective))
        } else {
            dispatch::execute(runner, team, collective)
        }
    }
}

/// A collective bound to its buffers. Clones are the same collective.
#[derive(Clone)]
pub struct PersistentCollective(Arc<Prepared>);

struct Prepared {
    comm: Comm,
    tag: Tag,
    collective: Collective,
    active: AtomicBool,
    takes_board: bool,
    /// Ranks start their persistent collectives in any order, so each has a board of its own.
    lane: Lane,
}

impl Prepared {
    async fn execute(&self, collective: &Collective, turn: Option<Turn>) -> Result<Status> {
        let (lane, series) = (&self.lane, self.tag);
        let booking = turn.map(|turn| Booking { lane, turn, series });
        self.comm
            .execute_tagged(self.tag, collective, booking)
            .await
    }
}

impl PersistentCollective {
    pub fn start(&self) -> Result<Request> {
        Ok(self.0.comm.runtime().spawn(self.perform()?))
    }

    /// Starts it on other buffers, for a caller whose buffers may move between starts and who has
    /// waited for the last one.
    pub fn start_with(&self, collective: Collective) -> Result<Request> {
        let prepared = Arc::clone(&self.0);
        prepared.comm.admit(&collective)?;
        let turn = (prepared.comm.may_take_board(&collective)).then(|| prepared.lane.next_turn());
        let work = async move { prepared.execute(&collective, turn).await };
        Ok(self.0.comm.runtime().spawn(work))
    }

    /// One start, as [`Comm::perform`] would make it.
    pub fn perform(&self) -> Result<impl Future<Output = Result<Status>> + Send + use<>> {
        let prepared = Arc::clone(&self.0);
        prepared.comm.check_usable()?;
        if prepared.active.swap(true, Ordering::Acquire) {
            let name = prepared.collective.name();
            let message = format!(
                "this persistent {name} is still active: wait for it before starting it again"
            );
            return Err(Error::new(ErrorClass::Request, message));
        }
        let turn = prepared.takes_board.then(|| prepared.lane.next_turn());
        Ok(async move {
            let outcome = prepared.execute(&prepared.collective, turn).await;
            prepared.active.store(false, Ordering::Release);
            outcome
        })
    }
}
