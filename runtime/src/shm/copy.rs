use scoll::{Span, SpanMut};
pub(super) struct Copier;
impl Copier {
    pub(super) fn new() -> Self {
        Self
    }
    pub(super) fn stage(&self, chunk: SpanMut<'_>, data: Span<'_>) {
        chunk.copy_from(data)
    }
    pub(super) fn deliver(&self, chunk: SpanMut<'_>, data: Span<'_>, _: usize) {
        chunk.copy_from(data)
    }
}
