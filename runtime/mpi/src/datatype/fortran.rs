//! Fortran's types, found by their size or by their precision and range.
//!
//! Each function gives a name that [`Datatype::named`](super::Datatype::named) knows.

const LOGICALS: [&str; 5] =
    ["MPI_LOGICAL1", "MPI_LOGICAL2", "MPI_LOGICAL4", "MPI_LOGICAL8", "MPI_LOGICAL16"];
const INTEGERS: [&str; 5] =
    ["MPI_INTEGER1", "MPI_INTEGER2", "MPI_INTEGER4", "MPI_INTEGER8", "MPI_INTEGER16"];
const REALS: [&str; 4] = ["MPI_REAL2", "MPI_REAL4", "MPI_REAL8", "MPI_REAL16"];
const COMPLEXES: [&str; 4] = ["MPI_COMPLEX4", "MPI_COMPLEX8", "MPI_COMPLEX16", "MPI_COMPLEX32"];

/// Fortran's intrinsic types of numbers and truth values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "Fortran defines them")]
pub enum TypeClass {
    Logical,
    Integer,
    Real,
    Complex,
}

/// The type of this class that has `size` bytes.
pub fn of_size(class: TypeClass, size: usize) -> Option<&'static str> {
    let (names, smallest): (&[_], usize) = match class {
        TypeClass::Logical => (&LOGICALS, 1),
        TypeClass::Integer => (&INTEGERS, 1),
        TypeClass::Real => (&REALS, 2),
        TypeClass::Complex => (&COMPLEXES, 4),
    };
    (0..names.len()).find(|at| smallest << at == size).map(|at| names[at])
}

/// The smallest integer that holds `range` decimal digits.
pub fn integer(range: i32) -> Option<&'static str> {
    [2, 4, 9, 18, 38].iter().position(|&limit| range <= limit).map(|kind| INTEGERS[kind])
}

/// Which real holds so many decimal digits and such exponents. Compilers never choose `REAL2`.
fn real_kind(precision: i32, range: i32) -> Option<usize> {
    let limits = [(6, 37), (15, 307), (33, 4931)];
    limits.iter().position(|limit| precision <= limit.0 && range <= limit.1).map(|kind| kind + 1)
}

/// The smallest real with `precision` decimal digits and decimal exponents up to `range`.
pub fn real(precision: i32, range: i32) -> Option<&'static str> {
    real_kind(precision, range).map(|kind| REALS[kind])
}

/// The complex type whose parts are that [`real`].
pub fn complex(precision: i32, range: i32) -> Option<&'static str> {
    real_kind(precision, range).map(|kind| COMPLEXES[kind])
}
