/*
 * What stands between the program and its allocator.  All but the noinline
 * functions runs for every object, so each instruction here counts.
 */

#include "front.h"

front_function_t *front_real[FRONT_NFUNCTIONS];

/*
 * The allocator has handed out an address that may be a sample's.  If it is, that
 * sample was freed by a way that has no hook, such as a pointer to free() that was
 * saved before we came.
 */
static __attribute__((noinline, cold)) uintptr_t
check_reuse(uintptr_t object) {
	front_entry_t *entry = front_table_take(object);
	if (entry != NULL) {
		front_retire(entry, object);
		jemalloc_prof_free_missed();
	}
	return object;
}

static __attribute__((noinline, cold)) uintptr_t
end_count(uintptr_t object, size_t counted, bool is_new) {
	size_t size = counted - FRONT_SLACK;
	if (front_may_be_sampled(object)) {
		check_reuse(object);
	}
	size_t usable = front_pick((void *)object, size);
	if (usable == 0) {
		return object;
	}
	/* A free list's link that is left there would make the object look freed. */
	if (is_new && size >= sizeof(uintptr_t)) {
		__builtin_memset((void *)object, 0, sizeof(uintptr_t));
	}
	front_sample(object, size, usable);
	return object;
}

/*
 * Counts an object that the allocator has returned, which may be NULL.  One that is
 * new has none of the program's data in it yet.
 */
static inline __attribute__((always_inline)) uintptr_t
count(uintptr_t object, size_t counted, bool is_new) {
#ifdef __x86_64__
	/* Compilers make three instructions of this. */
	bool has_ended;
	__asm__("subq %2, %0"
	        : "+m"(front_thread.left), "=@ccb"(has_ended)
	        : "r"(counted));
#else
	bool has_ended = __builtin_sub_overflow(
	    front_thread.left, counted, &front_thread.left);
#endif
	if (unlikely(has_ended)) {
		return end_count(object, counted, is_new);
	}
	return unlikely(front_may_be_sampled(object)) ? check_reuse(object) : object;
}

/*
 * The allocator's calloc() or `new` may call its malloc() by way of our hook, which has
 * then counted the object.  `left` is the thread's count from before the call.
 */
static inline __attribute__((always_inline)) uintptr_t
count_once(uintptr_t object, size_t size, bool is_new, uint64_t left) {
	return front_thread.left != left ? object : count(object, size + FRONT_SLACK, is_new);
}

/* The sum is made before the call, so that only it has to be kept. */
static inline __attribute__((always_inline)) size_t
with_slack(size_t size) {
	size_t counted = size + FRONT_SLACK;
	__asm__ volatile("" : "+r"(counted));
	return counted;
}

/* The sample ends first, since another thread may get the address at once. */
static __attribute__((noinline, cold)) uintptr_t
free_sample(uintptr_t object, uintptr_t b, uintptr_t c, front_function_t *real) {
	front_entry_t *entry = front_table_take(object);
	if (entry != NULL) {
		front_retire(entry, object);
	}
	return real(object, b, c);
}

/* A failure leaves the old object as it was, but a size of 0 frees it. */
static __attribute__((noinline, cold)) uintptr_t
resize_sample(uintptr_t old, uintptr_t b, uintptr_t c, front_function_t *real,
    size_t size) {
	front_entry_t *entry = front_table_take(old);
	uint64_t       left = front_thread.left;
	uintptr_t      object = real(old, b, c);
	bool           is_counted = front_thread.left != left;
	if (entry != NULL && object == 0 && size != 0) {
		front_table_publish(entry, old);
	} else if (entry != NULL) {
		front_retire(entry, old);
	}
	return is_counted ? object : count(object, size + FRONT_SLACK, false);
}

/* The bodies of the hooks, by shape.  Their arguments are a, b and c. */
#define ALLOCATE(real, size, is_new)                                           \
	uint64_t left = front_thread.left;                                     \
	return count_once(real(a, b, c), size, is_new, left)
#define RESIZE(real, size)                                                     \
	if (a == 0) {                                                          \
		ALLOCATE(real, size, true);                                    \
	}                                                                      \
	if (unlikely(front_may_be_sampled(a))) {                               \
		return resize_sample(a, b, c, real, size);                     \
	}                                                                      \
	ALLOCATE(real, size, false)

#define MALLOC(real)                                                           \
	size_t counted = with_slack(a);                                        \
	return count(real(a, b, c), counted, true)
#define SIZE_FIRST(real) ALLOCATE(real, a, true)
#define SIZE_SECOND(real) ALLOCATE(real, b, true)
#define CALLOC(real) ALLOCATE(real, a * b, false)
#define REALLOC(real) RESIZE(real, b)
#define REALLOCARRAY(real)                                                     \
	size_t product;                                                        \
	if (__builtin_mul_overflow(b, c, &product)) {                          \
		return real(a, b, c);                                          \
	}                                                                      \
	RESIZE(real, product)
#define POSIX_MEMALIGN(real)                                                   \
	uint64_t left = front_thread.left;                                     \
	int      error = (int)real(a, b, c);                                   \
	if (error == 0) {                                                      \
		count_once(*(uintptr_t *)a, c, true, left);                    \
	}                                                                      \
	return (uintptr_t)error
#define FREE(real)                                                             \
	if (unlikely(front_may_be_sampled(a))) {                               \
		return free_sample(a, b, c, real);                             \
	}                                                                      \
	return real(a, b, c)

#define HOOK(name, shape)                                                      \
	static uintptr_t front_hook_##name(uintptr_t a, uintptr_t b, uintptr_t c) { \
		shape(front_real[FRONT_##name]);                               \
	}
FRONT_EXPORTED(HOOK)
FRONT_EXTRA(HOOK)

#define LISTED(name, shape) front_hook_##name,
front_function_t *const front_hooks[FRONT_NFUNCTIONS] = {
    FRONT_EXPORTED(LISTED) FRONT_EXTRA(LISTED)};
