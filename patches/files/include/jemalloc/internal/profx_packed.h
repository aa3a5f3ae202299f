#ifndef JEMALLOC_INTERNAL_PROFX_PACKED_H
#define JEMALLOC_INTERNAL_PROFX_PACKED_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_hot.h"

/*
 * Frames in little more than half their size.  Neighbours nearly always share
 * their upper 32 bits, so each stretch of such frames is kept in 32-bit words:
 * its length, that upper half, and each frame's lower half.
 */

#define PROFX_PACKED_HEAD 2

static inline uint32_t
profx_upper_half(const void *frame) {
	return (uint32_t)((uint64_t)(uintptr_t)frame >> 32);
}

/* The words that these frames take. */
static inline size_t
profx_packed_size(void *const *vec, unsigned len) {
	size_t nwords = len;
	for (unsigned i = 0; i < len; i++) {
		if (i == 0
		    || profx_upper_half(vec[i]) != profx_upper_half(vec[i - 1])) {
			nwords += PROFX_PACKED_HEAD;
		}
	}
	return nwords;
}

static inline void
profx_pack(uint32_t *words, void *const *vec, unsigned len) {
	for (unsigned i = 0; i < len;) {
		uint32_t *head = words;
		unsigned  first = i;
		head[1] = profx_upper_half(vec[i]);
		words += PROFX_PACKED_HEAD;
		for (; i < len && profx_upper_half(vec[i]) == head[1]; i++) {
			*words++ = (uint32_t)(uintptr_t)vec[i];
		}
		head[0] = i - first;
	}
}

/* words must hold len frames. */
JEMALLOC_ALWAYS_INLINE bool
profx_packed_equal(const uint32_t *words, void *const *vec, unsigned len) {
	uint64_t difference = 0;
	for (void *const *end = vec + len; vec != end;) {
		size_t   n = words[0];
		uint64_t upper = (uint64_t)words[1] << 32;
		words += PROFX_PACKED_HEAD;
		PROFX_NO_UNROLL
		for (size_t i = 0; i < n; i++) {
			difference |= (upper | words[i]) ^ (uintptr_t)vec[i];
		}
		words += n;
		vec += n;
	}
	return difference == 0;
}

/* Into an array of pointers, or of integers that can hold them. */
#define PROFX_UNPACK(type, frames, packed, len)                                \
	do {                                                                   \
		const uint32_t *in_ = (packed);                                \
		type           *out_ = (frames);                               \
		type           *end_ = out_ + (len);                           \
		while (out_ != end_) {                                         \
			size_t   n_ = in_[0];                                  \
			uint64_t upper_ = (uint64_t)in_[1] << 32;              \
			in_ += PROFX_PACKED_HEAD;                              \
			PROFX_NO_UNROLL                                        \
			for (size_t i_ = 0; i_ < n_; i_++) {                   \
				out_[i_] = (type)(uintptr_t)(upper_ | in_[i_]); \
			}                                                      \
			in_ += n_;                                             \
			out_ += n_;                                            \
		}                                                              \
	} while (0)

#endif /* JEMALLOC_INTERNAL_PROFX_PACKED_H */
