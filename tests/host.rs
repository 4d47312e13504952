//! Inside a host application: its device and its buffers, and reads that do not block.

use std::{
    pin::pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use tensor8::{
    Conv2d, DType, ErrorKind, Program, ShaderPath, Tensor,
    wgpu30::{self, from_buffer, to_buffer, wgpu},
};

use crate::support::{
    application::{Application, adapter, in_applications, layer},
    assert_error, builder, device, tensor,
};

#[test]
fn the_descriptor_decides_the_path() {
    let (plain, tuned, best) = (Application::new(false), Application::new(true), builder().open().unwrap());
    assert_eq!((plain.device.path(), plain.device.has_matrix_units()), (ShaderPath::Portable, false));
    assert_eq!(
        (tuned.device.path(), tuned.device.has_matrix_units()),
        (best.path(), best.has_matrix_units())
    );
    let capped =
        wgpu30::share_with(&tuned.raw, &tuned.queue, &builder().max_path(ShaderPath::Portable)).unwrap();
    assert_eq!(capped.path(), ShaderPath::Portable);
    let x = tensor(&capped, &[1.0f32, 2.0, 3.0, 4.0], [1, 2, 1, 2]);
    assert_eq!(layer(&x).unwrap().to_vec::<u8>().unwrap(), [6, 8, 2, 4]);

    let limits = wgpu::Limits { max_bind_groups: 5, ..Default::default() };
    let own = wgpu::DeviceDescriptor {
        required_features: wgpu::Features::DEPTH_CLIP_CONTROL,
        required_limits: limits,
        ..Default::default()
    };
    let merged = wgpu30::device_descriptor(&adapter(), own);
    assert!(merged.required_features.contains(wgpu::Features::DEPTH_CLIP_CONTROL));
    assert_eq!(merged.required_limits.max_bind_groups, 5);
}

#[test]
fn a_device_under_the_default_limits_is_refused() {
    let descriptor =
        wgpu::DeviceDescriptor { required_limits: wgpu::Limits::downlevel_defaults(), ..Default::default() };
    let (raw, queue) = pollster::block_on(adapter().request_device(&descriptor)).unwrap();
    assert_error(
        wgpu30::share(&raw, &queue),
        "wgpu30::share",
        &["storage_buffers_per_shader_stage is 4", "8"],
    );
}

#[test]
fn the_hosts_handlers_stay_its_own() {
    let app = Application::new(true);
    let x = tensor(&app.device, &[1.0f32], [1]);
    let y = x.add(&x).unwrap();
    app.queue.write_buffer(&app.buffer(&[0u32]), 400, &[0; 4]);
    assert_eq!(app.heard.lock().unwrap().len(), 1);
    assert_eq!(y.to_vec::<f32>().unwrap(), [2.0]);

    app.raw.destroy();
    assert_eq!(y.to_vec::<f32>().unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_error(app.device.synchronize(), "synchronize", &["lost"]);
    _ = app.raw.poll(wgpu::PollType::wait_indefinitely());
    assert_eq!(app.heard.lock().unwrap()[1..], ["lost: Destroyed"]);
}

#[test]
fn buffers_of_any_type_size_and_offset_go_in_and_out() {
    in_applications(|app| {
        let bytes: Vec<u8> = (0..1024).map(|index| (index * 7 % 59 * 4 + index % 2) as u8 & 0xbf).collect();
        for dtype in [DType::F32, DType::F16, DType::I8, DType::U8, DType::I32, DType::Bool] {
            for (offset, count, to_the_end) in
                [(0, 16, true), (0, 3, true), (256, 5, false), (12, 7, true), (8, 0, false)]
            {
                let end = offset + count * dtype.size_in_bytes();
                let buffer = app.buffer(if to_the_end { &bytes[..end] } else { &bytes });
                let x = from_buffer(&app.device, buffer.slice(offset as u64..), dtype, [count]).unwrap();
                let plain = |&byte: &u8| if dtype == DType::Bool { u8::from(byte != 0) } else { byte };
                let expected = Vec::from_iter(bytes[offset..end].iter().map(plain));
                assert_eq!(
                    app.read::<u8>(&to_buffer(&x).unwrap(), end - offset),
                    expected,
                    "{dtype} at {offset}"
                );
                match dtype {
                    DType::U8 => assert_eq!(x.to_vec::<u8>().unwrap(), expected),
                    DType::I8 => assert_eq!(bytemuck::cast_slice::<i8, u8>(&x.to_vec().unwrap()), expected),
                    _ => {}
                }
            }
        }
    });
}

#[test]
fn work_on_a_buffer_keeps_the_order_of_the_calls() {
    in_applications(|app| {
        let buffer = app.buffer(&[1i8; 16]);
        let x = from_buffer(&app.device, buffer.slice(..), DType::I8, [1, 2, 2, 4]).unwrap();
        let weights = tensor(&app.device, &[1i8, 1], [1, 2, 1, 1]);
        let conv = |x: &Tensor| x.conv2d(&weights, &Conv2d::new().output_dtype(DType::I32));
        let program = Program::trace([x.spec()], |[x]| conv(&x)).unwrap();
        let frame = |value: u8| {
            app.queue.write_buffer(&buffer, 0, &[value; 16]);
            [conv(&x).unwrap(), program.run([&x]).unwrap()]
        };
        for (results, expected) in [frame(2), frame(3), frame(4)].iter().zip([4, 6, 8]) {
            results.iter().for_each(|y| assert_eq!(y.to_vec::<i32>().unwrap(), [expected; 8]));
        }
    });
}

#[test]
fn a_buffer_that_was_handed_out_is_never_reused() {
    in_applications(|app| {
        let x = tensor(&app.device, &[1.0f32, 2.0, 3.0, 4.0], [1, 2, 1, 2]);
        let [doubled, swapped] = [x.mul(2), layer(&x)].map(|y| to_buffer(&y.unwrap()).unwrap());
        for _ in 0..3 {
            let others = Vec::from_iter((0..20).map(|_| x.mul(9).unwrap()));
            others[19].to_vec::<f32>().unwrap();
        }
        assert_eq!(app.read::<f32>(&doubled, 4), [2.0, 4.0, 6.0, 8.0]);
        assert_eq!(app.read::<u8>(&swapped, 4), [6, 8, 2, 4]);
    });
}

#[test]
fn bad_buffers_harm_nothing() {
    in_applications(|app| {
        let buffer = app.buffer(&[1.0f32; 4]);
        let wrap = |slice, count: usize| from_buffer(&app.device, slice, DType::F32, [count]);
        assert_error(wrap(buffer.slice(..), 5), "wgpu30::from_buffer", &["20 bytes", "has 16"]);
        assert_error(wrap(buffer.slice(2..), 1), "wgpu30::from_buffer", &["byte 2"]);
        let usage = wgpu::BufferUsages::VERTEX;
        let vertices = app.raw.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 16,
            usage,
            mapped_at_creation: false,
        });
        assert_error(wrap(vertices.slice(..), 1), "wgpu30::from_buffer", &["VERTEX", "STORAGE"]);

        let (x, pending) =
            (wrap(buffer.slice(..), 4).unwrap(), tensor(&app.device, &[2], [1]).mul(3).unwrap());
        buffer.destroy();
        assert_error(x.add(1.0), "add", &["destroyed"]);
        assert_eq!(pending.to_vec::<i32>().unwrap(), [6]);

        to_buffer(&pending).unwrap().destroy();
        assert_error(pending.to_vec::<i32>(), "to_vec", &["destroyed"]);
        assert_eq!(tensor(&app.device, &[2], [1]).mul(4).unwrap().to_vec::<i32>().unwrap(), [8]);
    });
}

