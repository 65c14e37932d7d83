use scoll_op_kernels::{Complex, Max, reduce_into};

fn main() {
    let z = [Complex::new(1.0f64, 2.0)];
    let _ = reduce_into(&z, &z, &mut z.clone(), Max);
}
