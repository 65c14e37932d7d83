//! Idle connections along a binary tree of the nodes, which carry the news of a casualty to all.
//! Because they are idle, the kernel's keepalive finds a host that has fallen silent.

use std::net::TcpStream;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use scoll::Departure;

use super::Fates;
use super::notes::Casualty;
use crate::net::Broken;

/// What a rank says when it leaves in good order.
const GOODBYE: Casualty = Casualty(0);

#[derive(Default)]
pub(super) struct Lifelines {
    lines: Vec<(usize, Arc<TcpStream>)>,
    /// Each line carries one word in each direction, and no more.
    has_spoken: bool,
}

impl Lifelines {
    pub(super) fn add(&mut self, peer: usize, stream: TcpStream) {
        self.lines.push((peer, Arc::new(stream)));
    }

    pub(super) fn streams(&self) -> Vec<Arc<TcpStream>> {
        self.lines.iter().map(|(_, stream)| stream.clone()).collect()
    }

    /// Takes in what the neighbours have said, and passes on any casualty.
    pub(super) fn tend(&mut self, fates: &Fates) {
        self.lines.retain(|(peer, stream)| {
            let mut word = [0; 4];
            match rustix::net::recv(stream, &mut word, RecvFlags::empty()) {
                Err(Errno::AGAIN | Errno::INTR) => return true,
                Ok((4, _)) => fates.mourn(Casualty(u32::from_ne_bytes(word))),
                Ok(_) => fates.record(*peer, Departure::Died.into()),
                Err(error) => fates.record(*peer, Broken::from(error)),
            }
            false
        });
        if fates.check().is_err() {
            self.say(fates.casualty());
        }
    }

    fn say(&mut self, word: Casualty) {
        if !std::mem::replace(&mut self.has_spoken, true) {
            for (_, stream) in &self.lines {
                // A neighbour that cannot hear it is gone itself.
                _ = rustix::net::send(stream, &word.0.to_ne_bytes(), SendFlags::NOSIGNAL);
            }
        }
    }

    pub(super) fn cut(&mut self, fates: &Fates) {
        self.tend(fates);
        self.say(GOODBYE);
        self.lines.clear();
    }
}
