//! The launcher's side of PMI-1: a store of keys, and a fence.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

/// A rank that sends a longer line, or stores more, is cut off.
const MAX_LINE: usize = 4096;
const MAX_KEYS_PER_RANK: usize = 64;

#[derive(Default)]
pub(super) struct Exchange {
    /// `None` once the rank has said goodbye or gone.
    clients: Vec<Option<(UnixStream, Vec<u8>)>>,
    store: HashMap<String, String>,
    fenced: Vec<usize>,
    /// The ranks that have gone, in that order.
    departed: Vec<usize>,
}

impl Exchange {
    pub(super) fn add(&mut self, socket: UnixStream) {
        self.clients.push(Some((socket, Vec::new())));
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = (usize, &UnixStream)> {
        self.clients
            .iter()
            .enumerate()
            .filter_map(|(rank, client)| Some((rank, &client.as_ref()?.0)))
    }

    pub(super) fn departed(&self) -> &[usize] {
        &self.departed
    }

    pub(super) fn depart(&mut self, rank: usize) {
        if self.clients[rank].take().is_some() {
            self.departed.push(rank);
            self.check_fence();
        }
    }

    /// Answers what a readable socket holds.
    pub(super) fn serve(&mut self, rank: usize) {
        let Some((socket, pending)) = &mut self.clients[rank] else { return };
        let mut buffer = [0; MAX_LINE];
        match socket.read(&mut buffer) {
            Ok(len @ 1..) if pending.len() < MAX_LINE => pending.extend_from_slice(&buffer[..len]),
            _ => return self.depart(rank),
        }
        let whole =
            pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
        let requests = String::from_utf8_lossy(pending.drain(..whole).as_slice()).into_owned();
        requests.lines().for_each(|request| self.answer(rank, request));
    }

    fn answer(&mut self, rank: usize, request: &str) {
        let fields: HashMap<_, _> =
            request.split_whitespace().filter_map(|word| word.split_once('=')).collect();
        let field = |name| fields.get(name).copied().unwrap_or_default();
        match field("cmd") {
            "init" => self.reply(rank, "response_to_init rc=0 pmi_version=1 pmi_subversion=1"),
            "get_my_kvsname" => self.reply(rank, "my_kvsname rc=0 kvsname=job"),
            "get_appnum" => self.reply(rank, "appnum rc=0 appnum=0"),
            "abort" => self.depart(rank),
            "put" if self.store.len() < MAX_KEYS_PER_RANK * self.clients.len() => {
                self.store.insert(field("key").into(), field("value").into());
                self.reply(rank, "put_result rc=0");
            }
            "get" => match self.store.get(field("key")) {
                Some(value) => self.reply(rank, &format!("get_result rc=0 value={value}")),
                None => self.reply(rank, "get_result rc=1 msg=no_such_key"),
            },
            "barrier_in" if !self.fenced.contains(&rank) => {
                self.fenced.push(rank);
                self.check_fence();
            }
            "finalize" => {
                self.reply(rank, "finalize_ack rc=0");
                self.depart(rank);
            }
            _ => {
                self.reply(rank, "error rc=1 msg=scoll_run_starts_only_programs_that_use_scoll");
                self.depart(rank);
            }
        }
    }

    /// Opens the fence when all ranks have reached it, or one never will.
    fn check_fence(&mut self) {
        let reply = match self.departed.first() {
            Some(gone) => {
                format!("barrier_out rc=1 msg=rank_{gone}_left_before_the_job_had_started")
            }
            None if self.fenced.len() == self.clients.len() => "barrier_out rc=0".into(),
            None => return,
        };
        std::mem::take(&mut self.fenced).into_iter().for_each(|rank| self.reply(rank, &reply));
    }

    fn reply(&mut self, rank: usize, reply: &str) {
        if let Some((socket, _)) = &mut self.clients[rank] {
            // A rank that has gone is noticed when it is reaped.
            _ = socket.write_all(format!("cmd={reply}\n").as_bytes());
        }
    }
}
