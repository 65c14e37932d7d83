//! The table of kernels that operator components are stacked into.

use heapless::Vec;
use scoll_core_types::component::{Available, Offer};
use scoll_core_types::logging::SELECTION;
use scoll_core_types::{ElementType, Error, Op, Result, verbose};

use crate::stack::{DEPTH, Stacks};
use crate::table::{self, PAIRS, RECORDS};
use crate::{Form, Kernel, OpComponent, OpModule, Reduction, builtin};

/// The selected kernel for every row of the [operator table](crate::table).
pub struct Kernels {
    stacks: [Stacks; PAIRS],
    providers: [[&'static str; 2]; PAIRS],
}

impl Kernels {
    /// The base kernels alone.
    pub fn base() -> Self {
        let mut kernels = Self::empty();
        kernels.reset();
        kernels
    }

    /// A table whose kernels do nothing until [`reselect`](Self::reselect) has filled it. It takes
    /// some 30 KiB, so a host with a small stack puts this in its final place first.
    #[inline]
    pub const fn empty() -> Self {
        Self {
            stacks: [const { Stacks([Vec::new(), Vec::new()]) }; PAIRS],
            providers: [[""; 2]; PAIRS],
        }
    }

    fn reset(&mut self) {
        for (stacks, record) in self.stacks.iter_mut().zip(RECORDS) {
            stacks.0 =
                [(); 2].map(|()| builtin::base(record.op, record.element).into_iter().collect());
        }
        self.providers.fill(["scalar"; 2]);
    }

    /// Stacks the modules of `components` on the base, from the lowest priority to the highest.
    /// A module that has a kernel for a pair outside the table is an error.
    pub fn select(components: &Available<dyn OpComponent>) -> Result<Self> {
        let mut kernels = Self::empty();
        kernels.reselect(components)?;
        Ok(kernels)
    }

    /// Does what [`select`](Self::select) does, in place.
    pub fn reselect(&mut self, components: &Available<dyn OpComponent>) -> Result<()> {
        self.reset();
        for &op in Op::ALL {
            verbose!(SELECTION, "selecting for {op}");
            for (name, Offer { module, .. }) in components.rank(|component| component.query(op)) {
                if module.enable(op) {
                    self.apply(name, module, op)?;
                } else {
                    verbose!(SELECTION, "{name} could not be enabled, and is skipped");
                }
            }
        }
        Ok(())
    }

    fn apply(&mut self, name: &'static str, module: &dyn OpModule, op: Op) -> Result<()> {
        for &element in ElementType::ALL {
            for form in [Form::TwoBuffer, Form::ThreeBuffer] {
                let Some(kernel) = module.kernel(op, element, form) else { continue };
                let id = table::find(op, element).ok_or(Error::UnsupportedOp { op, element })?.id;
                let full =
                    Error::Capacity { what: "kernels for one operator and type", limit: DEPTH };
                self.stacks[id].0[form as usize].push(kernel).map_err(|_| full)?;
                self.providers[id][form as usize] = name;
            }
        }
        Ok(())
    }

    /// The kernel for a built-in or a user's operator.
    #[inline]
    pub fn kernel<'a>(&'a self, reduction: Reduction<'a>) -> Result<Kernel<'a>> {
        match reduction {
            Reduction::Builtin(op, element) => match table::find(op, element) {
                Some(record) => Ok(Kernel::builtin(&self.stacks[record.id], op, element)),
                None => Err(Error::UnsupportedOp { op, element }),
            },
            Reduction::User(user) => Kernel::user(user),
        }
    }

    /// The name of the component whose kernel is on top for a pair.
    pub fn provider(&self, op: Op, element: ElementType, form: Form) -> Option<&'static str> {
        table::find(op, element).map(|record| self.providers[record.id][form as usize])
    }
}

impl<'a> Reduction<'a> {
    /// Its kernel for a collective, which a swap has not. Only a built-in operator that is not
    /// [`Direct`](crate::Direct) needs `table`.
    #[inline(always)]
    pub fn kernel(self, table: Option<&'a Kernels>) -> Result<Kernel<'a>> {
        match (table, self) {
            (_, Self::Builtin(op @ Op::Swap, element)) => Err(Error::UnsupportedOp { op, element }),
            (Some(table), _) => table.kernel(self),
            (None, Self::User(user)) => Kernel::user(user),
            (None, Self::Builtin(..)) => Err(Error::Invalid(
                "there is no table of kernels: write the operator as Direct(op)",
            )),
        }
    }
}
