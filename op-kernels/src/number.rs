//! What the built-in operators need of a number.

pub(crate) trait Arithmetic: Copy {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

pub(crate) trait Ordered: Copy {
    fn is_nan(self) -> bool;

    /// The order in which -0 is below +0. It means nothing for a NaN.
    fn is_below(self, other: Self) -> bool;

    #[inline(always)]
    fn pick(self, other: Self, take_other: bool) -> Self {
        if take_other { other } else { self }
    }

    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        self.pick(other, other.is_nan() | (!self.is_nan() & self.is_below(other)))
    }

    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        self.pick(other, other.is_nan() | (!self.is_nan() & other.is_below(self)))
    }
}
