//! The offload's job: the board, the host processes, and the switch between their lines.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use anyhow::Result;
use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use scoll_firmware_serial::Frame;
use scoll_firmware_serial::offload::RANKS;

use crate::emulator::{Emulator, Process};
use crate::image::Image;

pub struct Report {
    pub passed: bool,
    /// What the board logged and the ranks said.
    pub lines: Vec<String>,
}

/// Passes on the frames of one line, and tells everyone when it closes.
fn route(mut line: UnixStream, from: u8, queues: Vec<Sender<Frame>>) {
    let mut frame = Frame::zeroed();
    while line.read_exact(bytes_of_mut(&mut frame)).is_ok() {
        // A rank that has left needs no more frames.
        _ = queues.get(frame.to()).map(|queue| queue.send(frame));
    }
    for (to, queue) in (0..).zip(queues) {
        _ = queue.send(Frame::gone(from, to));
    }
}

fn deliver(mut line: UnixStream, queue: Receiver<Frame>) {
    _ = queue.iter().try_for_each(|frame| line.write_all(bytes_of(&frame)));
}

/// The far ends of the lines of a running switch, by address. It stops once all are closed.
fn switch() -> Result<Vec<OwnedFd>> {
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..RANKS).map(|_| channel()).unzip();
    let plug = |(address, queue)| {
        let (ours, theirs) = UnixStream::pair()?;
        let (reader, queues) = (ours.try_clone()?, senders.clone());
        thread::spawn(move || route(reader, address, queues));
        thread::spawn(move || deliver(ours, queue));
        Ok(theirs.into())
    };
    (0..).zip(receivers).map(plug).collect()
}

pub fn run(image: &Image) -> Result<Report> {
    let mut lines = switch()?.into_iter();
    let board = Emulator::start(image, lines.next())?;
    let start = |(rank, line): (u8, OwnedFd)| {
        let mut command = Command::new(std::env::current_exe()?);
        Process::start(command.args(["rank", &rank.to_string()]).stdin(line), Command::stderr)
    };
    let ranks: Vec<_> = (1..).zip(lines).map(start).collect::<Result<_>>()?;
    let board = board.finish()?;
    let mut report = Report { passed: board.status.success(), lines: image.log(&board.output)? };
    for (number, rank) in (1..).zip(ranks) {
        let outcome = rank.finish()?;
        report.passed &= outcome.status.success();
        let said = String::from_utf8_lossy(&outcome.output);
        report.lines.extend(said.lines().map(|line| format!("rank {number}: {line}")));
    }
    Ok(report)
}
