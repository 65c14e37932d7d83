//! Sends, receives and probes for bindings.

use scoll::{Delivery, Span, SpanMut, Transport};

use super::{Outcome, SharedTeam, Transfer};
use crate::Result;
use crate::health::Subject;
use crate::p2p::{self, Mode};
use crate::team::transfers::{Channel, Received};
use crate::wait::Waiter;

/// A message that no receive will match but [`SharedTeam::post_claimed`].
pub struct Claimed(pub(super) p2p::Claimed);

/// In these calls a `from` or a `tag` of `None` takes any rank or any tag. Each of them advances
/// whatever else the rank has in flight.
impl SharedTeam {
    /// Sends `data`, and returns once it may be changed.
    #[inline(always)]
    pub fn send_bytes(&self, data: Span<'_>, to: usize, tag: u32) -> Result<()> {
        self.send_on(Channel::Main, data, to, tag)
    }

    /// Receives one message. One that is too long is an error, and has an outcome too.
    #[inline(always)]
    pub fn receive_bytes(
        &self,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> (Outcome, Result<()>) {
        self.receive_on(Channel::Main, room, from, tag)
    }

    /// Starts a send. Most short ones are over at once, and give no transfer.
    ///
    /// # Safety
    /// `data` stays valid and unchanged until the transfer is [finished](Self::finish) or
    /// [abandoned](Self::abandon).
    #[inline(always)]
    pub unsafe fn post_send(
        &self,
        data: Span<'_>,
        to: usize,
        tag: u32,
    ) -> Result<Option<Transfer>> {
        // SAFETY: the caller's promise.
        unsafe { self.post_send_on(Channel::Main, data, to, tag, Mode::Nonblocking) }
    }

    /// Starts a send that is done only once a receive has matched it.
    ///
    /// # Safety
    /// As for [`post_send`](Self::post_send).
    pub unsafe fn post_synchronous_send(
        &self,
        data: Span<'_>,
        to: usize,
        tag: u32,
    ) -> Result<Transfer> {
        // SAFETY: the caller's promise.
        let transfer =
            unsafe { self.post_send_on(Channel::Main, data, to, tag, Mode::Synchronous) }?;
        Ok(transfer.expect("a synchronous send waits for an answer"))
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// `room` stays valid and untouched until the transfer is [finished](Self::finish) or
    /// [abandoned](Self::abandon).
    #[inline(always)]
    pub unsafe fn post_receive(
        &self,
        room: SpanMut<'_>,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Transfer> {
        // SAFETY: the caller's promise.
        unsafe { self.post_receive_on(Channel::Main, room, from, tag) }
    }

    /// Starts a send on the team's second channel, which is for a library's own messages. No
    /// receive on the first channel matches it, wildcard or not.
    ///
    /// # Safety
    /// As for [`post_send`](Self::post_send).
    #[inline(always)]
    pub unsafe fn post_aside_send(
        &self,
        data: Span<'_>,
        to: usize,
        tag: u32,
    ) -> Result<Option<Transfer>> {
        // SAFETY: the caller's promise.
        unsafe { self.post_send_on(Channel::Aside, data, to, tag, Mode::Nonblocking) }
    }

    /// Receives one message on the [second channel](Self::post_aside_send).
    #[inline(always)]
    pub fn receive_aside(&self, room: SpanMut<'_>, from: usize, tag: u32) -> (Outcome, Result<()>) {
        self.receive_on(Channel::Aside, room, Some(from), Some(tag))
    }

    /// Starts a receive on the [second channel](Self::post_aside_send).
    ///
    /// # Safety
    /// As for [`post_receive`](Self::post_receive).
    #[inline(always)]
    pub unsafe fn post_aside_receive(
        &self,
        room: SpanMut<'_>,
        from: usize,
        tag: u32,
    ) -> Result<Transfer> {
        // SAFETY: the caller's promise.
        unsafe { self.post_receive_on(Channel::Aside, room, Some(from), Some(tag)) }
    }

    /// Starts to receive a message that was [claimed](Self::claim).
    ///
    /// # Safety
    /// As for [`post_receive`](Self::post_receive). The message was claimed on this team.
    pub unsafe fn post_claimed(&self, message: Claimed, room: SpanMut<'_>) -> Result<Transfer> {
        // SAFETY: the caller's promise.
        Ok(Transfer(unsafe { self.messages().receive_claimed(message.0, room) }?))
    }

    /// Whether [`finish`](Self::finish) would return at once. It advances nothing.
    #[inline]
    pub fn is_done(&self, transfer: Transfer) -> bool {
        self.messages().is_done(transfer.0)
    }

    /// Advances all of the rank's work, and says whether the transfer is done. If not, and ranks
    /// outnumber CPUs, it yields. A transfer that can never succeed is done.
    pub fn test(&self, transfer: Transfer) -> bool {
        self.advance_in_flight();
        self.messages().test(transfer.0)
            || self.poll_in_vain(self.subject(transfer)).is_err()
            || self.is_done(transfer)
    }

    /// Waits until the transfer is done, and says how it went. Its buffer is then free.
    ///
    /// # Safety
    /// This team has posted it, and it is finished or abandoned only once.
    #[inline(always)]
    pub unsafe fn finish(&self, transfer: Transfer) -> (Outcome, Result<()>) {
        self.finish_transfer(transfer)
    }

    /// Ends a receive that no message has matched yet, and wakes any thread that waits for it. It
    /// still has to be finished. Other transfers go on.
    pub fn withdraw(&self, transfer: Transfer) {
        if self.messages().withdraw(transfer.0) {
            self.wake();
        }
    }

    /// Frees a transfer's buffer at once. The receive of a send that was not over fails.
    ///
    /// # Safety
    /// As for [`finish`](Self::finish).
    pub unsafe fn abandon(&self, transfer: Transfer) {
        self.messages().cancel(transfer.0);
    }

    /// The message that a receive would get now, or if the call `waits`, next.
    pub fn probe(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        waits: bool,
    ) -> Result<Option<Received>> {
        let pattern = self.pattern(Channel::Main, from, tag)?;
        if let Some(found) = self.try_probe(&pattern, waits) {
            return Ok(Some(self.received(found)));
        }
        let subject = self.receiving(pattern.from, tag);
        let found = self.search(subject, waits, || self.messages().probe(&pattern))?;
        Ok(found.map(|delivery| self.received(delivery)))
    }

    /// Finds a message as [`probe`](Self::probe) does, and keeps it from every other receive.
    pub fn claim(
        &self,
        from: Option<usize>,
        tag: Option<u32>,
        waits: bool,
    ) -> Result<Option<(Claimed, Received)>> {
        let pattern = self.pattern(Channel::Main, from, tag)?;
        let subject = self.receiving(pattern.from, tag);
        let found = self.search(subject, waits, || self.messages().claim(&pattern))?;
        Ok(found.map(|(message, delivery)| (Claimed(message), self.received(delivery))))
    }

    fn received(&self, Delivery { peer, header, len }: Delivery) -> Received {
        Received { from: self.rank_at(peer), tag: header.signature.sequence(), bytes: len }
    }

    /// Advances all of the rank's work until `is_done`, which may look at any requests. A long wait
    /// is reported in the name of `transfer`, which is one of them.
    pub fn wait_any(&self, transfer: Transfer, is_done: impl FnMut() -> bool) -> Result<()> {
        let (is_send, peer, tag) = self.messages().describe(transfer.0);
        self.wait_as(Subject::Several { is_send, peer, tag }, is_done)
    }

    /// Advances all of the rank's work until `is_done`. Where one operation has to finish, its own
    /// wait is better at saying why it does not.
    pub fn wait_until(&self, is_done: impl FnMut() -> bool) -> Result<()> {
        self.wait_as(Subject::UNKNOWN, is_done)
    }

    fn wait_as(&self, subject: Subject<'_>, mut is_done: impl FnMut() -> bool) -> Result<()> {
        let find = || {
            self.process().messages().advance();
            Ok(is_done().then_some(()))
        };
        self.search(subject, true, find).map(drop)
    }

    /// Advances all of the rank's work, after a test that found nothing. It yields if ranks
    /// outnumber CPUs, and a long run of such calls is reported like a long wait.
    pub fn progress(&self) -> Result<()> {
        self.search(Subject::UNKNOWN, false, || Ok(None::<()>)).map(drop)
    }

    /// For a call that had nothing to wait for: advances what is in flight, at the cost of a few
    /// instructions if nothing is.
    #[inline(always)]
    pub fn advance(&self) {
        self.advance_in_flight();
    }

    /// Has every thread of this rank that waits look again at what it waits for.
    pub fn wake(&self) {
        let node = &self.process().endpoint.node;
        node.doorbell.count();
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        node.doorbell.wake(node.index);
    }

    fn search<T>(
        &self,
        subject: Subject<'_>,
        waits: bool,
        mut find: impl FnMut() -> scoll::Result<Option<T>>,
    ) -> Result<Option<T>> {
        let endpoint = &self.process().endpoint;
        let mut search = || {
            let mut waiter = Waiter::new(self.process(), self.journal(), subject);
            loop {
                match find()? {
                    None if waits => waiter.idle()?,
                    None => {
                        return self
                            .poll_in_vain(subject)
                            .and(endpoint.failures.check())
                            .map(|()| None);
                    }
                    found => return Ok(found),
                }
            }
        };
        self.advance_in_flight();
        search().map_err(|error| endpoint.health().trace(error))
    }
}
