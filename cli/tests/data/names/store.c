/* A library whose static function, right after an exported one, records 6 MiB. */
void record(int mib);

int
store_version(void) {
	return 3;
}

static __attribute__((noinline)) void
grow_table(void) {
	record(6);
}

void
store_open(void) {
	grow_table();
}
