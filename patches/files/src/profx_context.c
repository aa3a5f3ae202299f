#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_context.h"
#include "jemalloc/internal/profx_names.h"

/* The rest is for frames. */
#define LABELS_MAX (JE_PROF_CONTEXT_MAX - 8)

static atomic_zu_t ncut;

void
profx_context_count_cut(void) {
	atomic_fetch_add_zu(&ncut, 1, ATOMIC_RELAXED);
}

size_t
profx_context_ncut(void) {
	return atomic_load_zu(&ncut, ATOMIC_RELAXED);
}

/* An entry that was counted but not kept reads as the mark. */
static je_prof_entry_t
entry_at(const je_prof_deep_context_t *deep, size_t index) {
	static const je_prof_entry_t lost = {PROFX_NAME_MORE_FRAMES, 0};
	if (index < JE_PROF_CONTEXT_MAX) {
		return deep->head.entries[index];
	}
	index -= JE_PROF_CONTEXT_MAX;
	return index < deep->more_max
	        && (deep->more[index].name | deep->more[index].anchor) != 0
	    ? deep->more[index]
	    : lost;
}

static bool
has_key_of(const je_prof_entry_t *labels, size_t nlabels, uintptr_t label) {
	je_prof_name_t name, other;
	if (profx_name_lookup(label, &name) != 0) {
		return true;
	}
	for (size_t i = 0; i < nlabels; i++) {
		if (profx_name_lookup(labels[i].name, &other) == 0
		    && other.name_len == name.name_len
		    && memcmp(other.name, name.name, name.name_len) == 0) {
			return true;
		}
	}
	return false;
}

void
profx_context_condense(
    const je_prof_deep_context_t *deep, je_prof_context_t *condensed) {
	/* One entry stands for all that are past the end of `more`. */
	size_t end = deep->head.len, base = deep->head.base;
	if (base < end && end - JE_PROF_CONTEXT_MAX > deep->more_max) {
		end = JE_PROF_CONTEXT_MAX + deep->more_max + 1;
		base = base < end ? base : end - 1;
	}

	/* The labels gather at the end of the array, from the innermost on. */
	je_prof_entry_t *out = condensed->entries;
	size_t           room = JE_PROF_CONTEXT_MAX, nframes = 0;
	bool             cut = false;
	for (size_t i = end; i-- > base;) {
		je_prof_entry_t entry = entry_at(deep, i);
		size_t          nlabels = JE_PROF_CONTEXT_MAX - room;
		if (!profx_name_is_label(entry.name)) {
			nframes += entry.name != 0;
			cut |= entry.name == PROFX_NAME_MORE_FRAMES;
		} else if (!has_key_of(out + room, nlabels, entry.name)) {
			if (nlabels < LABELS_MAX) {
				out[--room] = entry;
			} else {
				cut = true;
			}
		}
	}

	/* The frames from first_cut to before last_cut make way for the mark. */
	size_t first_cut = nframes, last_cut = nframes;
	if (nframes > room) {
		first_cut = room / 4;
		last_cut = nframes - (room - first_cut - 1);
		cut = true;
	}
	size_t len = 0;
	for (size_t i = base, n = 0; i < end && len < room; i++) {
		je_prof_entry_t entry = entry_at(deep, i);
		if (entry.name == 0 || profx_name_is_label(entry.name)) {
			continue;
		}
		if (n == first_cut) {
			entry.name = PROFX_NAME_MORE_FRAMES;
		}
		if (n <= first_cut || n >= last_cut) {
			out[len++] = entry;
		}
		n++;
	}
	memset(out + len, 0, (room - len) * sizeof(*out));
	condensed->base = 0;
	condensed->len = JE_PROF_CONTEXT_MAX;
	if (cut) {
		profx_context_count_cut();
	}
}
