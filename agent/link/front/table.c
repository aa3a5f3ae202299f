/*
 * The addresses of the sampled objects.
 *
 * The table is a trie of their hashes.  An entry may be in any node on its path,
 * and nodes are never freed, so nothing here takes a lock or waits.  The allocator
 * gives an address to one owner at a time, which is why no two threads ever work
 * on the same key.
 */

#include <sys/mman.h>

#include "front.h"

#define NODE_ENTRIES 4
#define CHILD_BITS 3
#define ROOT_BITS 7
/* Nodes are mapped this many at a time. */
#define CHUNK_NODES 512

/*
 * In a key, this says that the entry is held: a thread is working on it, or has
 * left it.  The rest of the key of one that is left points to the next such entry.
 */
#define HELD ((uintptr_t)1 << 63)

typedef struct node_s {
	front_entry_t  entries[NODE_ENTRIES];
	struct node_s *children[1 << CHILD_BITS];
} node_t;

typedef struct {
	size_t used;
	node_t nodes[CHUNK_NODES - 1] __attribute__((aligned(sizeof(node_t))));
} chunk_t;

uint8_t front_filter[1 << FRONT_FILTER_BITS];

static node_t         roots[1 << ROOT_BITS] __attribute__((aligned(sizeof(node_t))));
static chunk_t       *last_chunk;
static front_entry_t *left;

#define load(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define store(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_RELEASE)
#define exchange(pointer, old, new)                                            \
	__atomic_compare_exchange_n(                                           \
	    pointer, old, new, false, __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE)

static uint64_t
hash_of(uintptr_t object) {
	return object * 0x9e3779b97f4a7c15;
}

/* Takes the next bits of a path off the top of a hash. */
static unsigned
next_bits(uint64_t *hash, unsigned bits) {
	*hash = *hash << bits | *hash >> (64 - bits);
	return *hash & ((1u << bits) - 1);
}

/* A count that has reached 255 is no longer known, and stays. */
static void
filter_add(uintptr_t object, int change) {
	uint8_t *count = &front_filter[front_index(object)];
	uint8_t  old = load(count);
	while (old != UINT8_MAX && !exchange(count, &old, (uint8_t)(old + change))) {
	}
}

static node_t *
new_node(void) {
	for (;;) {
		chunk_t *chunk = load(&last_chunk);
		size_t   at = chunk == NULL
		      ? CHUNK_NODES
		      : __atomic_fetch_add(&chunk->used, 1, __ATOMIC_RELAXED);
		if (at < CHUNK_NODES - 1) {
			return &chunk->nodes[at];
		}
		chunk_t *fresh = mmap(NULL, sizeof(*fresh), PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (fresh == MAP_FAILED) {
			return NULL;
		}
		if (!exchange(&last_chunk, &chunk, fresh)) {
			munmap(fresh, sizeof(*fresh));
		}
	}
}

front_entry_t *
front_table_claim(uintptr_t object) {
	uint64_t hash = hash_of(object);
	node_t  *node = &roots[next_bits(&hash, ROOT_BITS)];
	for (;;) {
		for (unsigned i = 0; i < NODE_ENTRIES; i++) {
			front_entry_t *entry = &node->entries[i];
			uintptr_t      key = load(&entry->key);
			if (key == 0 && exchange(&entry->key, &key, HELD)) {
				return entry;
			}
		}
		node_t **child = &node->children[next_bits(&hash, CHILD_BITS)];
		if ((node = load(child)) == NULL) {
			node_t *fresh = new_node();
			if (fresh == NULL) {
				return NULL;
			}
			node = exchange(child, &node, fresh) ? fresh : node;
		}
	}
}

void
front_table_publish(front_entry_t *entry, uintptr_t object) {
	store(&entry->key, object);
	filter_add(object, 1);
}

front_entry_t *
front_table_take(uintptr_t object) {
	uint64_t hash = hash_of(object);
	node_t  *node = &roots[next_bits(&hash, ROOT_BITS)];
	if (object == 0 || (object & HELD) != 0) {
		return NULL;
	}
	while (node != NULL) {
		for (unsigned i = 0; i < NODE_ENTRIES; i++) {
			front_entry_t *entry = &node->entries[i];
			uintptr_t      key = load(&entry->key);
			if (key == object && exchange(&entry->key, &key, HELD)) {
				filter_add(object, -1);
				return entry;
			}
		}
		node = load(&node->children[next_bits(&hash, CHILD_BITS)]);
	}
	return NULL;
}

void
front_table_release(front_entry_t *entry) {
	store(&entry->key, 0);
}

void
front_table_leave(front_entry_t *entry) {
	front_entry_t *next = load(&left);
	do {
		store(&entry->key, HELD | (uintptr_t)next);
	} while (!exchange(&left, &next, entry));
}

bool
front_table_has_left(void) {
	return __atomic_load_n(&left, __ATOMIC_SEQ_CST) != NULL;
}

void
front_table_release_left(void (*visit)(void *record)) {
	front_entry_t *entry = __atomic_exchange_n(&left, NULL, __ATOMIC_ACQUIRE);
	while (entry != NULL) {
		front_entry_t *next = (front_entry_t *)(load(&entry->key) & ~HELD);
		visit(entry->record);
		front_table_release(entry);
		entry = next;
	}
}
