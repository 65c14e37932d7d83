//! The launcher's side of PMI-1: a store of keys, and a fence.
//!
//! A rank's socket stays open after its goodbye, since its script may run another program.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

/// A rank that sends a longer line, or stores more, is cut off.
const MAX_LINE: usize = 4096;
const MAX_KEYS: usize = 1 << 20;

struct Client {
    /// `None` once the rank has gone.
    socket: Option<UnixStream>,
    /// The start of a request.
    pending: Vec<u8>,
    application: usize,
    abort_status: Option<u8>,
}

#[derive(Default)]
pub(super) struct Exchange {
    clients: Vec<Client>,
    store: HashMap<String, String>,
    fenced: Vec<usize>,
    /// The ranks that have said goodbye, aborted or gone, in that order.
    departed: Vec<usize>,
}

impl Exchange {
    pub(super) fn add(&mut self, socket: UnixStream, application: usize) {
        let socket = Some(socket);
        self.clients.push(Client { socket, pending: Vec::new(), application, abort_status: None });
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = (usize, &UnixStream)> {
        let clients = self.clients.iter().enumerate();
        clients.filter_map(|(rank, client)| Some((rank, client.socket.as_ref()?)))
    }

    pub(super) fn departed(&self) -> &[usize] {
        &self.departed
    }

    /// The status with which the rank has asked for the end of the job, if it has.
    pub(super) fn abort_status(&self, rank: usize) -> Option<u8> {
        self.clients[rank].abort_status
    }

    fn depart(&mut self, rank: usize) {
        if !self.departed.contains(&rank) {
            self.departed.push(rank);
        }
    }

    /// Notes that no program of the rank will speak again.
    pub(super) fn close(&mut self, rank: usize) {
        self.clients[rank].socket = None;
        self.depart(rank);
        self.check_fence();
    }

    /// Answers what the rank's socket holds.
    pub(super) fn serve(&mut self, rank: usize) {
        let Client { socket: Some(socket), pending, .. } = &mut self.clients[rank] else { return };
        let mut buffer = [0; MAX_LINE];
        match rustix::net::recv(socket, &mut buffer, RecvFlags::DONTWAIT) {
            Ok((len @ 1.., _)) if pending.len() < MAX_LINE => {
                pending.extend_from_slice(&buffer[..len])
            }
            Err(Errno::AGAIN | Errno::INTR) => return,
            _ => return self.close(rank),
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
            "init" if self.abort_status(rank).is_none() => {
                self.departed.retain(|&other| other != rank);
                self.fenced.retain(|&other| other != rank);
                self.reply(rank, "response_to_init rc=0 pmi_version=1 pmi_subversion=1");
            }
            // The job is about to end, and the next program of the rank's script is not to start.
            "init" => {}
            "get_my_kvsname" => self.reply(rank, "my_kvsname rc=0 kvsname=job"),
            "get_appnum" => {
                self.reply(rank, &format!("appnum rc=0 appnum={}", self.clients[rank].application))
            }
            "put" if self.store.len() < MAX_KEYS => {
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
            "abort" => {
                self.clients[rank]
                    .abort_status
                    .get_or_insert(field("exitcode").parse().unwrap_or(1));
                self.depart(rank);
            }
            _ => {
                self.reply(rank, "error rc=1 msg=scoll_run_starts_only_programs_that_use_scoll");
                self.close(rank);
            }
        }
    }

    /// Opens the fence when all ranks have reached it, or one never will.
    fn check_fence(&mut self) {
        let reply = match self.departed.iter().find(|&&rank| self.clients[rank].socket.is_none()) {
            Some(gone) => {
                format!("barrier_out rc=1 msg=rank_{gone}_left_before_the_job_had_started")
            }
            None if self.fenced.len() == self.clients.len() => "barrier_out rc=0".into(),
            None => return,
        };
        std::mem::take(&mut self.fenced).into_iter().for_each(|rank| self.reply(rank, &reply));
    }

    fn reply(&self, rank: usize, reply: &str) {
        if let Some(socket) = &self.clients[rank].socket {
            // A rank that has gone is noticed when it is reaped.
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            _ = rustix::net::send(socket, format!("cmd={reply}\n").as_bytes(), flags);
        }
    }
}