/// Long enough that it is still running when the call returns.
fn slow_sum(device: &tensor8::Device) -> Tensor {
    let x = tensor(device, &[1], [1]).broadcast_to([1 << 20]).unwrap();
    (0..7).fold(x.clone(), |total, _| total.add(&x).unwrap()).sum(0).unwrap()
}

#[test]
fn an_awaited_read_wakes_its_task_though_nobody_polls_the_device() {
    struct Signal(mpsc::Sender<()>);

    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            _ = self.0.send(());
        }
    }

    let (sender, woken) = mpsc::channel();
    let (waker, own) = (Waker::from(Arc::new(Signal(sender))), builder().open().unwrap());
    // OpenGL on a CPU does the work within the submission.
    let is_gl = wgpu30::handles(&own).unwrap().0.adapter_info().backend == wgpu::Backend::Gl;
    let (mut reads, mut wakes) = (0, 0);
    // A GPU may finish before the first poll, if this thread loses its core in between.
    while reads < 4 || (wakes == 0 && !is_gl && reads < 1000) {
        reads += 1;
        let mut readback = pin!(slow_sum(&own).read::<i32>().unwrap());
        let values = loop {
            match readback.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(values) => break values,
                Poll::Pending => woken.recv_timeout(Duration::from_secs(120)).unwrap(),
            }
            wakes += 1;
        };
        assert_eq!(values.unwrap(), [8 << 20]);
    }
    assert!(wakes <= reads && (wakes > 0 || is_gl), "{wakes} wakes in {reads} reads");
}

#[test]
fn reads_overlap_and_may_be_polled_or_dropped() {
    in_applications(|app| {
        let read = |value: u8| tensor(&app.device, &[value], [1]).add(1).unwrap().read::<u8>().unwrap();
        let (slow, dropped, quick) = (slow_sum(&app.device).read::<i32>().unwrap(), read(1), read(200));
        drop(dropped);
        while !quick.is_ready() {
            std::thread::yield_now();
        }
        assert_eq!(quick.wait().unwrap(), [201]);
        let elsewhere = std::thread::spawn(|| pollster::block_on(slow));
        assert_eq!(elsewhere.join().unwrap().unwrap(), [8 << 20]);
    });
    assert_error(tensor(device(), &[1], [1]).read::<f32>(), "read", &["i32", "not f32"]);
}

#[test]
fn an_awaited_read_ends_when_the_device_is_lost() {
    let app = Application::new(false);
    let readback = slow_sum(&app.device).read::<i32>().unwrap();
    app.raw.destroy();
    match pollster::block_on(readback) {
        Ok(values) => assert_eq!(values, [8 << 20]),
        Err(error) => assert_eq!(error.kind(), ErrorKind::DeviceLost),
    }
}
