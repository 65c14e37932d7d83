use scoll_runtime::Call;
use scoll_runtime::scoll::{Collective, Span, SpanMut};

fn main() {
    let call = Call::from_raw(Collective::Allgather, 1, SpanMut::EMPTY);
    let _ = call.with_raw_input(Span::EMPTY);
}
