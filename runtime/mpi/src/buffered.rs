//! Buffered sends. Messages are copied to the heap; the attached buffer only limits their total.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use scoll_core_types::Span;
use scoll_runtime::raw::{SharedTeam, Transfer};

use crate::Result;
use crate::buffer::Keep;
use crate::orphans::{Orphan, Orphans};
use crate::sync::lock;

/// Whose buffer a call means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The one that serves all communicators which have none of their own.
    Process,
    /// The communicator's own.
    Comm,
}

/// A buffer that the program has attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// What the program gets back when it detaches the buffer. The memory is never touched.
    pub address: usize,
    /// The most bytes of unfinished sends, or `None` for `MPI_BUFFER_AUTOMATIC`.
    pub size: Option<usize>,
}

/// A place where a buffer can be attached.
#[derive(Default)]
pub(crate) struct SendBuffer(Mutex<Option<Arc<Mutex<Account>>>>);

/// The use that is being made of an attached buffer.
pub(crate) struct Account {
    attachment: Attachment,
    used: usize,
    /// How many sends there have been, and the numbers of those that may be unfinished.
    made: u64,
    open: BTreeSet<u64>,
}

/// A buffered send in flight. Its bytes count against its buffer until it is dropped.
struct BufferedSend {
    transfer: Option<Transfer>,
    team: Arc<SharedTeam>,
    copy: Keep,
    account: Arc<Mutex<Account>>,
    number: u64,
    len: usize,
}

// SAFETY: `copy` holds only bytes, and any thread may finish a transfer.
unsafe impl Send for BufferedSend {}

impl Orphan for BufferedSend {
    fn is_pending(&self) -> bool {
        self.transfer.is_some_and(|transfer| !self.team.is_done(transfer))
    }
}

impl Drop for BufferedSend {
    fn drop(&mut self) {
        if let Some(transfer) = self.transfer {
            // SAFETY: the team posted it, and nothing else ends it.
            unsafe { crate::transfers::release(&self.team, transfer) };
        }
        let mut account = lock(&self.account);
        account.used -= self.len;
        account.open.remove(&self.number);
    }
}

impl Account {
    /// Takes `len` bytes and gives the send's number, or says how many are left.
    fn charge(&mut self, len: usize) -> Result<u64, usize> {
        let left = self.attachment.size.unwrap_or(usize::MAX) - self.used;
        if len > left {
            return Err(left);
        }
        (self.used, self.made) = (self.used + len, self.made + 1);
        self.open.insert(self.made);
        Ok(self.made)
    }
}

/// Sends a copy of `data`, if that fits the buffer with this account.
pub(crate) fn send(
    account: Arc<Mutex<Account>>,
    orphans: &Orphans,
    team: &Arc<SharedTeam>,
    (data, to, tag): (Span<'_>, usize, u32),
) -> Result {
    let len = data.len();
    let charge = || lock(&account).charge(len);
    let charged = charge().or_else(|_| {
        // An error here is one that the send itself will report.
        _ = team.progress();
        orphans.reap();
        charge()
    });
    let number = charged.map_err(|left| {
        fail!(Buffer, "{len} bytes do not fit the {left} left in the attached buffer")
    })?;
    let (transfer, team, copy) = (None, team.clone(), Keep::new());
    let mut send = BufferedSend { transfer, team, copy, account, number, len };
    let copy = send.copy.room(len)?;
    copy.copy_from(data);
    // SAFETY: the copy is on the heap, and is freed only after the transfer has been released.
    send.transfer = unsafe { send.team.post_send(*copy, to, tag) }?;
    // A test sends off what the runtime would hold back for a wait that never comes.
    if send.transfer.is_some_and(|transfer| !send.team.test(transfer)) {
        orphans.adopt(Box::new(send));
    }
    Ok(())
}

impl SendBuffer {
    pub(crate) fn account(&self) -> Option<Arc<Mutex<Account>>> {
        lock(&self.0).clone()
    }

    pub(crate) fn attach(&self, attachment: Attachment) -> Result {
        let mut place = lock(&self.0);
        ensure!(place.is_none(), Buffer, "a buffer is attached already");
        *place = Some(
            Mutex::new(Account { attachment, used: 0, made: 0, open: BTreeSet::new() }).into(),
        );
        Ok(())
    }

    pub(crate) fn detach(&self) -> Option<Attachment> {
        lock(&self.0).take().map(|account| lock(&account).attachment)
    }

    /// Tells whether the sends that were made until now have finished.
    pub(crate) fn flushed<'o>(&self, orphans: &'o Orphans) -> impl Fn() -> bool + use<'o> {
        let account = self.account();
        let last = account.as_ref().map_or(0, |account| lock(account).made);
        move || {
            orphans.reap();
            account
                .as_ref()
                .is_none_or(|it| lock(it).open.first().is_none_or(|&first| first > last))
        }
    }
}
