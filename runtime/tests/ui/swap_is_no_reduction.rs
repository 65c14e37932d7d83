use scoll_runtime::scoll::kernels::Swap;

fn main() {
    let _ = scoll_runtime::init().unwrap().allreduce(&mut [1i32], Swap);
}
