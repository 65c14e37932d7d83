fn main() {
    let _ = scoll_op_kernels::reduce(&[1.0f32], &mut [2.0], scoll_op_kernels::Xor);
}
