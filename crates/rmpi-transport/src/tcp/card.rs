//! Where a rank listens, as it publishes it.

use std::net::{IpAddr, Ipv6Addr};

use crate::Peer;
use crate::roster::Roster;

/// A card with this many addresses still fits one PMI value.
pub const MAX_ADDRESSES: usize = 16;

/// Like the handshake, the layout is the same in every wire version, so that ranks of different
/// versions get far enough to name each other's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    pub port: u16,
    /// The most promising first.
    pub addresses: Vec<IpAddr>,
}

impl Card {
    pub const KEY: &str = "tcp";

    pub fn of(peer: Peer, roster: &dyn Roster) -> Result<Card, String> {
        Card::from_bytes(&roster.card(peer, Card::KEY)?).ok_or_else(|| {
            "its address card cannot be read. Build every rank against the same rmpi".into()
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let addresses = self.addresses.iter().flat_map(|address| match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        });
        let port = self.port.to_le_bytes();
        port.into_iter().chain(addresses).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Card> {
        let (port, addresses) = bytes.split_first_chunk()?;
        let (addresses @ [_, ..], []) = addresses.as_chunks::<16>() else {
            return None;
        };
        let addresses = addresses.iter().copied().map(Ipv6Addr::from);
        Some(Card {
            port: u16::from_le_bytes(*port),
            addresses: addresses.map(|address| address.to_canonical()).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_survives_publication_and_a_torn_one_is_refused() {
        let card = Card {
            port: 4321,
            addresses: vec!["192.0.2.1".parse().unwrap(), "2001:db8::1".parse().unwrap()],
        };
        let bytes = card.to_bytes();
        assert_eq!(Card::from_bytes(&bytes), Some(card));
        for len in [0, 2, 17, 33] {
            assert_eq!(Card::from_bytes(&bytes[..len]), None);
        }
    }
}
