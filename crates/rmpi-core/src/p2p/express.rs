//! The shortcuts that sends and receives try first. Each does the whole call or changes nothing, and
//! declines any rank or tag that is special or wrong.

use rmpi_datatype::Buffer;
use rmpi_transport::Peer;

use crate::engine::Key;
use crate::{Channel, Rank, Request, Tag};

impl Channel {
    /// A standard send that ends at once.
    #[inline(always)]
    pub fn send_express(&self, buffer: &Buffer, to: Rank, tag: Tag) -> bool {
        let Some(peer) = self.plain_peer(to, tag) else {
            return false;
        };
        let key = Key::new(self.context(), self.me(), tag);
        self.runtime()
            .express(
                #[inline(always)]
                |engine| engine.send_express(buffer, peer, key).then_some(()),
            )
            .is_some()
    }

    /// A receive whose message comes within a microsecond or two. Returns its size.
    #[inline(always)]
    pub fn receive_express(&self, buffer: &Buffer, from: Rank, tag: Tag) -> Option<usize> {
        let peer = self
            .plain_peer(from, tag)
            .filter(|_| self.runtime().may_spin())?;
        let key = Key::new(self.context(), from, tag);
        self.runtime().express(
            #[inline(always)]
            |engine| engine.receive_express(buffer, peer, key),
        )
    }

    /// A non-blocking receive that has only to be posted.
    #[inline(always)]
    pub fn post_express(&self, buffer: &Buffer, from: Rank, tag: Tag) -> Option<Request> {
        let (peer, key) = (
            self.plain_peer(from, tag)?,
            Key::new(self.context(), from, tag),
        );
        let id = self.runtime().express(
            #[inline(always)]
            |engine| engine.post_express(buffer, peer, key),
        )?;
        Some(Request::running(self.runtime(), id))
    }

    #[inline(always)]
    fn plain_peer(&self, rank: Rank, tag: Tag) -> Option<Peer> {
        self.destinations().get(rank.index()).filter(|_| tag.0 >= 0)
    }
}
