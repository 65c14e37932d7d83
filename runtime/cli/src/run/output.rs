//! Passes the ranks' output on in whole lines.

use std::io::{ErrorKind, PipeReader, Read, Write};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};

/// A longer line is passed on in parts, so that a rank that prints no newline takes no more memory.
const MAX_LINE: usize = 1 << 20;

struct Source {
    pipe: PipeReader,
    rank: usize,
    sink: usize,
    partial: Vec<u8>,
}

struct Sink<'a> {
    out: &'a mut dyn Write,
    /// The rank whose last line had no end.
    open: Option<usize>,
}

impl Sink<'_> {
    fn write(&mut self, rank: usize, text: &[u8], is_last: bool) -> std::io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        if self.open.take().is_some_and(|other| other != rank) {
            self.out.write_all(b"\n")?;
        }
        self.open = (is_last && !text.ends_with(b"\n")).then_some(rank);
        self.out.write_all(text)?;
        self.out.flush()
    }
}

/// Copies until every pipe is closed. If a sink fails, its pipes are closed, so the ranks see what
/// they would have seen had they written to it themselves.
pub(super) fn copy_lines(
    pipes: Vec<[PipeReader; 2]>,
    mut stdout: impl Write,
    mut stderr: impl Write,
) -> Result<()> {
    let mut sinks = [Sink { out: &mut stdout, open: None }, Sink { out: &mut stderr, open: None }];
    let mut sources = Vec::new();
    for (rank, pair) in pipes.into_iter().enumerate() {
        sources.extend(pair.into_iter().enumerate().map(|(sink, pipe)| Source {
            pipe,
            rank,
            sink,
            partial: Vec::new(),
        }));
    }
    let (mut buffer, mut outcome) = (vec![0; 64 << 10], Ok(()));
    while !sources.is_empty() {
        let mut watched: Vec<_> =
            sources.iter().map(|source| PollFd::new(&source.pipe, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, None))?;
        let mut ready =
            Vec::from_iter(watched.iter().map(|one| !one.revents().is_empty())).into_iter();
        sources.retain_mut(|source| {
            if ready.next() != Some(true) {
                return true;
            }
            let len = match source.pipe.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => return true,
                read => read.unwrap_or(0),
            };
            let held = source.partial.len();
            source.partial.extend_from_slice(&buffer[..len]);
            let whole = match buffer[..len].iter().rposition(|&byte| byte == b'\n') {
                Some(newline) => held + newline + 1,
                None if len == 0 || held >= MAX_LINE => held + len,
                None => 0,
            };
            let written = sinks[source.sink].write(
                source.rank,
                source.partial.drain(..whole).as_slice(),
                len == 0,
            );
            let goes_on = written.is_ok() && len > 0;
            outcome = std::mem::replace(&mut outcome, Ok(())).and(written);
            goes_on
        });
    }
    outcome.context("passing on the ranks' output")
}
