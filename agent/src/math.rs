//! The few functions of libm that the agent needs. They are not exported.
//!
//! Loading libm for them would cost each process that lacks it half a MiB, and time at start-up.

macro_rules! provide {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(x: f64) -> f64 {
            libm::$name(x)
        }
    )*};
}

provide!(exp, exp2, expm1, log, log1p, log2);
