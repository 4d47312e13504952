//! `compile_hlsl.exe FILE...` compiles each `NAME.fxc` or `NAME.dxc` with wgpu's flags, and writes `ok` or the
//! compiler's errors to `FILE.log`.
//!
//! It does without `std`, so that it links on Linux with no Windows SDK or MinGW.

#![no_std]
#![no_main]

use core::{
    ffi::{CStr, c_char, c_void},
    mem::transmute_copy,
    ptr::{null, null_mut},
    slice,
};

/// A COM object, or a C `FILE`.
type Object = *mut c_void;

#[repr(C)]
struct Guid(u32, u16, u16, [u8; 8]);

#[repr(C)]
struct DxcBuffer {
    start: *const u8,
    bytes: usize,
    code_page: u32,
}

const CLSID_DXC_COMPILER: Guid =
    Guid(0x73e22d93, 0xe6ce, 0x47f3, [0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0]);
const IID_DXC_COMPILER_3: Guid =
    Guid(0x228b4687, 0x5a6a, 0x4730, [0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54]);
const IID_DXC_RESULT: Guid =
    Guid(0x58346cda, 0xdde7, 0x4497, [0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59]);
const D3DCOMPILE_ENABLE_STRICTNESS: u32 = 1 << 11;
const UTF_8: u32 = 65001;
const MAX_SOURCE_BYTES: usize = 4 << 20;

#[link(name = "msvcrt", kind = "raw-dylib")]
unsafe extern "C" {
    fn __getmainargs(
        count: &mut i32,
        values: &mut *const *const c_char,
        environment: &mut Object,
        glob: i32,
        startup: &mut i32,
    ) -> i32;
    safe fn exit(status: i32) -> !;
    safe fn malloc(bytes: usize) -> *mut u8;
    fn fopen(name: *const c_char, mode: *const c_char) -> Object;
    fn fread(into: *mut u8, size: usize, count: usize, file: Object) -> usize;
    fn fwrite(from: *const u8, size: usize, count: usize, file: Object) -> usize;
    fn fclose(file: Object) -> i32;
}

// The compiler emits calls to these.
#[allow(dead_code)]
#[link(name = "msvcrt", kind = "raw-dylib")]
unsafe extern "C" {
    fn memcpy(into: *mut c_void, from: *const c_void, bytes: usize) -> *mut c_void;
    fn memset(into: *mut c_void, value: i32, bytes: usize) -> *mut c_void;
    fn strlen(text: *const c_char) -> usize;
}

#[link(name = "d3dcompiler_47", kind = "raw-dylib")]
unsafe extern "system" {
    fn D3DCompile(
        source: *const u8,
        bytes: usize,
        name: *const c_char,
        defines: Object,
        includes: Object,
        entry: *const c_char,
        target: *const c_char,
        flags: u32,
        effect_flags: u32,
        code: &mut Object,
        errors: &mut Object,
    ) -> i32;
}

#[link(name = "dxcompiler", kind = "raw-dylib")]
unsafe extern "system" {
    fn DxcCreateInstance(class: &Guid, interface: &Guid, object: &mut Object) -> i32;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(101)
}

/// # Safety
/// `F` must be the type of entry `index` in the object's virtual table.
unsafe fn method<F>(object: Object, index: usize) -> F {
    // SAFETY: a COM object starts with the address of its virtual table.
    unsafe { transmute_copy(&*(*object.cast::<*const Object>()).add(index)) }
}

/// # Safety
/// `blob` must be an `ID3DBlob` or an `IDxcBlob` that is never released, or null.
unsafe fn contents(blob: Object) -> &'static [u8] {
    if blob.is_null() {
        return b"the compiler failed without a message";
    }
    // SAFETY: in both interfaces, entries 3 and 4 are `GetBufferPointer` and `GetBufferSize`.
    unsafe {
        let start = method::<extern "system" fn(Object) -> *const u8>(blob, 3)(blob);
        let bytes = method::<extern "system" fn(Object) -> usize>(blob, 4)(blob);
        if bytes == 0 { &[] } else { slice::from_raw_parts(start, bytes) }
    }
}

