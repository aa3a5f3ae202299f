#ifndef JEMALLOC_TEST_PROFX_LIBRARY_H
#define JEMALLOC_TEST_PROFX_LIBRARY_H

/*
 * Shared libraries that a test writes itself, byte by byte: it needs no
 * compiler when it runs, and is free to damage them.  Each has one function,
 * which calls its argument from a frame of a chosen size.
 */

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/wait.h>

#define LIBRARY_SEGMENT_ALIGN 65536
#define LIBRARY_NPHDRS 6

typedef void(library_function_t)(void (*callback)(void));

typedef struct {
	Elf64_Ehdr ehdr;
	Elf64_Phdr phdrs[LIBRARY_NPHDRS];
	struct {
		Elf64_Nhdr header;
		char       name[4];
		uint64_t   id;
	} note;
	Elf64_Sym symbols[1];
	uint32_t  hash[4];
	char      strings[8];
	uint8_t   code[32];
	struct {
		uint8_t encodings[4];
		int32_t frames, count, pc, fde;
		/* .eh_frame */
		uint32_t cie_length, cie_id;
		uint8_t  cie[16];
		uint32_t fde_length, fde_cie;
		int32_t  fde_pc, fde_size;
		uint8_t  augmentation, program[31];
		uint32_t terminator;
	} tables;
	Elf64_Dyn dynamic[6];
} library_image_t;

typedef struct {
	char                path[PATH_MAX];
	void               *handle;
	library_function_t *function;
} library_t;

#define LIBRARY_AT(field) ((int32_t)offsetof(library_image_t, field))

/* On both machines the return address is in the frame's top word. */
#ifdef __x86_64__
#	define LIBRARY_MACHINE EM_X86_64
#	define LIBRARY_SP 7
#	define LIBRARY_RA 16
#	define LIBRARY_CALL_OFFSET 7
static inline void
library_code(uint8_t *code, uint8_t frame) {
	/* sub $size, %rsp; call *%rdi; add $size, %rsp; ret */
	const uint8_t size = frame - 8;
	const uint8_t bytes[] = {0x48, 0x81, 0xec, size, 0, 0, 0, 0xff, 0xd7,
	    0x48, 0x81, 0xc4, size, 0, 0, 0, 0xc3};
	memcpy(code, bytes, sizeof(bytes));
}
#else
#	define LIBRARY_MACHINE EM_AARCH64
#	define LIBRARY_SP 31
#	define LIBRARY_RA 30
#	define LIBRARY_CALL_OFFSET 8
static inline void
library_code(uint8_t *code, uint8_t frame) {
	/* sub sp; str x30, [sp, #frame - 8]; blr x0; ldr x30; add sp; ret */
	const uint32_t size = (uint32_t)frame << 10;
	const uint32_t slot = (uint32_t)(frame / 8 - 1) << 10;
	const uint32_t words[] = {0xd10003ff | size, 0xf90003fe | slot,
	    0xd63f0000, 0xf94003fe | slot, 0x910003ff | size, 0xd65f03c0};
	memcpy(code, words, sizeof(words));
}
#endif

