//! Opening devices, sharing them between threads, and their errors.

use tensor8::{Conv2d, Device, ErrorKind, Quant, Tensor, internals};

use crate::support::{assert_error, builder, child, device, tensor};

#[test]
fn handles_are_shareable() {
    fn shareable<T: Clone + Send + Sync + std::fmt::Debug>(value: &T) -> String {
        format!("{:?}", value.clone())
    }
    assert!(shareable(device()).contains(device().adapter_name()));
    assert_eq!(shareable(&tensor(device(), &[1u8, 2], [1, 2])), "Tensor(u8 [1, 2])");
    assert!(shareable(&Conv2d::new().output(Quant::i8(0.5, 3))).contains("[0.5]"));
}

#[test]
fn threads_share_a_cold_device() {
    let device = builder().open().unwrap();
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let device = &device;
            scope.spawn(move || {
                for _ in 0..200 {
                    let sum = tensor(device, &[thread; 100], [100]).sum(0).unwrap();
                    assert_eq!(sum.to_vec::<i32>().unwrap(), [100 * thread]);
                }
            });
        }
    });
}

#[test]
fn threads_open_and_drop_devices() {
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                for _ in crate::support::seeds(2) {
                    let device = builder().open().unwrap();
                    let sum = tensor(&device, &[thread; 100], [100]).sum(0).unwrap();
                    assert_eq!(sum.to_vec::<i32>().unwrap(), [100 * thread]);
                }
            });
        }
    });
}

#[test]
fn a_lost_device_is_an_error() {
    let device = builder().open().unwrap();
    let x = tensor(&device, &[1.0f32], [1]);
    let y = x.add(&x).unwrap();
    internals::destroy(&device).unwrap();
    assert_eq!(y.to_vec::<f32>().unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_eq!(x.add(&x).unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_error(device.synchronize(), "synchronize", &["lost"]);
}

#[test]
fn timing_counts_only_the_work_inside() {
    let device = builder().open().unwrap();
    let x = tensor(&device, &vec![1.0f32; 1 << 20], [1 << 20]);
    let time = |runs| device.time(|| (0..runs).try_for_each(|_| x.add(&x).map(drop))).unwrap();
    drop(x.add(&x));
    assert!(time(0).is_zero());
    assert!(!time(200).is_zero());
    assert_error(device.time(|| x.sum(5).map(drop)), "sum", &["axis 5"]);
    assert_error(device.time(|| device.time(|| Ok(())).map(drop)), "time", &["already"]);
}

#[test]
fn bad_uploads_and_reads() {
    let upload = |shape: &[usize]| Tensor::from_slice(device(), &[0.0f32; 5], shape);
    assert_error(upload(&[2, 3]), "from_slice", &["[2, 3]", "6 values", "not 5"]);
    assert_error(upload(&[0, usize::MAX, 2]), "from_slice", &["18446744073709551615", "limit"]);
    assert_error(upload(&[1; 17]), "from_slice", &["16 axes", "17"]);
    assert_error(upload(&[5]).unwrap().to_vec::<i8>(), "to_vec", &["f32", "not i8"]);

    let byte = tensor(device(), &[1i8], [1; 4]);
    let huge = byte.conv2d(&byte, &Conv2d::new().padding(30_000));
    assert_eq!(huge.as_ref().unwrap_err().kind(), ErrorKind::Limit);
    assert_error(huge, "conv2d", &["60001", "limit of 2147483647 elements"]);
}

#[test]
fn adapters_are_chosen_by_name() {
    let name = device().adapter_name();
    assert_eq!(builder().adapter_name(name.to_uppercase()).open().unwrap().adapter_name(), name);
    assert_error(builder().adapter_name("abacus").open(), "Device::new", &["\"abacus\"", name]);
}

/// The environment belongs to a process, so this test runs itself again in one that has the variable set.
#[test]
fn the_environment_steers_the_choice() {
    if child::is_this() {
        return println!("{:?}", Device::new().map_err(|error| error.to_string()));
    }
    let cases = [
        ("TENSOR8_PATH", " Portable", "path: Portable"),
        ("TENSOR8_PATH", "fast", "choose portable, wgsl or native"),
        ("TENSOR8_AUTOTUNE", "maybe", "choose on or off"),
        ("WGPU_ADAPTER_NAME", "abacus", "no adapter"),
        ("WGPU_BACKEND", "noop", "found no adapter for WGPU_BACKEND=noop"),
    ];
    for (variable, value, expected) in cases {
        let mut command = child::command("runtime::the_environment_steers_the_choice");
        let output = command.arg("--nocapture").env(variable, value).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.contains(expected), "{variable}={value}: {printed}");
    }
}
