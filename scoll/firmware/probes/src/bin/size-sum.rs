//! One kernel, on buffers whose length the compiler does not know.
#![no_std]
#![no_main]

use core::hint::black_box;

use scoll::kernels::{Sum, reduce};

scoll_firmware_probes::measure!(|| {
    let mut total = [1.0f32, 2.0];
    let result = reduce(black_box(&[10.0, 20.0][..]), black_box(&mut total[..]), Sum);
    assert!(result.is_ok() && total.map(f32::to_bits) == [11.0, 22.0].map(f32::to_bits));
});
