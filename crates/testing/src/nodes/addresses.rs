//! The addresses of simulated pods.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use coracle_api::placement::SIMULATED_RANGE;

/// All of the range but its first and last address.
const COUNT: u32 = (1 << (32 - SIMULATED_RANGE.1)) - 2;

/// They are given out in turn, so that one comes back as late as it can.
#[derive(Default)]
pub struct Addresses {
    taken: HashSet<Ipv4Addr>,
    turn: u32,
}

impl Addresses {
    pub fn without(taken: impl Iterator<Item = Ipv4Addr>) -> Self {
        Self { taken: taken.collect(), turn: 0 }
    }

    pub fn take(&mut self) -> Option<Ipv4Addr> {
        let next = || {
            self.turn = self.turn % COUNT + 1;
            Ipv4Addr::from_bits(SIMULATED_RANGE.0.to_bits() + self.turn)
        };
        std::iter::repeat_with(next).take(COUNT as usize).find(|&address| self.taken.insert(address))
    }

    pub fn give_back(&mut self, address: Ipv4Addr) {
        self.taken.remove(&address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_in_use_is_skipped_when_the_range_wraps() {
        let mut addresses = Addresses::without([[100, 64, 0, 1].into(), [100, 64, 0, 2].into()].into_iter());
        addresses.turn = COUNT - 1;
        addresses.give_back([100, 64, 0, 2].into());
        let given = [(); 3].map(|()| addresses.take().unwrap().to_string());
        assert_eq!(given, ["100.127.255.254", "100.64.0.2", "100.64.0.3"]);
    }
}
