//! Uploads and reads: their staging buffers, their threads and their round trips.

use tensor8::{Program, Specialization, Tensor, internals};

use crate::support::{assert_error, builder, device, full, tensor};

/// Sizes around those at which a transfer keeps its staging buffer, takes a second thread, and is cut in two.
#[test]
fn arrays_of_any_size_come_back_whole() {
    let device = builder().specialization(Specialization::Never).open().unwrap();
    let edges = [64 << 10, 4 << 20].into_iter().chain(full().then_some(64 << 20));
    for count in edges.flat_map(|edge: usize| [edge - 1, edge, edge + 4099]) {
        let mut kept = vec![0u8; count];
        // Later turns find the buffers of the first.
        for turn in 0..3 {
            let values = Vec::from_iter((0..count).map(|index| ((index + turn) % 251) as u8));
            let x = tensor(&device, &values, [count]);
            x.read_into(&mut kept).unwrap();
            assert!(kept == values && x.to_vec::<u8>().unwrap() == values, "{count} bytes, turn {turn}");
        }
    }
}

#[test]
fn uploads_that_wait_together_keep_their_own_values() {
    let device = builder().specialization(Specialization::Never).open().unwrap();
    let upload = |value: i32| tensor(&device, &vec![value; 50_000], [50_000]);
    for turn in 0..4 {
        let sums = Vec::from_iter((0..5).map(|index| upload(10 * turn + index).sum(0).unwrap()));
        let sums = Vec::from_iter(sums.iter().flat_map(|sum| sum.to_vec::<i32>().unwrap()));
        assert_eq!(sums, Vec::from_iter((0..5).map(|index| 50_000 * (10 * turn + index))));
    }
}

#[test]
fn a_read_into_a_slice_gives_rows_in_order_or_leaves_it_alone() {
    let x = tensor(device(), &[true, false, false, true, true, false], [2, 3]).transpose(0, 1).unwrap();
    let mut values = [false; 6];
    x.read_into(&mut values).unwrap();
    assert_eq!(values, [true, true, false, true, false, false]);

    let mut short = [true; 5];
    assert_error(x.read_into(&mut short), "read_into", &["[3, 2]", "6 values", "has 5"]);
    assert_error(x.read::<bool>().unwrap().wait_into(&mut short), "read", &["6 values", "has 5"]);
    assert_error(x.read_into(&mut [0u8; 6]), "read_into", &["bool", "not u8"]);
    assert_eq!(short, [true; 5]);
    tensor::<f32>(device(), &[], [0, 3]).read_into::<f32>(&mut []).unwrap();
}

#[test]
fn an_upload_a_run_and_a_read_take_one_round_trip() {
    let device = builder().specialization(Specialization::Never).open().unwrap();
    let values = vec![1.0f32; 100_000];
    let upload = || tensor(&device, &values, [100, 1000]);
    let program = Program::trace([upload().spec()], |[x]| Ok(vec![x.sum(0)?, x.neg()?])).unwrap();
    let mut staging_bytes = Vec::new();
    for _ in 0..6 {
        let before = internals::waits(&device);
        let outputs: Vec<Tensor> = program.run([&upload()]).unwrap();
        let [sums, negated] = [0, 1].map(|index| outputs[index].read::<f32>().unwrap());
        assert!(negated.wait().unwrap() == [-1.0; 100_000] && sums.wait().unwrap() == [100.0; 1000]);
        assert!(internals::waits(&device) <= before + 1);
        staging_bytes.push(internals::staging_bytes(&device));
    }
    // One staging buffer for the upload, and one for each read.
    assert!(staging_bytes[3..].iter().all(|bytes| (804_000..900_000).contains(bytes)), "{staging_bytes:?}");
}
