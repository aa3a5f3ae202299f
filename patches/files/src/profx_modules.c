#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_modules.h"

#ifdef PROFX_MODULES
#	include <sys/auxv.h>
#	include <sys/syscall.h>

#	include "jemalloc/internal/malloc_io.h"
#	include "jemalloc/internal/profx_memory.h"
#	include "jemalloc/internal/profx_modules_elf.h"

#	define MODULES_PATH_MAX 4096
#	define MODULES_MAX_NODES 16384
/* How often a list that changes under the reader is read again. */
#	define MODULES_MAX_RETRIES 256
#	define MODULES_MAX_CHECKS 4

typedef struct {
	uintptr_t    addr;
	profx_link_t link;
} modules_node_t;

/* Mapped for each iteration: the caller may be deep in a small stack. */
typedef struct {
	bool (*visit)(void *, const profx_module_t *);
	void        *arg;
	profx_peek_t peek;
	profx_elf_t  elf;
	/* The dynamic sections of the images that are visited out of turn. */
	uintptr_t      main_dynamic;
	uintptr_t      vdso_dynamic;
	char           name[MODULES_PATH_MAX];
	char           path[MODULES_PATH_MAX];
	modules_node_t nodes[MODULES_MAX_NODES];
} modules_t;

static profx_module_t
modules_round(const profx_elf_segment_t *segment) {
	uintptr_t      mask = (uintptr_t)getauxval(AT_PAGESZ) - 1;
	profx_module_t module = {segment->start & ~mask,
	    (segment->limit + mask) & ~mask, segment->offset & ~mask, NULL,
	    NULL, 0, 0, false};
	return module;
}

static bool
modules_visit(modules_t *m, const char *path, bool permanent) {
	for (unsigned i = 0; i < m->elf.nsegments; i++) {
		const profx_elf_segment_t *segment = &m->elf.segments[i];
		if ((segment->flags & PF_X) == 0
		    || segment->start == segment->limit) {
			continue;
		}
		profx_module_t module = modules_round(segment);
		module.path = path;
		module.build_id = m->elf.build_id;
		module.build_id_len = m->elf.build_id_len;
		module.identity = profx_elf_identity(&m->elf, segment, NULL);
		module.permanent = permanent;
		if (m->visit(m->arg, &module)) {
			return true;
		}
	}
	return false;
}

/* Into m->path; returns true on failure. */
static bool
modules_readlink(modules_t *m, const char *link) {
	long n = syscall(
	    SYS_readlinkat, (long)AT_FDCWD, link, m->path, sizeof(m->path));
	if (n <= 0 || (size_t)n >= sizeof(m->path)) {
		return true;
	}
	m->path[n] = '\0';
	return m->path[0] != '/';
}

/* The best path for m->elf, which was loaded by this name. */
static const char *
modules_absolute(modules_t *m, const char *name) {
	if (name[0] == '/') {
		return name;
	}
	/* The kernel's answer holds even after a chdir(). */
	for (unsigned i = 0; i < m->elf.nsegments; i++) {
		if ((m->elf.segments[i].flags & PF_X) != 0) {
			profx_module_t text = modules_round(
			    &m->elf.segments[i]);
			char link[64];
			malloc_snprintf(link, sizeof(link),
			    "/proc/self/map_files/%zx-%zx", (size_t)text.start,
			    (size_t)text.limit);
			if (!modules_readlink(m, link)) {
				return m->path;
			}
		}
	}
	if (name[0] == '\0'
	    || syscall(SYS_getcwd, m->path, sizeof(m->path)) <= 0
	    || m->path[0] != '/') {
		return name;
	}
	const char *rest = strncmp(name, "./", 2) == 0 ? name + 2 : name;
	size_t      dir_len = m->path[1] == '\0' ? 0 : strlen(m->path);
	size_t      rest_size = strlen(rest) + 1;
	if (dir_len + 1 + rest_size > sizeof(m->path)) {
		return name;
	}
	m->path[dir_len] = '/';
	memcpy(&m->path[dir_len + 1], rest, rest_size);
	return m->path;
}

