//! Tracing and running programs.

use tensor8::{
    Conv2d, DType, Linear, Program, Quant, ShaderPath, Spec, Specialization, Tensor,
    internals::{self, TestHooks as _},
};

use crate::support::{Host, assert_error, builder, device, on_both_wgsl_paths, open_all, tensor};

/// `2 (x + 1)` summed along the rows, with a tensor between the dispatches.
fn row_sums(x: &Tensor) -> Program {
    Program::trace([x.spec()], |[x]| x.add(1)?.mul(2)?.sum(1)).unwrap()
}

#[test]
fn held_outputs_are_never_overwritten() {
    for device in open_all(|builder| builder.specialization(Specialization::Never).limit_push_constants(16)) {
        let input = |value: i32| tensor(&device, &[value; 6], [2, 3]);
        let program = row_sums(&input(0));
        let outputs: Vec<Tensor> = (0..150).map(|value| program.run([&input(value)]).unwrap()).collect();
        for (value, output) in (1..).zip(outputs) {
            assert_eq!(output.to_vec::<i32>().unwrap(), [6 * value; 2]);
        }
    }
}

#[test]
fn a_run_makes_no_buffers_or_bind_groups() {
    for path in [ShaderPath::Portable, ShaderPath::Native] {
        let device = builder().max_path(path).specialization(Specialization::Never).open().unwrap();
        let program = row_sums(&tensor(&device, &[0; 600], [200, 3]));
        let after = |runs: i32| {
            for value in 0..runs {
                let y = program.run([&tensor(&device, &[value; 600], [200, 3])]).unwrap();
                assert_eq!(y.to_vec::<i32>().unwrap(), [6 * (value + 1); 200]);
            }
            (device.allocated_bytes(), internals::bind_groups_made(&device))
        };
        assert_eq!(after(10), after(100));
    }
}

#[test]
fn threads_share_a_program() {
    let device = builder().open().unwrap();
    let program = row_sums(&tensor(&device, &[0; 100], [1, 100]));
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (device, program) = (&device, program.clone());
            scope.spawn(move || {
                for _ in 0..100 {
                    let y = program.run([&tensor(device, &[thread; 100], [1, 100])]).unwrap();
                    assert_eq!(y.to_vec::<i32>().unwrap(), [200 * (thread + 1)]);
                }
            });
        }
    });
}

#[test]
fn outputs_may_be_inputs_constants_and_each_other() {
    let (x, constant) = (tensor(device(), &[1, 2], [2]), tensor(device(), &[7], [1]));
    let program = Program::trace([x.spec(), x.spec()], |[a, b]| {
        let sum = a.add(&b)?;
        Ok(vec![b.reshape([1, 2])?, constant.neg()?, sum.clone(), sum.mul(&constant)?, sum])
    });
    let outputs = program.unwrap().run([&x, &x]).unwrap();
    let values: Vec<_> = outputs.iter().map(|output| output.to_vec::<i32>().unwrap()).collect();
    assert_eq!(values, [vec![1, 2], vec![-7], vec![2, 4], vec![14, 28], vec![2, 4]]);
}

#[test]
fn an_empty_tensor_may_feed_a_full_one() {
    let x = tensor::<f32>(device(), &[], [2, 0]);
    let program = Program::trace([x.spec()], |[x]| x.neg()?.sum(1)?.exp()).unwrap();
    assert_eq!(program.run([&x]).unwrap().to_vec::<f32>().unwrap(), [1.0; 2]);
}

#[test]
fn scales_made_on_the_gpu_change_from_run_to_run() {
    on_both_wgsl_paths(|device| {
        let weights =
            tensor(device, &[3u8, 200, 17, 90, 1, 255], [2, 3]).with_quant(Quant::u8(0.01, 100)).unwrap();
        let layer = |x: &Tensor| {
            x.linear(&weights, &Linear::new())?
                .quantize(x.quant().unwrap())?
                .dequantize()?
                .quantize_dynamic(DType::I8)
        };
        let input = |size: f32| {
            tensor(device, &[size, -0.3 * size, 2.0], [1, 3]).quantize_dynamic(DType::U8).unwrap()
        };
        let program = Program::trace([input(1.0).spec()], |[x]| layer(&x)).unwrap();
        let described = |y: Tensor| (Host::read(&y), y.quant().unwrap().scales().unwrap());
        let outputs = [5.0, 900.0].map(|size| program.run([&input(size)]).unwrap());
        assert_eq!(outputs.map(described), [5.0, 900.0].map(|size| described(layer(&input(size)).unwrap())));
    });
}

