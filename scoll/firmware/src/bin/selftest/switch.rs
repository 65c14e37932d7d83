//! Serial lines in memory, for ranks that are all on this board.

use core::cell::RefCell;

use heapless::Deque;
use scoll::Result;
use scoll_firmware_serial::{Frame, Line};

/// The bytes that wait for one rank. They are few, so that senders have to wait.
pub type Inbox = RefCell<Deque<u8, { 2 * Frame::BYTES }>>;

/// Takes a frame whole or not at all, and puts it straight into the inbox of its address.
pub struct Port<'a> {
    pub inboxes: &'a [Inbox],
    pub address: usize,
}

impl Line for Port<'_> {
    fn read(&mut self, room: &mut [u8]) -> Result<usize> {
        let mut inbox = self.inboxes[self.address].borrow_mut();
        Ok(room.iter_mut().map_while(|byte| inbox.pop_front().map(|next| *byte = next)).count())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut inbox =
            self.inboxes[bytemuck::pod_read_unaligned::<Frame>(bytes).to()].borrow_mut();
        Ok(bytes.iter().take_while(|&&byte| inbox.push_back(byte).is_ok()).count())
    }
}