static const char *
modules_main_path(modules_t *m) {
	/* After "ld.so program", the kernel's executable is the loader. */
	bool via_loader = m->elf.has_interpreter && getauxval(AT_BASE) == 0;
	if (!via_loader && !modules_readlink(m, "/proc/self/exe")) {
		return m->path;
	}
	const char *name = (const char *)getauxval(AT_EXECFN);
	return modules_absolute(m, name != NULL && !via_loader ? name : "");
}

/* Copies a string of less than MODULES_PATH_MAX; returns true on failure. */
static bool
modules_read_name(profx_peek_t *peek, char *dst, uintptr_t src) {
	if (src == 0) {
		return true;
	}
	if (peek == NULL) {
		size_t size = strlen((const char *)src) + 1;
		return size > MODULES_PATH_MAX
		    || profx_peek(NULL, dst, src, size);
	}
	for (size_t done = 0; done < MODULES_PATH_MAX;) {
		/* Aligned pieces never reach into a page past the string. */
		size_t n = 256 - (src + done) % 256;
		n = n < MODULES_PATH_MAX - done ? n : MODULES_PATH_MAX - done;
		if (profx_peek(peek, &dst[done], src + done, n)) {
			return true;
		}
		if (memchr(&dst[done], '\0', n) != NULL) {
			return false;
		}
		done += n;
	}
	return true;
}

/* The reader for a list's index-th node: none for those of start-up. */
static profx_peek_t *
modules_peek_for(modules_t *m, const profx_namespace_t *ns, size_t index) {
	const profx_link_t *before = index == 0 ? NULL
	                                        : &m->nodes[index - 1].link;
	return profx_link_next_permanent(ns, before) ? NULL : &m->peek;
}

/*
 * Copies a namespace's list into m->nodes from the n-th node on, which is at
 * addr, and returns its length.
 *
 * A node that dlclose() has freed can lead anywhere.  So each node counts only
 * if its predecessor still points to it after it was read, and otherwise the
 * walk backs up by one.
 */
static size_t
modules_list_from(
    modules_t *m, const profx_namespace_t *ns, size_t n, uintptr_t addr) {
	unsigned retries = 0;

	while (addr != 0 && n < MODULES_MAX_NODES) {
		modules_node_t *node = &m->nodes[n];
		node->addr = addr;
		bool bad = profx_peek(modules_peek_for(m, ns, n), &node->link,
		    addr, sizeof(node->link));
		/*
		 * A child forked in mid-dlclose() has a list whose back links
		 * stay wrong, and whose forward links are all that is left.
		 */
		if (n > 0 && retries < MODULES_MAX_RETRIES) {
			const modules_node_t *before = node - 1;
			profx_link_t          again;
			bad = bad || node->link.prev != before->addr
			    || profx_peek(modules_peek_for(m, ns, n - 1),
			        &again, before->addr, sizeof(again))
			    || again.next != addr;
			if (bad) {
				retries++;
				addr = m->nodes[--n].addr;
				continue;
			}
		}
		if (bad) {
			break;
		}
		addr = node->link.next;
		n++;
	}
	return n;
}

/*
 * While this thread is not running, the node that it stands on can be freed and
 * come back at the list's end, past nodes not yet seen.  Checking the copy from
 * its start shows that.
 */
static size_t
modules_list(modules_t *m, const profx_namespace_t *ns) {
	size_t n = modules_list_from(m, ns, 0, ns->first);
	for (unsigned check = 0; check < MODULES_MAX_CHECKS; check++) {
		size_t       i = 0;
		profx_link_t link;
		while (i + 1 < n
		    && !profx_peek(modules_peek_for(m, ns, i), &link,
		        m->nodes[i].addr, sizeof(link))
		    && link.next == m->nodes[i + 1].addr) {
			i++;
		}
		if (i + 1 >= n) {
			break;
		}
		n = modules_list_from(m, ns, i, m->nodes[i].addr);
	}
	return n;
}

/* Reads a library into m->elf and m->name; returns true if it is gone. */
static bool
modules_read_library(modules_t *m, const modules_node_t *node) {
	const profx_link_t *link = &node->link;
	if (profx_link_permanent(link->bias)) {
		return modules_read_name(NULL, m->name, link->name)
		    || profx_elf_of_live_link(&m->elf, &m->peek, link);
	}
	/*
	 * Another library may take this one's place, and its node's, at any
	 * time.  The name belongs to the image if it is the same on both sides.
	 */
	profx_link_t again;
	return modules_read_name(&m->peek, m->name, link->name)
	    || profx_elf_of_link(&m->elf, &m->peek, link)
	    || profx_peek(&m->peek, &again, node->addr, sizeof(again))
	    || again.bias != link->bias || again.name != link->name
	    || again.dynamic != link->dynamic
	    || modules_read_name(&m->peek, m->path, link->name)
	    || strcmp(m->name, m->path) != 0;
}