#[test]
fn programs_share_packed_weights_and_reuse_their_buffers() {
    let device = builder().specialization(Specialization::Never).open().unwrap();
    let weights = tensor(&device, &vec![0.0f32; 64 * 64 * 9], [64, 64, 3, 3]);
    let trace = || {
        Program::trace([Spec::new(&device, DType::F32, [1, 64, 4, 4])], |[x]| {
            (0..10).try_fold(x, |x, _| x.conv2d(&weights, &Conv2d::new().padding(1)))
        })
        .unwrap()
    };
    let (first, before) = (trace(), device.allocated_bytes());
    let (second, memory) = (trace(), first.memory());
    assert_eq!(device.allocated_bytes() - before, second.memory().activations);
    assert!(memory.constants >= 4 * 64 * 64 * 9 && memory.outputs == 4 * 64 * 16, "{memory:?}");
    assert!(
        (memory.peak_live..=memory.peak_live * 3 / 2).contains(&memory.activations)
            && memory.peak_live >= 2 * memory.outputs,
        "{memory:?}"
    );
}

#[test]
fn the_profile_has_a_row_for_each_dispatch() {
    let (x, weights) =
        (tensor(device(), &[1i8; 64 * 32], [64, 32]), tensor(device(), &[1i8; 16 * 32], [16, 32]));
    let name = "a \"layer\"\n\u{1b}[2J";
    let program =
        Program::trace([x.spec()], |[x]| x.linear(&weights, &Linear::new())?.named(name).relu()?.softmax(-1))
            .unwrap();
    let profile = program.profile([&x]).unwrap();
    let [product, softmax] = profile.dispatches() else { panic!("{profile}") };
    assert_eq!(
        (&*product.operation, &*product.shapes),
        (&*format!("{name}: linear + relu"), "i8[64,32] i8[16,32] -> f32[64,16]")
    );
    assert_eq!(
        (product.operations, softmax.operations, softmax.bytes),
        (2 * 64 * 32 * 16, 0, 2 * 4 * 64 * 16)
    );
    assert!(
        product.kernel.starts_with("matmul_")
            && product.teraops() > 0.0
            && softmax.gigabytes_per_second() > 0.0
            && softmax.start > product.start,
        "{profile:?}"
    );

    let table = profile.to_string();
    assert!(table.lines().count() == 4 && !table.contains('\u{1b}'), "{table}");
    let trace: serde_json::Value = serde_json::from_str(&profile.to_chrome_trace()).unwrap();
    assert_eq!(
        (&trace["traceEvents"][0]["name"], &trace["traceEvents"][1]["ph"]),
        (&(*product.operation).into(), &"X".into())
    );
}

#[test]
fn a_trace_has_a_limit() {
    let x = tensor(device(), &[1.0f32], [1]);
    let endless =
        Program::trace([x.spec()], |[x]| (0..).try_fold(x, |x, turn: usize| x.reshape(&[1, 1][turn % 2..])));
    assert_error(endless, "reshape", &["limit of 262144 operations"]);
}

#[test]
fn misuse_is_an_error() {
    let x = tensor(device(), &[1i8; 6], [2, 3]);
    let program = row_sums(&x);
    assert_error(program.run([]), "Program::run", &["1 input", "not 0"]);
    assert_error(
        program.run([&x.reshape([3, 2]).unwrap()]),
        "Program::run",
        &["input 0", "i8 [3, 2]", "i8 [2, 3]"],
    );
    assert_error(
        program.run([&tensor(&builder().open().unwrap(), &[1i8; 6], [2, 3])]),
        "Program::run",
        &["two devices"],
    );
    let scaled = |scale| x.with_quant(Quant::i8(scale, 0)).unwrap();
    assert_error(row_sums(&scaled(0.5)).run([&scaled(0.25)]), "Program::run", &["scale 0.25", "scale 0.5"]);

    assert_error(Program::trace([], |[]| Ok(x.clone())), "Program::trace", &["one input"]);
    assert_error(Program::trace([x.spec()], |[x]| x.sum(7)), "sum", &["axis 7"]);
    assert_error(Program::trace([x.spec()], |[x]| x.to_vec::<i8>().map(|_| x)), "to_vec", &["trace"]);
    assert_error(Program::trace([x.spec()], |[x]| program.run([&x])), "Program::run", &["trace"]);

    let mut escaped = None;
    Program::trace([x.spec()], |[x]| Ok(escaped.insert(x).clone())).unwrap();
    let escaped = escaped.unwrap();
    assert_error(escaped.neg(), "neg", &["trace that has ended"]);
    assert_error(Program::trace([x.spec()], |[x]| x.add(&escaped)), "add", &["another trace"]);
}
