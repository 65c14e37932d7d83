//! One reliable queue pair with its completions: the verbs themselves, and no protocol.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr;

use bytemuck::{Pod, Zeroable};
use ibverbs_sys::{self as sys, ibv_qp_attr_mask as Mask, ibv_qp_state as State};

use crate::choice::is_ethernet;
use crate::device::{Owned, refused};
use crate::{Device, Error, Result};

/// No attribute gives a device's limit for inline data, so these are tried in turn.
const INLINE_BYTES: [u32; 3] = [256, 64, 0];
/// A packet is sent again after 4.096 µs times 2 to this power, which is 4 s, up to seven times.
const ACK_TIMEOUT: u8 = 20;
const RETRIES: u8 = 7;
/// 0.64 ms. Credits leave a receive posted for every send, so it should never be needed.
const NOT_READY_DELAY: u8 = 12;
const HOP_LIMIT: u8 = 64;
/// In a port's flags: every packet needs a global header.
const GRH_REQUIRED: u8 = 1;

/// What the other end of a connection needs to know. It can be sent as plain bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Endpoint {
    gid: [u8; 16],
    queue_pair: u32,
    mtu: u32,
    /// The messages for which it has room.
    pub(crate) depth: u32,
    lid: u16,
    is_ethernet: u8,
    /// The reads and atomics that it can answer at once.
    reads: u8,
}

pub(crate) struct Queues {
    // Fields are dropped in this order.
    pair: Owned<sys::ibv_qp>,
    completions: Owned<sys::ibv_cq>,
    channel: Owned<sys::ibv_comp_channel>,
    pub(crate) device: Device,
    pub(crate) inline_bytes: usize,
}

/// Calls a verb that is an inline function in C, through the device's table.
macro_rules! op {
    ($queues:expr, $verb:ident($($argument:expr),*)) => {
        (*$queues.device.0.context.get()).ops.$verb.expect("every provider has it")($($argument),*)
    };
}

impl Queues {
    /// Has room for `sends` and `receives` unfinished requests.
    pub(crate) fn new(device: &Device, sends: u32, receives: u32) -> Result<Self> {
        let (context, entries) = (device.0.context.get(), sends + receives);
        // SAFETY: each is made from valid objects, and dropped before them.
        let (pair, completions, channel, inline_bytes) = unsafe {
            let channel =
                Owned::new(sys::ibv_create_comp_channel(context), sys::ibv_destroy_comp_channel);
            let channel = channel.ok_or_else(|| refused("ibv_create_comp_channel"))?;
            let completions = Owned::new(
                sys::ibv_create_cq(context, entries as i32, ptr::null_mut(), channel.get(), 0),
                sys::ibv_destroy_cq,
            );
            let completions = completions
                .ok_or_else(|| Error::locking("ibv_create_cq", 64 * entries as usize))?;
            let pair = INLINE_BYTES.into_iter().find_map(|max_inline_data| {
                let cap = sys::ibv_qp_cap {
                    max_send_wr: sends,
                    max_recv_wr: receives,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data,
                };
                let (send_cq, recv_cq, qp_type) =
                    (completions.get(), completions.get(), sys::ibv_qp_type::IBV_QPT_RC);
                let mut wanted = sys::ibv_qp_init_attr {
                    send_cq,
                    recv_cq,
                    cap,
                    qp_type,
                    sq_sig_all: 1,
                    ..Default::default()
                };
                let pair = Owned::new(
                    sys::ibv_create_qp(device.0.domain.get(), &mut wanted),
                    sys::ibv_destroy_qp,
                )?;
                Some((pair, wanted.cap.max_inline_data as usize))
            });
            let (pair, inline_bytes) =
                pair.ok_or_else(|| Error::locking("ibv_create_qp", 64 * entries as usize))?;
            (pair, completions, channel, inline_bytes)
        };
        let queues = Self { pair, completions, channel, device: device.clone(), inline_bytes };
        rustix::io::ioctl_fionbio(queues.descriptor(), true)
            .map_err(|cause| Error::Refused { verb: "ioctl", cause: cause.into() })?;
        let (port_num, qp_access_flags) = (device.0.port.number, device.remote_access().0);
        let attributes = sys::ibv_qp_attr {
            qp_state: State::IBV_QPS_INIT,
            port_num,
            qp_access_flags,
            ..Default::default()
        };
        queues.modify(
            attributes,
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
        )?;
        queues.arm().map(|()| queues)
    }

    fn modify(&self, mut attributes: sys::ibv_qp_attr, mask: Mask) -> Result<()> {
        // SAFETY: the queue pair is valid.
        Error::check("ibv_modify_qp", unsafe {
            sys::ibv_modify_qp(
                self.pair.get(),
                &mut attributes,
                (mask | Mask::IBV_QP_STATE).0 as i32,
            )
        })
    }