/* A library that is reloaded during the walk can be on the copy twice. */
static bool
modules_superseded(const modules_t *m, size_t index, size_t n) {
	for (size_t i = index + 1; i < n; i++) {
		if (m->nodes[i].link.dynamic == m->nodes[index].link.dynamic) {
			return true;
		}
	}
	return false;
}

static bool
modules_visit_namespace(modules_t *m, const profx_namespace_t *ns) {
	const profx_namespace_t *first = profx_namespace_first();
	size_t                   n = modules_list(m, ns);

	for (size_t i = 0; i < n; i++) {
		const profx_link_t *link = &m->nodes[i].link;
		/* All namespaces share the one loader. */
		if (link->dynamic == 0 || link->dynamic == m->main_dynamic
		    || link->dynamic == m->vdso_dynamic
		    || (ns != first && link->bias == first->loader_bias)
		    || modules_superseded(m, i, n)
		    || modules_read_library(m, &m->nodes[i])) {
			continue;
		}
		m->elf.name = (uintptr_t)m->name;
		if (modules_visit(m, modules_absolute(m, m->name),
		        profx_link_permanent(link->bias))) {
			return true;
		}
	}
	return false;
}

static bool
modules_visit_all(modules_t *m) {
	if (!profx_elf_main(&m->elf)) {
		m->main_dynamic = m->elf.dynamic;
		if (modules_visit(m, modules_main_path(m), true)) {
			return true;
		}
	}
	if (!profx_elf_vdso(&m->elf)) {
		m->vdso_dynamic = m->elf.dynamic;
		if (modules_visit(m, "[vdso]", true)) {
			return true;
		}
	}
	for (const profx_namespace_t *ns = profx_namespace_first(); ns != NULL;
	    ns = profx_namespace_next(ns)) {
		if (modules_visit_namespace(m, ns)) {
			return true;
		}
	}
	return false;
}

static bool
modules_visit_one(modules_t *m, const profx_elf_t *elf, profx_peek_t *peek) {
	m->elf = *elf;
	if (modules_read_name(peek, m->name, elf->name)) {
		m->name[0] = '\0';
	}
	m->elf.name = (uintptr_t)m->name;
	return modules_visit(m, modules_absolute(m, m->name), false);
}

/* With elf at NULL, it visits all. */
bool
profx_modules_visit_image(const profx_elf_t *elf, profx_peek_t *peek,
    bool (*visit)(void *arg, const profx_module_t *module), void *arg) {
	int        saved_errno = errno;
	bool       err = true;
	modules_t *m = mmap(NULL, sizeof(*m), PROT_READ | PROT_WRITE,
	    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	/* Only a snapshot visits all, and it is not inside an allocation. */
	void *borrowed = m == MAP_FAILED && elf == NULL
	    ? profx_borrow(sizeof(*m))
	    : NULL;
	m = borrowed != NULL ? (modules_t *)borrowed : m;
	if (m != MAP_FAILED) {
		m->visit = visit;
		m->arg = arg;
		profx_peek_init(&m->peek);
		err = elf == NULL ? modules_visit_all(m)
		                  : modules_visit_one(m, elf, peek);
		profx_peek_fini(&m->peek);
		if (borrowed != NULL) {
			profx_unmap(m, sizeof(*m));
		} else {
			munmap(m, sizeof(*m));
		}
	}
	errno = saved_errno;
	return err;
}

bool
profx_modules_iterate(
    bool (*visit)(void *arg, const profx_module_t *module), void *arg) {
	return profx_modules_visit_image(NULL, NULL, visit, arg);
}

#else

bool
profx_modules_iterate(
    bool (*visit)(void *arg, const profx_module_t *module), void *arg) {
	(void)visit;
	(void)arg;
	return false;
}

#endif /* PROFX_MODULES */
