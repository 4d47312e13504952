//! Work that is recorded into a host application's command encoder.

use tensor8::{
    Conv2d, DType, Program, Spec, Tensor,
    wgpu30::{from_buffer, record, to_buffer, wgpu},
};

use crate::support::{
    application::{Application, in_applications, layer},
    assert_error, tensor,
};

#[test]
fn a_recording_runs_between_the_hosts_commands() {
    in_applications(|app| {
        let (input, later) = (app.buffer(&[0.0f32; 4]), tensor(&app.device, &[1.0f32, 2.0, 3.0, 4.0], [4]));
        let result = to_buffer(&tensor(&app.device, &[0u8; 4], [4])).unwrap();
        let mut encoder = app.encoder();
        encoder.copy_buffer_to_buffer(&to_buffer(&later).unwrap(), 0, &input, 0, 16);
        let output = record(&app.device, &mut encoder, || {
            let x = from_buffer(&app.device, input.slice(..), DType::F32, [1, 2, 1, 2])?;
            to_buffer(&Program::trace([x.spec()], |[x]| layer(&x))?.run([&x.add(10.0)?])?)
        });
        encoder.copy_buffer_to_buffer(&output.unwrap(), 0, &result, 0, 4);

        // All of the above is dropped by now, and other work would take its buffers.
        let others =
            Vec::from_iter((0..30).map(|value| tensor(&app.device, &[value; 4], [4]).neg().unwrap()));
        app.device.synchronize().unwrap();
        assert_eq!(app.read::<u8>(&result, 4), [0; 4]);
        app.queue.submit([encoder.finish()]);
        assert_eq!(app.read::<u8>(&result, 4), [26, 28, 22, 24]);
        (0..).zip(&others).for_each(|(value, other)| assert_eq!(other.to_vec::<i32>().unwrap(), [-value; 4]));
    });
}

#[test]
fn a_recording_that_is_never_submitted_leaves_no_trace() {
    in_applications(|app| {
        let buffer = app.buffer(&[3i8; 16]);
        let weights = tensor(&app.device, &[1i8; 18], [1, 2, 3, 3]);
        let conv = || {
            let x = from_buffer(&app.device, buffer.slice(..), DType::I8, [1, 2, 1, 1])?;
            x.conv2d(&weights, &Conv2d::new().padding(1).output_dtype(DType::I32))
        };
        record(&app.device, &mut app.encoder(), conv).unwrap();
        assert_eq!(conv().unwrap().to_vec::<i32>().unwrap(), [6]);

        let read = record(&app.device, &mut app.encoder(), || conv()?.to_vec::<i32>());
        assert_error(read, "to_vec", &["until the encoder"]);
        let nested =
            record(&app.device, &mut app.encoder(), || record(&app.device, &mut app.encoder(), conv));
        assert_error(nested, "wgpu30::record", &["already recording"]);
        assert_eq!(conv().unwrap().to_vec::<i32>().unwrap(), [6]);

        let traced =
            Program::trace([Spec::new(&app.device, DType::F32, [1])], |[x]| to_buffer(&x).map(|_| x));
        assert_error(traced, "wgpu30::to_buffer", &["trace"]);
    });
}

/// Records `relu(x) + 1`, when the pool's idle buffers hold other values.
fn record_run(app: &Application, encoder: &mut wgpu::CommandEncoder, x: &Tensor) -> Tensor {
    let program = Program::trace([x.spec()], |[x]| x.relu()?.add(1.0)).unwrap();
    let stale = Vec::from_iter((0..4).map(|_| tensor(&app.device, &[-1.0f32, 2.0], [2]).mul(100.0).unwrap()));
    stale.into_iter().for_each(|y| assert_eq!(y.to_vec::<f32>().unwrap(), [-100.0, 200.0]));
    record(&app.device, encoder, || program.run([x])).unwrap()
}

/// Every way to get at the values of `y` fails, with `words` in the message.
#[track_caller]
fn assert_unusable(y: &Tensor, words: &[&str]) {
    assert_error(y.to_vec::<f32>(), "to_vec", words);
    assert_error(y.read::<f32>(), "read", words);
    assert_error(y.add(10.0), "add", words);
    assert_error(y.reshape([1, 2]).unwrap().to_vec::<f32>(), "to_vec", words);
    assert_error(Program::trace([y.spec()], |[x]| x.neg()).unwrap().run([y]), "Program::run", words);
    let x = tensor(y.device(), &[0.0f32; 2], [2]);
    assert_error(Program::trace([x.spec()], |[x]| x.add(y)).unwrap().run([&x]), "Program::run", words);
}

#[test]
fn a_result_is_an_error_until_the_encoder_is_submitted() {
    in_applications(|app| {
        let mut encoder = app.encoder();
        let y = record_run(app, &mut encoder, &tensor(&app.device, &[-1.0f32, 2.0], [2]));
        assert_unusable(&y, &["wgpu30::record", "until the encoder is submitted"]);
        let commands = encoder.finish();
        assert_unusable(&y, &["until the encoder is submitted"]);

        app.queue.submit([commands]);
        assert_eq!(y.to_vec::<f32>().unwrap(), [1.0, 3.0]);
        assert_eq!(y.add(10.0).unwrap().to_vec::<f32>().unwrap(), [11.0, 13.0]);
    });
}

#[test]
fn a_result_of_a_dropped_encoder_or_a_failed_recording_stays_an_error() {
    in_applications(|app| {
        let x = tensor(&app.device, &[-1.0f32, 2.0], [2]);
        let y = record_run(app, &mut app.encoder(), &x);
        assert_unusable(&y, &["wgpu30::record", "dropped"]);
        assert_error(record(&app.device, &mut app.encoder(), || y.neg()), "neg", &["dropped"]);

        let (program, mut escaped) = (Program::trace([x.spec()], |[x]| x.neg()).unwrap(), None);
        let mut encoder = app.encoder();
        let failed = record(&app.device, &mut encoder, || escaped.insert(program.run([&x])?).sum(5));
        assert_error(failed, "sum", &["axis 5"]);
        app.queue.submit([encoder.finish()]);
        assert_unusable(&escaped.unwrap(), &["the recording failed"]);
    });
}

#[test]
fn a_recording_may_read_an_earlier_one_if_that_is_submitted_first() {
    in_applications(|app| {
        let x = tensor(&app.device, &[-1.0f32, 2.0], [2]);
        let mut encoder = app.encoder();
        let twice = record_run(app, &mut encoder, &x);
        let twice = record_run(app, &mut encoder, &twice);
        app.queue.submit([encoder.finish()]);
        assert_eq!(twice.to_vec::<f32>().unwrap(), [2.0, 4.0]);

        for order in [[0, 1], [1, 0]] {
            let mut encoders = [app.encoder(), app.encoder()];
            let once = record_run(app, &mut encoders[0], &x);
            let twice = record_run(app, &mut encoders[1], &once);
            let mut commands = encoders.map(|encoder| Some(encoder.finish()));
            order.into_iter().for_each(|index| _ = app.queue.submit(commands[index].take()));
            match order {
                [0, 1] => assert_eq!(twice.to_vec::<f32>().unwrap(), [2.0, 4.0]),
                _ => assert_error(twice.to_vec::<f32>(), "to_vec", &["submitted before"]),
            }
        }
    });
}
