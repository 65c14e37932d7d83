//! How two ranks prove the job's key to each other, and agree on one connection.
//!
//! They take turns to send greetings of a fixed size. Each bears a code that covers its fields and
//! the other side's nonce, so from the second on it cannot be a replay. Several connections may be
//! under way between two ranks; the lower rank chooses one, by answering there alone a greeting
//! that is no replay.

use bytemuck::{Pod, Zeroable};
use hmac::{Hmac, Mac};
use sha2::Sha256;

const MAGIC: [u8; 8] = *b"scoll\0\0\x01";

type Nonce = [u8; 16];

/// A secret that only the ranks of a job know.
#[derive(Clone)]
pub(crate) struct Key([u8; 32]);

impl Key {
    /// A key that only those who know both `secret` and `salt` can make.
    pub(crate) fn derive(secret: &[u8], salt: &[u8]) -> Self {
        Self(keyed(secret).chain_update(salt).finalize().into_bytes().into())
    }

    /// A word that depends on the key, but does not give it away.
    pub(crate) fn word(&self, label: &str) -> String {
        let words: [u128; 2] = bytemuck::cast(Self::derive(&self.0, label.as_bytes()).0);
        format!("{:032x}", words[0])
    }
}

fn keyed(secret: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(secret).expect("HMAC takes a key of any length")
}

/// What a connection is for. Two ranks have at most one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Start,
    Lifeline,
    Messages,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Greeting {
    fields: Fields,
    code: [u8; 32],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Fields {
    magic: [u8; 8],
    from: u32,
    to: u32,
    purpose: u32,
    step: u32,
    nonce: Nonce,
}

static_assertions::assert_eq_size!(Greeting, [u8; 72]);

/// What follows a greeting that was in order.
pub(crate) enum Next {
    Answer(Greeting),
    /// If no connection has been chosen yet, this answer chooses this one.
    Choose(Greeting),
    Chosen,
}

/// One side of one connection.
pub(crate) struct Handshake {
    key: Key,
    own: u32,
    nonce: Nonce,
    /// Known from the start to the side that dials.
    other: Option<(u32, Purpose)>,
    /// The greetings that have passed, in both directions.
    steps: u32,
}

impl Handshake {
    pub(crate) fn new(key: &Key, own: usize, nonce: Nonce) -> Self {
        Self { key: key.clone(), own: own as u32, nonce, other: None, steps: 0 }
    }

    /// The rank at the other end, once it has been dialled or has shown the key.
    pub(crate) fn other(&self) -> Option<(usize, Purpose)> {
        self.other.map(|(peer, purpose)| (peer as usize, purpose))
    }

    /// The first greeting of the side that dials.
    pub(crate) fn dial(&mut self, peer: usize, purpose: Purpose) -> Greeting {
        self.other = Some((peer as u32, purpose));
        self.greet(peer as u32, purpose, Nonce::default())
    }

    fn code(&self, fields: &Fields, challenge: Nonce) -> Hmac<Sha256> {
        keyed(&self.key.0).chain_update(bytemuck::bytes_of(fields)).chain_update(challenge)
    }

    fn greet(&mut self, to: u32, purpose: Purpose, challenge: Nonce) -> Greeting {
        self.steps += 1;
        let (from, purpose, step, nonce) = (self.own, purpose as u32, self.steps, self.nonce);
        let fields = Fields { magic: MAGIC, from, to, purpose, step, nonce };
        Greeting { fields, code: self.code(&fields, challenge).finalize().into_bytes().into() }
    }

    /// `None` if the greeting is not the one due from a rank of this job, which has `size` ranks.
    pub(crate) fn receive(
        &mut self,
        Greeting { fields, code }: Greeting,
        size: usize,
    ) -> Option<Next> {
        let challenge = if self.steps == 0 { Nonce::default() } else { self.nonce };
        self.code(&fields, challenge).verify_slice(&code).ok()?;
        let Fields { magic, from, to, purpose, step, nonce } = fields;
        let purpose =
            *[Purpose::Start, Purpose::Lifeline, Purpose::Messages].get(purpose as usize)?;
        let is_due = (magic, to, step) == (MAGIC, self.own, self.steps + 1)
            && from != to
            && (from as usize) < size
            && *self.other.get_or_insert((from, purpose)) == (from, purpose);
        self.steps += 1;
        is_due.then(|| match step {
            2.. if to < from => Next::Choose(self.greet(from, purpose, nonce)),
            3.. => Next::Chosen,
            _ => Next::Answer(self.greet(from, purpose, nonce)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(secret: &str, own: usize, nonce: u8) -> Handshake {
        Handshake::new(&Key::derive(secret.as_bytes(), b""), own, [nonce; 16])
    }

    /// What each side said in turn: `a` for an answer, `c` for a choice, `!` for chosen, `x` for no.
    fn talk(mut sides: [Handshake; 2], peer: usize) -> String {
        let (mut greeting, mut said) = (sides[0].dial(peer, Purpose::Messages), String::new());
        loop {
            sides.swap(0, 1);
            let letter;
            (greeting, letter) = match sides[0].receive(greeting, 4) {
                Some(Next::Answer(next)) => (next, 'a'),
                Some(Next::Choose(next)) => (next, 'c'),
                Some(Next::Chosen) => return said + "!",
                None => return said + "x",
            };
            said.push(letter);
        }
    }

    #[test]
    fn the_lower_rank_chooses_whoever_dials() {
        assert_eq!(talk([side("key", 1, 1), side("key", 3, 2)], 3), "ac!");
        assert_eq!(talk([side("key", 3, 1), side("key", 1, 2)], 1), "aac!");
    }

    #[test]
    fn another_key_or_another_rank_gets_no_answer() {
        assert_eq!(talk([side("key", 1, 1), side("other", 3, 2)], 3), "x");
        assert_eq!(talk([side("key", 1, 1), side("key", 2, 2)], 3), "x");
        assert_eq!(talk([side("key", 4, 1), side("key", 2, 2)], 2), "x");
    }

    #[test]
    fn a_recorded_conversation_cannot_be_played_again() {
        let (mut dialler, mut listener) = (side("key", 1, 1), side("key", 3, 2));
        let first = dialler.dial(3, Purpose::Messages);
        let Some(Next::Answer(second)) = listener.receive(first, 4) else { panic!() };
        let Some(Next::Choose(third)) = dialler.receive(second, 4) else { panic!() };
        let mut later = side("key", 3, 9);
        assert!(later.receive(first, 4).is_some() && later.receive(third, 4).is_none());
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz {
    use super::*;

    /// The bytes are greetings to a rank that listens. Those with an odd first byte of their code
    /// are given the right one, and no other may get an answer.
    pub fn handshake(bytes: &[u8]) {
        let mut listener = Handshake::new(&Key::derive(b"key", b""), 1, [7; 16]);
        for greeting in bytes.chunks_exact(size_of::<Greeting>()) {
            let Greeting { mut fields, mut code } = bytemuck::pod_read_unaligned(greeting);
            let has_key = code[0] % 2 == 1;
            if has_key {
                fields.magic = MAGIC;
                let challenge = if listener.steps == 0 { Nonce::default() } else { listener.nonce };
                code = listener.code(&fields, challenge).finalize().into_bytes().into();
            }
            let Some(next) = listener.receive(Greeting { fields, code }, 4) else { return };
            assert!(has_key && listener.other().is_some_and(|(peer, _)| peer < 4 && peer != 1));
            if !matches!(next, Next::Answer(_)) {
                return assert_eq!(fields.step, 3);
            }
        }
    }
}
