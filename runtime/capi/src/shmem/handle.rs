//! What C holds in the place of a team or a context.

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct TeamHandle(pub(super) usize);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Context(pub(super) usize);
