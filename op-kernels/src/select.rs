//! Operator components, and the table of kernels that they are stacked into.

use heapless::Vec;
use scoll_core_types::component::{Available, Component, Offer};
use scoll_core_types::logging::SELECTION;
use scoll_core_types::{ElementType, Error, Op, Result, verbose};

use crate::table::{self, PAIRS, RECORDS};
use crate::{Kernel, Operands, Reduction, builtin};

/// The most kernels stacked for one operator, type and form, the base included.
const DEPTH: usize = 7;

/// A kernel. It computes all of `operands`, or hands them to the fall-back.
pub type KernelFn = fn(operands: &Operands<'_>, below: Fallback<'_>);

/// The two forms in which a kernel is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `inout = in op inout`: the output is the right operand.
    TwoBuffer,
    /// `out = in1 op in2`: the output overlaps neither.
    ThreeBuffer,
}

/// A source of kernels, such as an instruction set or an accelerator.
pub trait OpComponent: Component {
    /// The module for one operator, or `None` to decline.
    fn query(&'static self, op: Op) -> Option<Offer<&'static dyn OpModule>>;
}

/// A component's kernels for an operator.
pub trait OpModule: Sync {
    /// Asked before the module is applied. `false` skips it.
    fn enable(&self, _op: Op) -> bool {
        true
    }

    /// The kernel for one type and form, or `None` to keep that of the next module down.
    /// It must give the same bits as the base kernel.
    fn kernel(&self, op: Op, element: ElementType, form: Form) -> Option<KernelFn>;
}

/// The kernels that a kernel displaced, any of which can do its work.
#[derive(Clone, Copy)]
pub struct Fallback<'a>(&'a [KernelFn]);

impl Fallback<'_> {
    /// Runs the kernel of the next module down.
    #[inline]
    pub fn run(self, operands: &Operands<'_>) {
        if let Some((next, rest)) = self.0.split_last() {
            next(operands, Fallback(rest));
        }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0.is_empty()
    }
}

/// The kernels of one operator and type, for each form.
pub(crate) struct Stacks([Vec<KernelFn, DEPTH>; 2]);

impl Stacks {
    #[inline]
    pub(crate) fn run(&self, form: Form, operands: &Operands<'_>) {
        Fallback(&self.0[form as usize]).run(operands);
    }
}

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
