//! Passes the ranks' output on, so that lines stay whole and yet a prompt shows at once.
//!
//! A line with no end is shown after a moment. Other ranks' lines then wait for its end, but not
//! for long: after that it is broken off.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

/// How long a line with no end is held back.
const SHOW_AFTER: Duration = Duration::from_millis(20);
/// How long output waits for the end of another rank's line.
const BREAK_AFTER: Duration = Duration::from_secs(1);
/// Output of this length waits no longer, so that a rank that prints no newline takes no more memory.
const MOST_HELD: usize = 1 << 20;

/// One stream of one rank.
pub(super) struct Source {
    /// `None` once the stream has ended.
    file: Option<File>,
    rank: usize,
    /// 0 for the standard output, and 1 for the standard error.
    sink: usize,
    label: String,
    held: Vec<u8>,
    /// How much of what is held is whole lines.
    whole: usize,
    /// For how long something has been held. The time in which a sink stalls does not count.
    waited: Duration,
}

impl Source {
    pub(super) fn new(file: File, rank: usize, sink: usize, label: String) -> Self {
        Self {
            file: Some(file),
            rank,
            sink,
            label,
            held: Vec::new(),
            whole: 0,
            waited: Duration::ZERO,
        }
    }

    fn read(&mut self, buffer: &mut [u8]) {
        match self.file.as_mut().map(|file| file.read(buffer)) {
            Some(Err(error)) if error.kind() == ErrorKind::Interrupted => {}
            Some(Ok(len @ 1..)) => {
                let newline = buffer[..len].iter().rposition(|&byte| byte == b'\n');
                self.whole = newline.map_or(self.whole, |newline| self.held.len() + newline + 1);
                self.held.extend_from_slice(&buffer[..len]);
            }
            // A terminal ends with an error.
            _ => self.file = None,
        }
    }

    fn has_waited(&self, limit: Duration) -> bool {
        !self.held.is_empty() && (self.waited >= limit || self.held.len() >= MOST_HELD)
    }
}

struct Sink<'a> {
    out: &'a mut dyn Write,
    /// The source whose line has been shown in part.
    open: Option<usize>,
    /// The rank that wrote last.
    rank: usize,
    /// After a failure all is dropped.
    outcome: io::Result<()>,
}

impl Sink<'_> {
    /// Shows the first `len` bytes that the source holds.
    fn show(&mut self, index: usize, source: &mut Source, len: usize) {
        if len == 0 {
            return;
        }
        // A rank's two streams share a line as they would on a terminal, unless they have labels.
        let is_own = std::mem::replace(&mut self.rank, source.rank) == source.rank
            && source.label.is_empty();
        let mut text =
            Vec::from_iter(self.open.filter(|&open| open != index && !is_own).map(|_| b'\n'));
        for line in source.held[..len].split_inclusive(|&byte| byte == b'\n') {
            if self.open != Some(index) {
                text.extend(source.label.as_bytes());
            }
            text.extend(line);
            self.open = (!line.ends_with(b"\n")).then_some(index);
        }
        source.held.drain(..len);
        (source.whole, source.waited) = (0, Duration::ZERO);
        if self.outcome.is_ok() {
            self.outcome = self.out.write_all(&text).and_then(|()| self.out.flush());
            if self.outcome.is_err() {
                // It ends the job, as it would end a program that wrote there itself.
                _ = signal_hook::low_level::raise(signal_hook::consts::SIGPIPE);
            }
        }
    }

    /// Shows what is due of the sources of this sink, whose number is `sink`.
    fn serve(&mut self, sink: usize, sources: &mut [Source]) {
        if let Some(index) = self.open {
            let source = &mut sources[index];
            let len = if source.whole > 0 { source.whole } else { source.held.len() };
            self.show(index, source, len);
        }
        // Whole lines go first, since part of one makes the others wait.
        for is_partial in [false, true] {
            for index in 0..sources.len() {
                let source = &sources[index];
                let is_in_the_way = |open: &Source| open.file.is_some() && open.rank != source.rank;
                let is_blocked = self.open.is_some_and(|open| is_in_the_way(&sources[open]));
                if source.sink != sink || is_blocked && !source.has_waited(BREAK_AFTER) {
                    continue;
                }
                let shows_all =
                    is_partial && (source.file.is_none() || source.has_waited(SHOW_AFTER));
                let len = if shows_all { source.held.len() } else { source.whole };
                self.show(index, &mut sources[index], len);
            }
        }
    }
}

/// Copies until every source has ended. A sink that fails raises SIGPIPE.
pub(super) fn copy(
    mut sources: Vec<Source>,
    mut stdout: impl Write,
    mut stderr: impl Write,
) -> io::Result<()> {
    let sinks: [&mut dyn Write; 2] = [&mut stdout, &mut stderr];
    let mut sinks = sinks.map(|out| Sink { out, open: None, rank: 0, outcome: Ok(()) });
    let mut buffer = vec![0; 64 << 10];
    while sources.iter().any(|source| source.file.is_some() || !source.held.is_empty()) {
        let files = sources.iter().enumerate();
        let (open, mut watched): (Vec<_>, Vec<_>) = files
            .filter_map(|(index, source)| {
                Some((index, PollFd::new(source.file.as_ref()?, PollFlags::IN)))
            })
            .unzip();
        let is_holding = sources.iter().any(|source| !source.held.is_empty());
        let (start, limit) = (Instant::now(), SHOW_AFTER.try_into().ok().filter(|_| is_holding));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, limit.as_ref()))?;
        let ready = open.into_iter().zip(&watched).filter(|(_, one)| !one.revents().is_empty());
        let (ready, waited) = (Vec::from_iter(ready.map(|(index, _)| index)), start.elapsed());
        for source in sources.iter_mut().filter(|source| !source.held.is_empty()) {
            source.waited += waited;
        }
        ready.into_iter().for_each(|index| sources[index].read(&mut buffer));
        sinks.iter_mut().enumerate().for_each(|(number, sink)| sink.serve(number, &mut sources));
    }
    sinks.into_iter().try_for_each(|sink| sink.outcome)
}
