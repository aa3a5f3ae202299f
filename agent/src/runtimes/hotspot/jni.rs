//! The native methods of `java/jemallocprof/HeapProfile.java`.

use std::ffi::c_void;
use std::mem::transmute;

use jemalloc_prof::internal::names::{self, pop_entry, push_entry};
use jemalloc_sys_fork::{JE_PROF_NAME_FRAME, JE_PROF_NAME_LABEL, JE_PROF_NAME_LEN_MAX};

/// `JNIEnv *`, which leads to a table of functions.
type Env = *const *const usize;
type Array = *const c_void;

const GET_ARRAY_LENGTH: usize = 171;
const GET_BYTE_ARRAY_REGION: usize = 200;

/// Gives `use_text` the start of the UTF-8 in a `byte[]`.
///
/// # Safety
///
/// `env` must be this thread's, and `array` a `byte[]`.
unsafe fn with_text<T>(env: Env, array: Array, use_text: impl FnOnce(&str) -> T) -> T {
    type Length = unsafe extern "C" fn(Env, Array) -> i32;
    type Region = unsafe extern "C" fn(Env, Array, i32, i32, *mut u8);
    let mut bytes = [0; JE_PROF_NAME_LEN_MAX as usize];
    // SAFETY: JNI fixes the functions' places and types, and the buffer holds `len` bytes.
    let len = unsafe {
        let length = transmute::<usize, Length>(*(*env).add(GET_ARRAY_LENGTH));
        let region = transmute::<usize, Region>(*(*env).add(GET_BYTE_ARRAY_REGION));
        let len = length(env, array).min(bytes.len() as i32);
        region(env, array, 0, len, bytes.as_mut_ptr());
        len as usize
    };
    use_text(
        bytes[..len]
            .utf8_chunks()
            .next()
            .map_or("", |chunk| chunk.valid()),
    )
}

/// Sets a label, or with a null `value` a frame. Returns whether there is an entry to pop.
#[cfg_attr(
    feature = "preload",
    unsafe(export_name = "Java_jemallocprof_HeapProfile_push")
)]
unsafe extern "C" fn push(env: Env, _class: *const c_void, name: Array, value: Array) -> bool {
    // SAFETY: the JVM passes what the method declares, and the class never passes a null name.
    let name = unsafe {
        with_text(env, name, |name| match value.is_null() {
            true => names::intern(JE_PROF_NAME_FRAME, name, "", 0),
            false => with_text(env, value, |value| {
                names::intern(JE_PROF_NAME_LABEL, name, value, 0)
            }),
        })
    };
    push_entry(name, 0).is_ok()
}

#[cfg_attr(
    feature = "preload",
    unsafe(export_name = "Java_jemallocprof_HeapProfile_pop")
)]
extern "C" fn pop(_env: Env, _class: *const c_void) {
    let _ = pop_entry();
}