fn fxc(source: &[u8]) -> Result<(), &'static [u8]> {
    let (mut code, mut errors) = (null_mut(), null_mut());
    // SAFETY: the declaration is that of d3dcompiler.h, the strings end in zero, and `errors` is null or a blob.
    unsafe {
        let status = D3DCompile(
            source.as_ptr(),
            source.len(),
            null(),
            null_mut(),
            null_mut(),
            c"main".as_ptr(),
            c"cs_5_1".as_ptr(),
            D3DCOMPILE_ENABLE_STRICTNESS,
            0,
            &mut code,
            &mut errors,
        );
        if status < 0 { Err(contents(errors)) } else { Ok(()) }
    }
}

fn dxc(source: &[u8]) -> Result<(), &'static [u8]> {
    type Compile =
        extern "system" fn(Object, &DxcBuffer, *const *const u16, u32, Object, &Guid, &mut Object) -> i32;
    let flags = ["-E", "main", "-T", "cs_6_4", "-HV", "2018", "-no-warnings", "-Ges"].map(|flag| {
        let mut wide = [0; 16];
        wide.iter_mut().zip(flag.encode_utf16()).for_each(|(slot, unit)| *slot = unit);
        wide
    });
    let flags = flags.each_ref().map(|flag| flag.as_ptr());
    let buffer = DxcBuffer { start: source.as_ptr(), bytes: source.len(), code_page: UTF_8 };
    let (mut compiler, mut result, mut errors, mut status) = (null_mut(), null_mut(), null_mut(), -1);
    // SAFETY: the types and positions are those of `IDxcCompiler3::Compile`, `IDxcResult::GetStatus` and
    // `IDxcResult::GetErrorBuffer` in dxcapi.h. Each object is used only after the call that makes it succeeds.
    unsafe {
        assert!(DxcCreateInstance(&CLSID_DXC_COMPILER, &IID_DXC_COMPILER_3, &mut compiler) == 0);
        let (compile, count) = (method::<Compile>(compiler, 3), flags.len() as u32);
        assert!(
            compile(compiler, &buffer, flags.as_ptr(), count, null_mut(), &IID_DXC_RESULT, &mut result) == 0
        );
        method::<extern "system" fn(Object, &mut i32) -> i32>(result, 3)(result, &mut status);
        method::<extern "system" fn(Object, &mut Object) -> i32>(result, 5)(result, &mut errors);
        if status < 0 { Err(contents(errors)) } else { Ok(()) }
    }
}

/// The memory is never freed.
fn read(path: &CStr) -> &'static [u8] {
    let buffer = malloc(MAX_SOURCE_BYTES);
    // SAFETY: the strings end in zero, neither pointer is null, and the slice covers only what `fread` wrote.
    unsafe {
        let file = fopen(path.as_ptr(), c"rb".as_ptr());
        assert!(!file.is_null() && !buffer.is_null());
        let bytes = fread(buffer, 1, MAX_SOURCE_BYTES, file);
        assert!(fclose(file) == 0 && bytes < MAX_SOURCE_BYTES);
        slice::from_raw_parts(buffer, bytes)
    }
}

fn write_log(source: &[u8], verdict: &[u8]) {
    let mut path = [0u8; 512];
    assert!(source.len() + 4 < path.len());
    path.iter_mut().zip(source.iter().chain(b".log")).for_each(|(slot, byte)| *slot = *byte);
    // SAFETY: `path` keeps a zero at its end, and the file is not null.
    unsafe {
        let file = fopen(path.as_ptr().cast(), c"wb".as_ptr());
        assert!(!file.is_null());
        assert!(fwrite(verdict.as_ptr(), 1, verdict.len(), file) == verdict.len() && fclose(file) == 0);
    }
}

#[unsafe(no_mangle)]
extern "system" fn start() -> ! {
    let (mut count, mut values) = (0, null());
    // SAFETY: on success the C runtime gives `count` strings, which live as long as the process.
    let arguments = unsafe {
        assert!(__getmainargs(&mut count, &mut values, &mut null_mut(), 0, &mut 0) == 0);
        slice::from_raw_parts(values, count as usize).iter().map(|&value| CStr::from_ptr(value))
    };
    for path in arguments.skip(1) {
        let compile = if path.to_bytes().ends_with(b".fxc") { fxc } else { dxc };
        write_log(path.to_bytes(), compile(read(path)).err().unwrap_or(b"ok"));
    }
    exit(0)
}
