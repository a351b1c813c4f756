//! Sends, receives and probes.

use rmpi_core::{Mode, Rank, Result, Status, Tag};
use rmpi_datatype::Buffer;

use super::request::Started;
use super::{Comm, Request};
use crate::objects::{Given, Polled, Proxy, Returned, give, polled};
use crate::table::rows;

pub type Channel = Comm;
pub type Message = Proxy<rmpi_core::Message>;
pub type Turn = Proxy<rmpi_core::Turn>;
type Claimed = Given<rmpi_core::Message>;

rows! {
    in channel;
    impl Channel {
        pub fn send(&self as comm, buffer: &Buffer, to: Rank, tag: Tag, mode: Mode) -> Result<()> =
            comm.channel().send(&buffer, to, tag, mode);
        pub fn isend(&self as comm, buffer: &Buffer, to: Rank, tag: Tag, mode: Mode) -> Started =
            comm.channel().isend(&buffer, to, tag, mode).map(give);
        pub fn recv(&self as comm, buffer: &Buffer, from: Rank, tag: Tag) -> Result<Status> =
            comm.channel().recv(&buffer, from, tag);
        pub fn irecv(&self as comm, buffer: &Buffer, from: Rank, tag: Tag) -> Started =
            comm.channel().irecv(&buffer, from, tag).map(give);
        pub fn sendrecv(
            &self as comm, send: &Buffer, to: Rank, send_tag: Tag, recv: &Buffer, from: Rank, recv_tag: Tag
        ) -> Result<Status> = comm.channel().sendrecv(&send, to, send_tag, &recv, from, recv_tag);
        pub fn sendrecv_replace(
            &self as comm, buffer: &Buffer, to: Rank, send_tag: Tag, from: Rank, recv_tag: Tag
        ) -> Result<Status> = comm.channel().sendrecv_replace(&buffer, to, send_tag, from, recv_tag);
        pub fn probe(&self as comm, from: Rank, tag: Tag) -> Result<Status> =
            comm.channel().probe(from, tag);
        pub fn iprobe(&self as comm, from: Rank, tag: Tag) -> Result<Option<Status>> =
            comm.channel().iprobe(from, tag);
        pub fn mprobe(&self as comm, from: Rank, tag: Tag) -> Result<Claimed> =
            comm.channel().mprobe(from, tag).map(give);
        pub fn improbe(&self as comm, from: Rank, tag: Tag) -> Result<Option<Claimed>> =
            comm.channel().improbe(from, tag).map(|it| it.map(give));
        pub fn next_turn(&self as comm, from: Rank, tag: Tag) -> Result<Given<rmpi_core::Turn>> =
            comm.channel().next_turn(from, tag).map(give);
        pub fn give_back(&self as comm, turn: Turn, status: Status, payload: Vec<u8>) -> () =
            comm.channel().give_back(*turn, status, payload);
        fn watch(&self as comm, from: Rank, tag: Tag) -> Polled<Result<Status>> = {
            let channel = comm.channel().clone();
            polled(async move { channel.arrival(from, tag).await })
        };
        fn watch_and_claim(&self as comm, from: Rank, tag: Tag) -> Polled<Result<Claimed>> = {
            let channel = comm.channel().clone();
            polled(async move { channel.message(from, tag).await.map(give) })
        };
    }
    impl Message {
        pub fn status(&self as message) -> Status = message.status();
        pub fn turn(&self as message) -> Given<rmpi_core::Turn> = give(message.turn());
        fn receive_into(message: Returned<rmpi_core::Message>, buffer: &Buffer) -> Given<rmpi_core::Request> =
            give(message.receive(&buffer));
    }
}

impl Channel {
    pub async fn arrival(&self, from: Rank, tag: Tag) -> Result<Status> {
        self.watch(from, tag).outcome().await
    }

    pub async fn message(&self, from: Rank, tag: Tag) -> Result<Message> {
        self.watch_and_claim(from, tag).outcome().await
    }
}

impl Message {
    pub fn receive(self, buffer: &Buffer) -> Request {
        Self::receive_into(self.returned(), buffer)
    }
}
