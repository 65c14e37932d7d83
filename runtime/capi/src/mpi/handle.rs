//! Handles, and the tables of the objects that they name.
//!
//! A handle is a slot's index below a count of how often the slot was used, so one that was freed
//! is recognised, and all fit an `int`. The predefined ones are slots that were never reused.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};

use super::constants::ERR_NO_MEM;
use super::failure::{Failure, Result};
use super::pointer::{In, Out};
use crate::lock;

pub(super) const SLOTS: usize = 1 << 20;
pub(super) const PREDEFINED: usize = 0x400;
/// Freed slots wait until there are this many, so that a handle comes again only after 2^17 frees.
const RESTING: usize = 64;

#[repr(transparent)]
pub(crate) struct Handle<T>(usize, PhantomData<fn() -> T>);

/// What a handle can name.
pub(crate) trait Object: Send + Sync + Sized + 'static {
    const NOUN: &str;
    const ERROR: c_int;
    const NULL: Handle<Self>;

    fn table() -> &'static Table<Self>;
}

macro_rules! object {
    ($type:ty, $noun:literal, $error:expr, $null:expr) => {
        impl $crate::mpi::handle::Object for $type {
            const NOUN: &str = $noun;
            const ERROR: c_int = $error;
            const NULL: Handle<Self> = $null;

            #[inline(always)]
            fn table() -> &'static $crate::mpi::handle::Table<Self> {
                static TABLE: $crate::mpi::handle::Table<$type> = $crate::mpi::handle::Table::new();
                &TABLE
            }
        }
    };
}
pub(crate) use object;

/// Defines the ABI's constant handles of one kind, such as `COMM_WORLD` for `"Comm"`.
macro_rules! constant_handles {
    ($kind:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $kind, ".rs"));
    };
}
pub(crate) use constant_handles;

struct Slot<T> {
    /// Both are 0 in an empty slot.
    handle: AtomicUsize,
    object: AtomicPtr<T>,
}

/// It starts as zeros, so only the pages in use take memory. Looking up takes no lock.
pub(crate) struct Table<T> {
    slots: [Slot<T>; SLOTS],
    /// How many slots were ever used, and the last handles of those that are free.
    #[allow(clippy::box_collection, reason = "only a box is all zeros when absent")]
    free: Mutex<(usize, Option<Box<VecDeque<usize>>>)>,
    /// Whether every slot is in use. It changes under that lock.
    is_full: AtomicBool,
}

impl<T> Table<T> {
    pub(crate) const fn new() -> Self {
        let slots = [const {
            Slot { handle: AtomicUsize::new(0), object: AtomicPtr::new(ptr::null_mut()) }
        }; _];
        Self { slots, free: Mutex::new((0, None)), is_full: AtomicBool::new(false) }
    }
}

