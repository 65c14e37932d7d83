//! The thread that carries out other nodes' puts, gets and atomics while the program computes.

use std::io::{self, BufReader, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use rustix::event::{Timespec, epoll};
use scoll::active::Strides;
use scoll::{Span, SpanMut};
use slab::Slab;

use super::rdma::{Rdma, Served};
use super::wire::{self, Line, Request, receive_buffered, receive_value};
use crate::endpoint::Endpoint;
use crate::net::Connector;
use crate::symmetric::copy::copy_strided;
use crate::symmetric::helper::Stop;
use crate::symmetric::mapping::Mapping;

/// The most requests of one peer before the others get their turn.
const BURST: usize = 64;

pub(super) struct Server {
    pub(super) rdma: Option<Arc<Rdma>>,
    pub(super) mapping: Arc<Mapping>,
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) connector: Connector,
    pub(super) epoll: OwnedFd,
}

struct Client {
    reader: BufReader<Line>,
    queue: Option<Served>,
}

impl Server {
    pub(super) fn run(mut self, stop: &Arc<Stop>) {
        // `ready` has the clients with requests, in the socket or already in the buffer.
        let (mut clients, mut ready) = (Slab::new(), Vec::new());
        while !stop.is_due() {
            let limit = Duration::from_secs(ready.is_empty().into());
            for (_, _, opened) in
                self.connector.step(&[self.epoll.as_fd(), stop.descriptor.as_fd()], limit)
            {
                let (stop, entry) = (stop.clone(), clients.vacant_entry());
                let key = epoll::EventData::new_u64(entry.key() as u64);
                let line = opened
                    .ok()
                    .and_then(|opened| Line::new(opened.stream, move || stop.is_due()).ok());
                if let Some(line) = line.filter(|line| {
                    epoll::add(&self.epoll, &line.stream, key, epoll::EventFlags::IN).is_ok()
                }) {
                    entry.insert(Client { reader: BufReader::new(line), queue: None });
                }
            }
            let mut events = [MaybeUninit::uninit(); 64];
            if let Ok((events, _)) =
                epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()))
            {
                ready.extend(events.iter().map(|event| { event.data }.u64() as usize));
            }
            ready.sort_unstable();
            ready.dedup();
            ready.retain(|&key| {
                // Whoever breaks off or asks for nonsense is hung up on.
                let has_more = self.serve(&mut clients[key]);
                has_more.unwrap_or_else(|_| {
                    _ = epoll::delete(&self.epoll, &clients.remove(key).reader.get_ref().stream);
                    false
                })
            });
        }
    }

    /// Says whether more requests have been read already.
    fn serve(&self, client: &mut Client) -> io::Result<bool> {
        for _ in 0..BURST {
            let request = receive_value(&mut client.reader)?;
            self.answer(client, request)?;
            if client.reader.buffer().is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn answer(&self, Client { reader, queue }: &mut Client, request: Request) -> io::Result<()> {
        let (node, nonsense) = (&self.endpoint.node, ErrorKind::InvalidData);
        let bytes =
            |len| self.mapping.bytes(node.index, request.at as usize, len).or(Err(nonsense));
        let len = request.values[0] as usize;
        // Requests take effect in their order.
        std::sync::atomic::fence(Release);
        match request.kind {
            wire::PUT => receive_buffered(reader, bytes(len)?)?,
            wire::GET => return reader.get_mut().send(&[], *bytes(len)?),
            wire::SCATTER | wire::GATHER => {
                let (by, count) = request.strides().ok_or(nonsense)?;
                let (memory, mut packed) =
                    (bytes(by.extent(by.source, count))?, vec![0u8; count * by.element]);
                let packed = SpanMut::new(&mut packed);
                if request.kind == wire::GATHER {
                    copy_strided(packed, *memory, by, count);
                    return reader.get_mut().send(&[], *packed);
                }
                receive_buffered(reader, packed)?;
                let by = Strides { source: by.target, target: by.source, ..by };
                copy_strided(memory, *packed, by, count);
            }
            wire::ATOMIC | wire::POST => {
                let (word, operation) = request.operation().ok_or(nonsense)?;
                let old = self.mapping.atomic(node.index, word, operation).or(Err(nonsense))?;
                if request.kind == wire::ATOMIC {
                    reader.get_mut().send(&old.to_ne_bytes(), Span::EMPTY)?;
                }
            }
            wire::FLUSH => return reader.get_mut().send(&[0; 8], Span::EMPTY),
            wire::CONNECT => *queue = Some(self.rdma.as_ref().ok_or(nonsense)?.accept(reader)?),
            _ => return Err(nonsense.into()),
        }
        node.doorbell.wake(node.index);
        Ok(())
    }
}