    pub(crate) fn endpoint(&self, depth: u32) -> Endpoint {
        let (port, limits) = (&self.device.0.port, &self.device.0.limits);
        Endpoint {
            gid: port.gid.octets(),
            // SAFETY: the queue pair is valid, and its number does not change.
            queue_pair: unsafe { (*self.pair.get()).qp_num },
            mtu: port.attributes.active_mtu,
            depth,
            lid: port.attributes.lid,
            is_ethernet: is_ethernet(&port.attributes).into(),
            reads: limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(0, u8::MAX.into())
                as u8,
        }
    }

    pub(crate) fn connect(&self, other: &Endpoint) -> Result<()> {
        let (own, port) = (self.endpoint(0), &self.device.0.port);
        if own.is_ethernet != other.is_ethernet {
            return Err(Error::Unsuitable(
                "one end is on InfiniBand and the other on Ethernet: choose like devices".into(),
            ));
        }
        // Within one InfiniBand subnet the LID is enough.
        let is_global = own.is_ethernet != 0
            || own.gid[..8] != other.gid[..8]
            || port.attributes.flags & GRH_REQUIRED != 0;
        let grh = sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: other.gid },
            sgid_index: port.gid_index,
            hop_limit: HOP_LIMIT,
            ..Default::default()
        };
        let attributes = sys::ibv_qp_attr {
            qp_state: State::IBV_QPS_RTR,
            ah_attr: sys::ibv_ah_attr {
                grh,
                dlid: other.lid,
                is_global: is_global.into(),
                port_num: port.number,
                ..Default::default()
            },
            path_mtu: own.mtu.min(other.mtu),
            dest_qp_num: other.queue_pair,
            max_dest_rd_atomic: own.reads,
            max_rd_atomic: own.reads.min(other.reads),
            min_rnr_timer: NOT_READY_DELAY,
            timeout: ACK_TIMEOUT,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            ..Default::default()
        };
        let path =
            Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN | Mask::IBV_QP_RQ_PSN;
        self.modify(
            attributes,
            path | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER,
        )?;
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        self.modify(
            sys::ibv_qp_attr { qp_state: State::IBV_QPS_RTS, ..attributes },
            retries | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
        )
    }

    /// `data` comes from a registration, and is inline only if the caller holds that.
    pub(crate) fn post_send(
        &self,
        mut request: sys::ibv_send_wr,
        mut data: sys::ibv_sge,
    ) -> Result<()> {
        (request.num_sge, request.sg_list) = ((data.length > 0).into(), &mut data);
        // SAFETY: the library copies the request, and the device checks the memory against its key.
        Error::check("ibv_post_send", unsafe {
            op!(self, post_send(self.pair.get(), &mut request, &mut ptr::null_mut()))
        })
    }

    pub(crate) fn post_receive(&self, wr_id: u64, mut room: sys::ibv_sge) -> Result<()> {
        let mut request =
            sys::ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: &mut room, num_sge: 1 };
        // SAFETY: as in `post_send`.
        Error::check("ibv_post_recv", unsafe {
            op!(self, post_recv(self.pair.get(), &mut request, &mut ptr::null_mut()))
        })
    }

    /// The next completion. One that has failed is an error.
    pub(crate) fn poll(&self) -> Result<Option<sys::ibv_wc>> {
        let mut completion = MaybeUninit::<sys::ibv_wc>::zeroed();
        // SAFETY: there is room for one, any bytes are a valid one, and each status has a static text.
        unsafe {
            let found = op!(self, poll_cq(self.completions.get(), 1, completion.as_mut_ptr()));
            let completion = completion.assume_init();
            match (found, completion.error()) {
                (..0, _) => Err(refused("ibv_poll_cq")),
                (0, _) => Ok(None),
                (_, None) => Ok(Some(completion)),
                (_, Some((status, _))) => Err(Error::Completion {
                    status: CStr::from_ptr(sys::ibv_wc_status_str(status)).to_string_lossy().into(),
                }),
            }
        }
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.get()).fd) }
    }

    /// Empties the descriptor, and asks for it to become readable at the next completion.
    pub(crate) fn arm(&self) -> Result<()> {
        // SAFETY: the channel does not block and has this one queue, and each event is acknowledged.
        unsafe {
            while sys::ibv_get_cq_event(
                self.channel.get(),
                &mut ptr::null_mut(),
                &mut ptr::null_mut(),
            ) == 0
            {
                sys::ibv_ack_cq_events(self.completions.get(), 1);
            }
            Error::check("ibv_req_notify_cq", op!(self, req_notify_cq(self.completions.get(), 0)))
        }
    }
}
