//! The typed form of every collective, listed once for `Call` and for the runtime's teams.

use core::ops::Range;

use scoll_op_kernels::{Operator, Pod};

use crate::{Call, Collective, Root, SpanMut};

/// Passes the list of typed collectives to the macro `$each`, so that a team type can have a method
/// for each constructor of [`Call`].
///
/// The list is a lifetime and a semicolon, and then for each collective
/// `#[doc] name<T>(argument: Type, ..) = Collective(buffer) setter(argument) ..;`, where `<T>` and
/// `buffer` may be missing. The types are resolved where `$each` is defined.
#[macro_export]
macro_rules! typed_collectives {
    ($each:ident) => {
        $each! {
            'a;
            /// Returns once every rank has entered.
            barrier() = Barrier();
            /// Copies the root's buffer to every other rank.
            bcast<T>(buffer: &'a mut [T], root: impl Into<Root>) = Bcast(buffer) with_root(root);

            /// Reduces the buffers of all ranks into the root's. The others are left as they are.
            reduce<T>(buffer: &'a mut [T], op: impl Operator<'a, T>, root: impl Into<Root>)
                = Reduce(buffer) with_op(op) with_root(root);
            /// Reduces the inputs of all ranks into the root's output.
            reduce_into<T>(input: &'a [T], output: &'a mut [T], op: impl Operator<'a, T>, root: impl Into<Root>)
                = Reduce(output) with_input(input) with_op(op) with_root(root);
            /// Replaces every rank's buffer by the reduction of all.
            allreduce<T>(buffer: &'a mut [T], op: impl Operator<'a, T>) = Allreduce(buffer) with_op(op);
            /// Gives every rank the reduction of all inputs.
            allreduce_into<T>(input: &'a [T], output: &'a mut [T], op: impl Operator<'a, T>)
                = Allreduce(output) with_input(input) with_op(op);
            /// Replaces each buffer by the reduction over the ranks up to and including its own.
            scan<T>(buffer: &'a mut [T], op: impl Operator<'a, T>) = Scan(buffer) with_op(op);
            /// Gives each rank the reduction over the ranks up to and including itself.
            scan_into<T>(input: &'a [T], output: &'a mut [T], op: impl Operator<'a, T>)
                = Scan(output) with_input(input) with_op(op);
            /// Replaces each buffer by the reduction over the ranks below. Rank 0's is left as it is.
            exscan<T>(buffer: &'a mut [T], op: impl Operator<'a, T>) = Exscan(buffer) with_op(op);
            /// Gives each rank the reduction over the ranks below. Rank 0's output is left as it is.
            exscan_into<T>(input: &'a [T], output: &'a mut [T], op: impl Operator<'a, T>)
                = Exscan(output) with_input(input) with_op(op);
            /// Replaces `buffer[blocks[rank]]` by the reduction of that block over all ranks.
            reduce_scatter<T>(buffer: &'a mut [T], blocks: &'a [Range<usize>], op: impl Operator<'a, T>)
                = ReduceScatter(buffer) with_input_blocks(blocks) with_op(op);
            /// Gives each rank the reduction of `input[blocks[rank]]` over all ranks.
            reduce_scatter_into<T>(input: &'a [T], blocks: &'a [Range<usize>], output: &'a mut [T], op: impl Operator<'a, T>)
                = ReduceScatter(output) with_input(input) with_input_blocks(blocks) with_op(op);
            /// The buffer has one equal block per rank. Replaces the rank's own by its reduction.
            reduce_scatter_block<T>(buffer: &'a mut [T], op: impl Operator<'a, T>)
                = ReduceScatterBlock(buffer) with_op(op);
            /// The input has one equal block per rank. Gives each rank the reduction of its own.
            reduce_scatter_block_into<T>(input: &'a [T], output: &'a mut [T], op: impl Operator<'a, T>)
                = ReduceScatterBlock(output) with_input(input) with_op(op);

            /// The root's buffer has one equal block per rank, its own already in place. It
            /// receives the buffers of the others.
            gather<T>(buffer: &'a mut [T], root: impl Into<Root>) = Gather(buffer) with_root(root);
            /// Joins the inputs of all ranks in the root's output, in rank order.
            gather_into<T>(input: &'a [T], output: &'a mut [T], root: impl Into<Root>)
                = Gather(output) with_input(input) with_root(root);
            /// Puts the buffer of each other rank at the root's `buffer[blocks[rank]]`.
            gatherv<T>(buffer: &'a mut [T], blocks: &'a [Range<usize>], root: impl Into<Root>)
                = Gatherv(buffer) with_output_blocks(blocks) with_root(root);
            /// Puts the input of each rank at the root's `output[blocks[rank]]`.
            gatherv_into<T>(input: &'a [T], output: &'a mut [T], blocks: &'a [Range<usize>], root: impl Into<Root>)
                = Gatherv(output) with_input(input) with_output_blocks(blocks) with_root(root);
            /// The root's buffer has one equal block per rank. Each other rank receives its own.
            scatter<T>(buffer: &'a mut [T], root: impl Into<Root>) = Scatter(buffer) with_root(root);
            /// The root's input has one equal block per rank. Each rank receives its own.
            scatter_into<T>(input: &'a [T], output: &'a mut [T], root: impl Into<Root>)
                = Scatter(output) with_input(input) with_root(root);
            /// Gives each other rank the root's `buffer[blocks[rank]]`.
            scatterv<T>(buffer: &'a mut [T], blocks: &'a [Range<usize>], root: impl Into<Root>)
                = Scatterv(buffer) with_input_blocks(blocks) with_root(root);
            /// Gives each rank the root's `input[blocks[rank]]`.
            scatterv_into<T>(input: &'a [T], blocks: &'a [Range<usize>], output: &'a mut [T], root: impl Into<Root>)
                = Scatterv(output) with_input(input) with_input_blocks(blocks) with_root(root);
            /// The buffer has one equal block per rank. Copies the rank's own to all the others.
            allgather<T>(buffer: &'a mut [T]) = Allgather(buffer);
            /// Joins the inputs of all ranks in every output, in rank order.
            allgather_into<T>(input: &'a [T], output: &'a mut [T]) = Allgather(output) with_input(input);
            /// Copies each rank's `buffer[blocks[rank]]` to all the others.
            allgatherv<T>(buffer: &'a mut [T], blocks: &'a [Range<usize>])
                = Allgatherv(buffer) with_output_blocks(blocks);
            /// Puts the input of each rank at everyone's `output[blocks[rank]]`.
            allgatherv_into<T>(input: &'a [T], output: &'a mut [T], blocks: &'a [Range<usize>])
                = Allgatherv(output) with_input(input) with_output_blocks(blocks);
            /// The buffer has one equal block per rank. Swaps block `j` of rank `i` with block `i`
            /// of rank `j`.
            alltoall<T>(buffer: &'a mut [T]) = Alltoall(buffer);
            /// Input block `j` of rank `i` becomes output block `i` of rank `j`. Blocks are equal.
            alltoall_into<T>(input: &'a [T], output: &'a mut [T]) = Alltoall(output) with_input(input);
            /// Swaps `buffer[blocks[j]]` of rank `i` with `buffer[blocks[i]]` of rank `j`.
            alltoallv<T>(buffer: &'a mut [T], blocks: &'a [Range<usize>])
                = Alltoallv(buffer) with_output_blocks(blocks);
            /// `input[input_blocks[j]]` of rank `i` becomes `output[output_blocks[i]]` of rank `j`.
            alltoallv_into<T>(input: &'a [T], input_blocks: &'a [Range<usize>], output: &'a mut [T], output_blocks: &'a [Range<usize>])
                = Alltoallv(output) with_input(input) with_input_blocks(input_blocks) with_output_blocks(output_blocks);
            /// `alltoallv` on bytes, so that each pair of ranks can use a type of its own.
            alltoallw(buffer: &'a mut [u8], blocks: &'a [Range<usize>])
                = Alltoallw(buffer) with_output_blocks(blocks);
            /// `alltoallv_into` on bytes, so that each pair of ranks can use a type of its own.
            alltoallw_into(input: &'a [u8], input_blocks: &'a [Range<usize>], output: &'a mut [u8], output_blocks: &'a [Range<usize>])
                = Alltoallw(output) with_input(input) with_input_blocks(input_blocks) with_output_blocks(output_blocks);
        }
    };
}

macro_rules! constructors {
    ($a:lifetime; $(
        $(#[$doc:meta])* $name:ident $(<$t:ident>)? ($($argument:ident: $type:ty),*)
            = $collective:ident($($buffer:ident)?) $($setter:ident($value:ident))*;
    )*) => {
        impl<$a> Call<$a> {$(
            $(#[$doc])*
            #[inline(always)]
            pub fn $name $(<$t: Pod>)? ($($argument: $type),*) -> Self {
                Self::untyped(Collective::$collective, 1, &mut [])
                    $(.with_buffer($buffer))? $(.$setter($value))*
            }
        )*}
    };
}

typed_collectives!(constructors);

impl<'a> Call<'a> {
    #[inline(always)]
    fn with_buffer<T: Pod>(self, buffer: &'a mut [T]) -> Self {
        // SAFETY: the call takes over an exclusive borrow.
        unsafe { Self::from_raw(self.collective, size_of::<T>(), SpanMut::new(buffer)) }
    }

    #[inline(always)]
    fn with_op<T>(self, op: impl Operator<'a, T>) -> Self {
        self.with_reduction(op.reduction())
    }
}
