//! Keeps a shared library that holds this jemalloc loaded for good.
//!
//! Each thread that has allocated runs a destructor of jemalloc's when it ends, and the profiler
//! has threads of its own. After a `dlclose` that unmapped the library, either would crash.

use core::ffi::{c_char, c_int, c_ulong, c_void};
use core::ptr;

/// `Dl_info`.
#[repr(C)]
struct Module {
    path: *const c_char,
    base: *mut c_void,
    symbol: [*mut c_void; 2],
}

const RTLD_LAZY_NOLOAD_NODELETE: c_int = 0x1 | RTLD_NOLOAD | 0x1000;
const RTLD_NOLOAD: c_int =
    if cfg!(any(target_arch = "mips", target_arch = "mips64")) && cfg!(target_env = "gnu") {
        0x8
    } else {
        0x4
    };
/// The address of the main program's headers.
const AT_PHDR: c_ulong = 3;

unsafe extern "C" {
    fn dladdr(address: *const c_void, module: *mut Module) -> c_int;
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    safe fn getauxval(kind: c_ulong) -> c_ulong;
}

fn module_at(address: *const c_void) -> Option<Module> {
    let mut module = Module {
        path: ptr::null(),
        base: ptr::null_mut(),
        symbol: [ptr::null_mut(); 2],
    };
    // SAFETY: the call only compares the address, and fills the structure.
    (unsafe { dladdr(address, &mut module) } != 0).then_some(module)
}

extern "C" fn pin() {
    let main = module_at(getauxval(AT_PHDR) as *const c_void);
    if let (Some(ours), Some(main)) = (module_at(pin as *const c_void), main)
        && ours.base != main.base
    {
        // SAFETY: the path is the loader's own C string, and with `RTLD_NOLOAD` nothing is loaded.
        unsafe { dlopen(ours.path, RTLD_LAZY_NOLOAD_NODELETE) };
    }
}

/// Runs when the module is loaded.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = pin;
