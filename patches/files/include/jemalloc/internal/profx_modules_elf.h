#ifndef JEMALLOC_INTERNAL_PROFX_MODULES_ELF_H
#define JEMALLOC_INTERNAL_PROFX_MODULES_ELF_H

#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_modules.h"
#include "jemalloc/internal/profx_modules_peek.h"

/*
 * Loaded ELF images, and the list of them that the loader keeps for debuggers.
 * Unlike dl_iterate_phdr(), reading that list takes no lock; in exchange, its
 * nodes and their images can vanish in mid-read, hence the peek arguments.
 *
 * Functions that return bool return true on failure.
 */

#ifdef PROFX_MODULES
#	include <elf.h>

#	define PROFX_ELF_MAX_SEGMENTS 16
#	define PROFX_ELF_MAX_BUILD_ID 64

typedef struct {
	uintptr_t start;
	uintptr_t limit;
	uintptr_t offset;
	/* PF_R, PF_W and PF_X. */
	unsigned flags;
} profx_elf_segment_t;

/* All addresses are run-time ones, and 0 for what the image lacks. */
typedef struct {
	uintptr_t           header;
	uintptr_t           bias;
	uintptr_t           dynamic;
	uintptr_t           eh_frame_hdr;
	/* The name it was loaded by, if it was found through the loader's list. */
	uintptr_t           name;
	bool                has_interpreter;
	unsigned            nsegments;
	profx_elf_segment_t segments[PROFX_ELF_MAX_SEGMENTS];
	size_t              build_id_len;
	uint8_t             build_id[PROFX_ELF_MAX_BUILD_ID];
} profx_elf_t;

/* The public start of struct link_map. */
typedef struct {
	uintptr_t bias;
	uintptr_t name;
	uintptr_t dynamic;
	uintptr_t next;
	uintptr_t prev;
} profx_link_t;

/* struct r_debug: the head of one namespace's list. */
typedef struct profx_namespace_s profx_namespace_t;
struct profx_namespace_s {
	int       version;
	uintptr_t first;
	uintptr_t breakpoint;
	int       state;
	uintptr_t loader_bias;
	/* Only from version 2 on; use profx_namespace_next(). */
	const profx_namespace_t *next;
};

bool profx_elf_main(profx_elf_t *elf);
bool profx_elf_vdso(profx_elf_t *elf);
bool profx_elf_at(profx_elf_t *elf, profx_peek_t *peek, uintptr_t header);
bool profx_elf_of_link(
    profx_elf_t *elf, profx_peek_t *peek, const profx_link_t *link);
/* For an image that cannot be unloaded meanwhile; this seldom needs peek. */
bool profx_elf_of_live_link(
    profx_elf_t *elf, profx_peek_t *peek, const profx_link_t *link);

/* The segment that holds addr and has all of flags, or NULL. */
const profx_elf_segment_t *profx_elf_segment(
    const profx_elf_t *elf, uintptr_t addr, unsigned flags);

/*
 * A hash of where one of its segments is, and of the image's build id.  Without
 * one, its layout and its name have to do; peek reads the name.
 */
uint64_t profx_elf_identity(const profx_elf_t *elf,
    const profx_elf_segment_t *segment, profx_peek_t *peek);

/* As profx_modules_iterate(), for one image that stays loaded meanwhile. */
bool profx_modules_visit_image(const profx_elf_t *elf, profx_peek_t *peek,
    bool (*visit)(void *arg, const profx_module_t *module), void *arg);

/* NULL when there are no more; a static program may have none at all. */
const profx_namespace_t *profx_namespace_first(void);
const profx_namespace_t *profx_namespace_next(const profx_namespace_t *ns);

/*
 * Whether the image with this bias is known to have been loaded at start-up.
 * Such an image and its node stay for good.
 */
bool profx_link_permanent(uintptr_t bias);
/* The same for the node that follows before, or the first if that is NULL. */
bool profx_link_next_permanent(
    const profx_namespace_t *ns, const profx_link_t *before);

/* The address of what one image exports with this name and STT_ type, or 0. */
uintptr_t profx_link_symbol(
    const profx_link_t *link, const char *name, unsigned type);
/* The function of this name in an image of start-up, or 0. */
uintptr_t profx_link_function(const char *name);

#endif /* PROFX_MODULES */
#endif /* JEMALLOC_INTERNAL_PROFX_MODULES_ELF_H */