/* frame is a multiple of 16 below 128.  An id of 0 means no build id. */
static inline void
library_image_init(library_image_t *image, uint8_t frame, uint64_t id) {
	const uint64_t data = LIBRARY_SEGMENT_ALIGN + LIBRARY_AT(dynamic);
	const uint64_t text_size = LIBRARY_AT(dynamic);
	*image = (library_image_t){
	    .ehdr = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
	                 ELFDATA2LSB, EV_CURRENT},
	        .e_type = ET_DYN,
	        .e_machine = LIBRARY_MACHINE,
	        .e_version = EV_CURRENT,
	        .e_phoff = LIBRARY_AT(phdrs),
	        .e_ehsize = sizeof(Elf64_Ehdr),
	        .e_phentsize = sizeof(Elf64_Phdr),
	        .e_phnum = LIBRARY_NPHDRS},
	    .phdrs = {{PT_LOAD, PF_R | PF_X, 0, 0, 0, text_size, text_size,
	                  LIBRARY_SEGMENT_ALIGN},
	        {PT_LOAD, PF_R | PF_W, text_size, data, data,
	            sizeof(image->dynamic), sizeof(image->dynamic),
	            LIBRARY_SEGMENT_ALIGN},
	        {PT_DYNAMIC, PF_R | PF_W, text_size, data, data,
	            sizeof(image->dynamic), sizeof(image->dynamic), 8},
	        {PT_GNU_EH_FRAME, PF_R, LIBRARY_AT(tables), LIBRARY_AT(tables),
	            LIBRARY_AT(tables), 20, 20, 4},
	        {id != 0 ? PT_NOTE : PT_NULL, PF_R, LIBRARY_AT(note),
	            LIBRARY_AT(note), LIBRARY_AT(note), sizeof(image->note),
	            sizeof(image->note), 4},
	        {PT_GNU_STACK, PF_R | PF_W, 0, 0, 0, 0, 0, 16}},
	    .note = {{4, sizeof(id), NT_GNU_BUILD_ID}, "GNU", id},
	    .hash = {1, 1, 0, 0},
	    .tables = {.encodings = {1, 0x1b, 0x03, 0x3b},
	        .frames = LIBRARY_AT(tables.cie_length)
	            - LIBRARY_AT(tables.frames),
	        .count = 1,
	        .pc = LIBRARY_AT(code) - LIBRARY_AT(tables),
	        .fde = LIBRARY_AT(tables.fde_length) - LIBRARY_AT(tables),
	        .cie_length = 20,
	        /* Factors of 1 and -8; the CFA is sp, and ra is 8 below it. */
	        .cie = {1, 'z', 'R', 0, 1, 0x78, LIBRARY_RA, 1, 0x1b, 0x0c,
	            LIBRARY_SP, 0, 0x80 | LIBRARY_RA, 1},
	        .fde_length = 44,
	        .fde_cie = LIBRARY_AT(tables.fde_cie)
	            - LIBRARY_AT(tables.cie_length),
	        .fde_pc = LIBRARY_AT(code) - LIBRARY_AT(tables.fde_pc),
	        .fde_size = sizeof(image->code),
	        /* At the call, the CFA is sp + frame. */
	        .program = {0x40 | LIBRARY_CALL_OFFSET, 0x0e, frame}},
	    .dynamic = {{DT_HASH, {LIBRARY_AT(hash)}},
	        {DT_SYMTAB, {LIBRARY_AT(symbols)}},
	        {DT_SYMENT, {sizeof(Elf64_Sym)}},
	        {DT_STRTAB, {LIBRARY_AT(strings)}},
	        {DT_STRSZ, {sizeof(image->strings)}}}};
	library_code(image->code, frame);
}

static inline void
library_write(library_t *library, const library_image_t *image) {
	const char *dir = getenv("TMPDIR");
	char        real[PATH_MAX];
	assert_ptr_not_null(
	    realpath(dir != NULL ? dir : "/tmp", real), "No TMPDIR");
	/*
	 * Paths share the room on record by a hash that skips digits.  Random
	 * letters would now and then take some of another path's.
	 */
	static atomic_u_t serial;
	int               fd;
	do {
		malloc_snprintf(library->path, sizeof(library->path),
		    "%s/profx.%d.%u", real, (int)getpid(),
		    atomic_fetch_add_u(&serial, 1, ATOMIC_RELAXED));
		fd = open(library->path, O_RDWR | O_CREAT | O_EXCL, 0600);
	} while (fd == -1 && errno == EEXIST);
	assert_d_ne(fd, -1, "Cannot create %s", library->path);
	assert_zd_eq(write(fd, image, sizeof(*image)), (ssize_t)sizeof(*image),
	    "Cannot write %s", library->path);
	close(fd);
}

static inline void
library_open(library_t *library) {
	struct link_map *map;
	library->handle = dlopen(library->path, RTLD_NOW);
	assert_ptr_not_null(library->handle, "dlopen(): %s", dlerror());
	assert_d_eq(dlinfo(library->handle, RTLD_DI_LINKMAP, &map), 0,
	    "dlinfo() failed");
	library->function = (library_function_t *)(map->l_addr
	    + LIBRARY_AT(code));
}

static inline void
library_load(library_t *library, const library_image_t *image) {
	library_write(library, image);
	library_open(library);
}

