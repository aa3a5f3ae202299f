/*
 * Puts side by side the code that a profiled program runs. Most of the library is the collector's,
 * and the kernel maps 64 KiB around each page that is touched. A function that is missing here
 * costs only memory.
 */
SECTIONS {
	.text.host : {
		*.a:std-*(.text .text.*)
		*.a:core-*(.text .text.*)
		*.a:alloc-*(.text .text.*)
		*(.text.*jemalloc_prof_agent4host* .text.*jemalloc_prof_agent7channel*)
		*(.text.*jemalloc_prof_agent..host* .text.*jemalloc_prof_agent..channel*)
		*(.text.*jemalloc_prof_agent8runtimes* .text.*jemalloc_prof_agent..runtimes*)
		*(.text.*jemalloc_prof3ffi* .text.*jemalloc_prof..ffi* .text.*reaches_jemalloc*)
		*(.text.*7profile7Mapping* .text.*6rustix3net* .text.*___rust_*)
		*(.text.*raw_vec* .text.*CharSearcher* .text.*9write_str* .text.*10write_char*)
		*(.text.*3std4sync* .text.*3std6thread5local* .text.*thread_local* .text.*4core3ops*)
		*(.text.*drop_in_place*BTreeMap* .text.*12trim_matches* .text.*LowerHex*)
		*(.text.*spec_from_iter* .text.*11try_process*)
		/* The first process also reads the settings, and starts the collector. */
		*(.text.*jemalloc_prof3env* .text.*query..Query* .text.*9printable*)
		*(.text.*3std2io* .text.*drop_in_place*std..io..* .text.*RF$T*Display*)
		*popcount*(.text .text.*)
		*.a:libm-*(.text .text.*)
		*(.text.exp .text.expm1 .text.log .text.log1p)
		/* jemalloc. Objects of Rust's, and of other crates' C, have a `-` in their names. */
		EXCLUDE_FILE(*.a:*-*) *(.text .text.*)
	}
} INSERT BEFORE .text;