impl<T> Handle<T> {
    pub(crate) const fn new(value: usize) -> Self {
        Self(value, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn value(self) -> usize {
        self.0
    }

    pub(crate) fn is_predefined(self) -> bool {
        self.0 < PREDEFINED
    }
}

impl<T: Object> Handle<T> {
    #[inline(always)]
    fn slot(self) -> &'static Slot<T> {
        &T::table().slots[self.0 % SLOTS]
    }

    /// Makes this handle name `object`.
    pub(crate) fn define(self, object: impl Into<Arc<T>>) {
        self.slot().object.store(Arc::into_raw(object.into()).cast_mut(), Relaxed);
        self.slot().handle.store(self.0, Release);
    }

    #[inline(always)]
    fn check_room() -> Result {
        let (is_full, most) = (T::table().is_full.load(Relaxed), SLOTS - PREDEFINED);
        ensure!(!is_full, ERR_NO_MEM, "{most} {}s exist: free some", T::NOUN);
        Ok(())
    }

    pub(crate) fn insert(object: impl Into<Arc<T>>) -> Result<Self> {
        let mut free = lock(&T::table().free);
        Self::check_room()?;
        let (used, freed) = &mut *free;
        let (freed, all_used) = (freed.get_or_insert_default(), |used| PREDEFINED + used == SLOTS);
        let last = if (all_used(*used) || freed.len() > RESTING)
            && let Some(rested) = freed.pop_front()
        {
            rested
        } else {
            PREDEFINED + std::mem::replace(used, *used + 1)
        };
        T::table().is_full.store(all_used(*used) && freed.is_empty(), Relaxed);
        drop(free);
        let handle = Self::new((last + SLOTS) % (1 << 31));
        handle.define(object);
        Ok(handle)
    }

    /// Valid until the handle is freed, which the standard forbids while a call is using it.
    #[inline(always)]
    fn look_up(self) -> Option<*const T> {
        if self.slot().handle.load(Acquire) != self.0 {
            return None;
        }
        Some(ptr::NonNull::new(self.slot().object.load(Relaxed))?.as_ptr())
    }

    #[inline(always)]
    fn pointer(self) -> Result<*const T> {
        self.look_up().ok_or_else(|| self.refusal())
    }

    #[cold]
    #[inline(never)]
    fn refusal(self) -> Failure {
        match super::phase::check_running() {
            Err(failure) if self.is_predefined() && self != T::NULL => failure,
            _ if self == T::NULL => fail!(T::ERROR, "the {} is null", T::NOUN),
            _ => fail!(T::ERROR, "{:#x} is no {}, or it was freed", self.0, T::NOUN),
        }
    }

    /// The object, for as long as one call that runs no callback.
    #[inline(always)]
    pub(crate) fn get(&self) -> Result<&T> {
        self.find().ok_or_else(|| self.refusal())
    }

    /// The object, for a caller that reports no error.
    #[inline(always)]
    pub(crate) fn find(&self) -> Option<&T> {
        // SAFETY: see `look_up`.
        Some(unsafe { &*self.look_up()? })
    }

    /// The object, for longer.
    pub(crate) fn share(self) -> Result<Arc<T>> {
        let object = self.pointer()?;
        // SAFETY: the slot holds a count of this `Arc`.
        unsafe {
            Arc::increment_strong_count(object);
            Ok(Arc::from_raw(object))
        }
    }

    /// Frees the handle, even a predefined one.
    pub(crate) fn remove(self) -> Result<Arc<T>> {
        // Another thread may be freeing it too.
        let mut free = lock(&T::table().free);
        let object = self.pointer()?;
        self.slot().handle.store(0, Relaxed);
        self.slot().object.store(ptr::null_mut(), Relaxed);
        if !self.is_predefined() {
            free.1.get_or_insert_default().push_back(self.0);
            T::table().is_full.store(false, Relaxed);
        }
        // SAFETY: this takes over the slot's count.
        Ok(unsafe { Arc::from_raw(object) })
    }

    /// All that the program has made and not freed.
    pub(crate) fn live() -> impl Iterator<Item = Self> {
        let slots = &T::table().slots[PREDEFINED..][..lock(&T::table().free).0];
        slots.iter().map(|slot| slot.handle.load(Acquire)).filter(|&it| it != 0).map(Self::new)
    }
}

impl<T: Object> Out<Handle<T>> {
    /// Gives the caller a handle for `object`.
    pub(crate) fn create(self, object: impl Into<Arc<T>>) -> Result {
        self.required()?.set(Handle::insert(object)?)
    }

    /// Itself, if [`create`](Self::create) would succeed now. That is for an object whose making
    /// cannot be taken back.
    #[inline(always)]
    pub(crate) fn creatable(self) -> Result<Self> {
        Handle::<T>::check_room()?;
        self.required()
    }

    /// The handle, if it is one that the caller may free.
    pub(crate) fn freeable(self) -> Result<Handle<T>> {
        let handle = In::get(&self)?;
        handle.get()?;
        ensure!(!handle.is_predefined(), T::ERROR, "a predefined {} cannot be freed", T::NOUN);
        Ok(handle)
    }

    /// Frees the handle, and leaves the null one in its place.
    pub(crate) fn free(self) -> Result<Arc<T>> {
        let object = self.freeable()?.remove()?;
        self.set(T::NULL).map(|()| object)
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

pub(crate) fn to_int<T>(handle: Handle<T>) -> c_int {
    handle.0 as c_int
}

pub(crate) fn from_int<T>(number: c_int) -> Handle<T> {
    Handle::new(number as usize)
}