static inline void
library_unload(library_t *library) {
	assert_d_eq(dlclose(library->handle), 0, "dlclose() failed");
	unlink(library->path);
}

/* musl never unloads a library, and its static programs cannot load one. */
#ifdef __GLIBC__
#	define LIBRARY_CAN_UNLOAD true
#	define LIBRARY_CAN_LOAD true
#else
#	define LIBRARY_CAN_UNLOAD false
#	define LIBRARY_CAN_LOAD (getauxval(AT_BASE) != 0)
#endif

/* A thread that loads and unloads libraries until it is told to stop. */
#define CHURN_NLIBRARIES 3
typedef struct {
	thd_t      thread;
	atomic_b_t stop;
	atomic_u_t rounds;
	library_t  libraries[CHURN_NLIBRARIES];
} churn_t;

static inline void *
churn_run(void *arg) {
	churn_t *churn = arg;
	while (!atomic_load_b(&churn->stop, ATOMIC_RELAXED)) {
		unsigned round = atomic_fetch_add_u(
		    &churn->rounds, 1, ATOMIC_RELAXED);
		library_t *library =
		    &churn->libraries[round % CHURN_NLIBRARIES];
		dlclose(library->handle);
		library_open(library);
	}
	return NULL;
}

static inline void
churn_load(churn_t *churn) {
	for (unsigned i = 0; i < CHURN_NLIBRARIES; i++) {
		library_image_t image;
		library_image_init(&image, 16, 0xc4a0 + i);
		library_load(&churn->libraries[i], &image);
	}
}

static inline void
churn_start(churn_t *churn) {
	atomic_store_b(&churn->stop, false, ATOMIC_RELAXED);
	atomic_store_u(&churn->rounds, 0, ATOMIC_RELAXED);
	thd_create(&churn->thread, churn_run, churn);
}

static inline bool
churn_reached(churn_t *churn, unsigned rounds) {
	return atomic_load_u(&churn->rounds, ATOMIC_RELAXED) >= rounds;
}

static inline void
churn_stop(churn_t *churn) {
	atomic_store_b(&churn->stop, true, ATOMIC_RELAXED);
	thd_join(churn->thread, NULL);
	for (unsigned i = 0; i < CHURN_NLIBRARIES; i++) {
		library_unload(&churn->libraries[i]);
	}
}

/* A thread that sits in dl_iterate_phdr(), holding the loader's lock. */
typedef struct {
	thd_t      thread;
	atomic_b_t inside;
	atomic_b_t stop;
} squatter_t;

static inline int
squatter_sit(struct dl_phdr_info *info, size_t size, void *arg) {
	squatter_t *squatter = arg;
	atomic_store_b(&squatter->inside, true, ATOMIC_RELEASE);
	while (!atomic_load_b(&squatter->stop, ATOMIC_ACQUIRE)) {
		usleep(1000);
	}
	return 1;
}

static inline void *
squatter_run(void *arg) {
	dl_iterate_phdr(squatter_sit, arg);
	return NULL;
}

static inline void
squatter_start(squatter_t *squatter) {
	atomic_store_b(&squatter->inside, false, ATOMIC_RELAXED);
	atomic_store_b(&squatter->stop, false, ATOMIC_RELAXED);
	thd_create(&squatter->thread, squatter_run, squatter);
	while (!atomic_load_b(&squatter->inside, ATOMIC_ACQUIRE)) {
		usleep(1000);
	}
}

static inline void
squatter_stop(squatter_t *squatter) {
	atomic_store_b(&squatter->stop, true, ATOMIC_RELEASE);
	thd_join(squatter->thread, NULL);
}

/* Returns a forked child's wait status: 0 if check() held, in time. */
static inline int
in_child(bool (*check)(void)) {
	int   status;
	pid_t pid = fork();
	assert_d_ne(pid, -1, "fork() failed");
	if (pid == 0) {
		alarm(60);
		_exit(check() ? 0 : 1);
	}
	assert_d_eq(waitpid(pid, &status, 0), pid, "waitpid() failed");
	return status;
}

#endif /* JEMALLOC_TEST_PROFX_LIBRARY_H */
