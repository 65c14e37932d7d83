use scoll_runtime::scoll::{Collective, Span, SpanMut};
use scoll_runtime::{Call, Result, Sum, Team};

fn one_call_on_two_teams(first: &Team, second: &Team) -> Result<()> {
    let mut buffer = [1, 2];
    let call = Call::allreduce(&mut buffer, Sum);
    first.scope(|scope| {
        scope.start(call)?;
        second.run(call)
    })
}

fn output_kept_as_a_span(output: SpanMut<'_>) -> Call<'_> {
    Call::untyped(Collective::Bcast, 1, output)
}

fn input_kept_as_a_span<'a>(call: Call<'a>, input: Span<'a>) -> Call<'a> {
    call.with_input(input)
}

fn main() {}
