//! Idle connections along a binary tree of the nodes, which carry the news of lost ranks to all.
//! Because they are idle, the kernel's keepalive finds a host that has fallen silent.

use std::collections::HashSet;
use std::net::TcpStream;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use scoll::Departure;

use crate::health::{Failures, Loss};
use crate::net::Broken;

/// The last word of a rank that leaves. Each other word is a loss.
const GOODBYE: u32 = 0;
const WORD: usize = size_of::<u32>();

struct Line {
    peer: usize,
    stream: Arc<TcpStream>,
    /// What has come of the next word.
    partial: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Keepalives {
    lines: Vec<Line>,
    /// The lost ranks of which the neighbours have been told.
    announced: HashSet<usize>,
}

impl Line {
    /// Takes in what the neighbour has said, and returns whether it may say more.
    fn listen(&mut self, failures: &Failures) -> bool {
        let mut buffer = [0; 256];
        loop {
            let broken = match rustix::net::recv(&self.stream, &mut buffer, RecvFlags::empty()) {
                Err(Errno::AGAIN | Errno::INTR) => return true,
                Err(error) => Some(Broken::from(error)),
                Ok((0, _)) => Some(Departure::Died.into()),
                Ok((len, _)) => {
                    self.partial.extend(&buffer[..len]);
                    None
                }
            };
            if let Some(broken) = broken {
                failures.record(self.peer, broken);
                return false;
            }
            while let Some(&word) = self.partial.first_chunk::<WORD>() {
                self.partial.drain(..WORD);
                match u32::from_ne_bytes(word) {
                    GOODBYE => return false,
                    loss => failures.add(Loss(loss)),
                }
            }
        }
    }
}

impl Keepalives {
    pub(super) fn add(&mut self, peer: usize, stream: TcpStream) {
        self.lines.push(Line { peer, stream: Arc::new(stream), partial: Vec::new() });
    }

    pub(super) fn streams(&self) -> Vec<Arc<TcpStream>> {
        self.lines.iter().map(|line| line.stream.clone()).collect()
    }

    /// Takes in what the neighbours have said, and passes on the losses that are new.
    pub(super) fn tend(&mut self, failures: &Failures) {
        self.lines.retain_mut(|line| line.listen(failures));
        if failures.check().is_err() && !self.lines.is_empty() {
            // The first goes first, since errors name it.
            let later = failures.lost().map(|rank| Loss::new(rank, Departure::Died));
            let all = [failures.first()].into_iter().chain(later);
            let news = all.filter(|loss| self.announced.insert(loss.rank()));
            let news = Vec::from_iter(news.map(|loss| loss.0));
            self.say(&news);
        }
    }

    fn say(&self, words: &[u32]) {
        for line in self.lines.iter().filter(|_| !words.is_empty()) {
            // A neighbour that cannot hear it is gone itself.
            _ = rustix::net::send(&line.stream, bytemuck::cast_slice(words), SendFlags::NOSIGNAL);
        }
    }

    pub(super) fn close(&mut self, failures: &Failures) {
        self.tend(failures);
        self.say(&[GOODBYE]);
        self.lines.clear();
    }
}
