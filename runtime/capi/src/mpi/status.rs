//! Statuses.

use super::datatype::Datatype;
use super::prelude::*;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Status {
    pub(super) source: c_int,
    pub(super) tag: c_int,
    pub(super) error: c_int,
    /// A `usize`, in a struct that is aligned only as an `int` is.
    bytes: [u8; 8],
    cancelled: c_int,
    unused: [c_int; 2],
}

static_assertions::assert_eq_size!(Status, [c_int; 8]);

impl Status {
    pub(super) const EMPTY: Self = Self::new(ANY_SOURCE, ANY_TAG, 0);

    #[inline]
    pub(super) const fn new(source: c_int, tag: c_int, bytes: usize) -> Self {
        Self {
            source,
            tag,
            error: SUCCESS,
            bytes: bytes.to_ne_bytes(),
            cancelled: 0,
            unused: [0; 2],
        }
    }

    #[inline]
    pub(super) fn with_error(self, error: c_int) -> Self {
        Self { error, ..self }
    }

    fn bytes(&self) -> usize {
        usize::from_ne_bytes(self.bytes)
    }
}

impl From<scoll_mpi::Status> for Status {
    #[inline(always)]
    fn from(status: scoll_mpi::Status) -> Self {
        match status {
            scoll_mpi::Status::Received(got) => {
                Self::new(got.from as c_int, got.tag as c_int, got.bytes)
            }
            scoll_mpi::Status::Empty => Self::EMPTY,
            scoll_mpi::Status::NoProcess => Self::new(PROC_NULL, ANY_TAG, 0),
            scoll_mpi::Status::Cancelled => Self { cancelled: 1, ..Self::EMPTY },
        }
    }
}

impl Out<Status> {
    /// What a null or inactive request gives.
    pub(super) fn report_empty(self) -> Result {
        self.optional().map_or(Ok(()), |place| place.set(Status::EMPTY))
    }

    /// Stores all but the error field, which the standard leaves alone, unless it is ignored.
    #[inline]
    pub(super) fn report(self, status: Status) -> Result {
        self.optional().map_or(Ok(()), |place| place.set(status.with_error(place.get()?.error)))
    }
}

pub(crate) fn get_count(
    status: In<Status>,
    datatype: Handle<Datatype>,
    count: Out<impl Integer>,
) -> Result {
    let (bytes, size) = (status.get()?.bytes(), datatype.get()?.map().size());
    count.put_or_undefined(bytes.is_multiple_of(size).then(|| bytes / size.max(1)))
}

pub(crate) fn get_elements(
    status: In<Status>,
    datatype: Handle<Datatype>,
    count: Out<impl Integer>,
) -> Result {
    count.put_or_undefined(datatype.get()?.map().elements_in(status.get()?.bytes()))
}

pub(crate) fn status_set_elements(
    status: Out<Status>,
    datatype: Handle<Datatype>,
    count: impl Integer,
) -> Result {
    let bytes = datatype.get()?.map().bytes_in(count.count()?);
    let bytes = bytes.ok_or_else(|| fail!(ERR_COUNT, "the count is too large"))?;
    status.set(Status { bytes: bytes.to_ne_bytes(), ..status.get()? })
}

macro_rules! fields {
    ($($field:ident: $get:ident $set:ident;)*) => {$(
        pub(crate) fn $get(status: In<Status>, value: Out<c_int>) -> Result {
            value.set(status.get()?.$field)
        }

        pub(crate) fn $set(status: Out<Status>, $field: c_int) -> Result {
            status.set(Status { $field, ..status.get()? })
        }
    )*};
}

fields! {
    source: status_get_source status_set_source;
    tag: status_get_tag status_set_tag;
    error: status_get_error status_set_error;
    cancelled: test_cancelled status_set_cancelled;
}
