//! Cartesian topologies.

use crate::Result;

/// The most dimensions of a grid.
pub const MAX_DIMENSIONS: usize = 64;

/// One dimension of a grid.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    len: i64,
    is_periodic: bool,
    /// How far apart in rank neighbours along it are.
    stride: i64,
}

impl Axis {
    /// The number of ranks along it.
    pub fn length(self) -> usize {
        self.len as usize
    }

    /// Whether its ends are joined.
    pub fn is_periodic(self) -> bool {
        self.is_periodic
    }

    /// Where along it a rank is.
    pub fn coordinate(self, rank: usize) -> usize {
        rank / self.stride as usize % self.len as usize
    }

    /// The coordinate wrapped, unless it is off the end.
    fn wrap(self, coordinate: i64) -> Option<i64> {
        Some(coordinate.rem_euclid(self.len))
            .filter(|&wrapped| self.is_periodic || wrapped == coordinate)
    }

    /// The rank that is `by` steps along it from `rank`, unless that is off the end.
    pub fn step(self, rank: usize, by: i64) -> Option<usize> {
        let here = self.coordinate(rank) as i64;
        self.wrap(here.saturating_add(by))
            .map(|there| (rank as i64 + (there - here) * self.stride) as usize)
    }
}

/// Ranks on a grid, numbered with the last dimension varying quickest.
#[derive(Clone, Debug)]
pub struct Grid(Vec<Axis>);

impl Grid {
    /// A grid whose dimensions have these lengths, and are periodic or not.
    pub fn new(axes: impl IntoIterator<Item = (i32, bool)>) -> Result<Self> {
        let axis = |(len, is_periodic): (i32, _)| Axis { len: len.into(), is_periodic, stride: 1 };
        let mut axes = Vec::from_iter(axes.into_iter().take(MAX_DIMENSIONS + 1).map(axis));
        ensure!(
            axes.len() <= MAX_DIMENSIONS,
            Dims,
            "a grid has at most {MAX_DIMENSIONS} dimensions"
        );
        let mut stride = 1i64;
        for axis in axes.iter_mut().rev() {
            let len = axis.len;
            ensure!(len > 0, Dims, "a dimension of {len} is not positive");
            (axis.stride, stride) = (stride, stride.saturating_mul(len));
        }
        Ok(Self(axes))
    }

    /// Its dimensions.
    pub fn axes(&self) -> &[Axis] {
        &self.0
    }

    /// The number of ranks on it.
    pub fn size(&self) -> usize {
        self.0.first().map_or(1, |axis| axis.len.saturating_mul(axis.stride) as usize)
    }

    /// The rank with these coordinates, which wrap along periodic dimensions.
    pub fn rank_at(&self, coordinates: &[i32]) -> Result<usize> {
        let part = |(axis, &at): (&Axis, &i32)| {
            let wrapped = axis
                .wrap(at.into())
                .ok_or_else(|| fail!(Arg, "coordinate {at} is off the grid"))?;
            Ok((wrapped * axis.stride) as usize)
        };
        self.0.iter().zip(coordinates).map(part).sum()
    }

    /// The grid through `rank` along the dimensions that remain, and its lowest rank.
    pub(crate) fn slice(&self, rank: usize, remains: &[bool]) -> Result<(Self, usize)> {
        let kept =
            self.0.iter().zip(remains).filter(|(_, remains)| **remains).map(|(axis, _)| axis);
        let within: usize =
            kept.clone().map(|axis| axis.coordinate(rank) * axis.stride as usize).sum();
        Ok((Self::new(kept.map(|axis| (axis.len as i32, axis.is_periodic)))?, rank - within))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coordinates_shifts_and_slices() -> Result {
        let grid = Grid::new([(2, false), (3, true), (4, false)])?;
        let [first, second, _] = *grid.axes() else { panic!() };
        assert_eq!(Vec::from_iter(grid.axes().iter().map(|axis| axis.coordinate(18))), [1, 1, 2]);
        assert_eq!((grid.size(), grid.rank_at(&[1, -2, 2])?), (24, 18));
        assert_eq!(
            (first.step(18, 1), first.step(18, -1), second.step(18, 2)),
            (None, Some(6), Some(14))
        );
        let (slice, lowest) = grid.slice(18, &[true, false, true])?;
        assert_eq!((slice.size(), lowest), (8, 4));
        assert!(grid.rank_at(&[2, 0, 0]).is_err() && Grid::new([(0, true)]).is_err());
        Ok(())
    }
}
