// Writes each kind of heap profile that gperftools has, to PREFIX.exact, .sampled and .growth.
#include <gperftools/heap-profiler.h>
#include <gperftools/malloc_extension.h>

#include <cstdlib>
#include <fstream>
#include <string>

static void *volatile kept;

extern "C" __attribute__((noinline)) void keep_blocks() {
    for (int i = 0; i < 4096; i++) kept = malloc(16 << 10);
}

extern "C" __attribute__((noinline)) void drop_blocks() {
    for (int i = 0; i < 1024; i++) free(kept = malloc(8 << 10));
}

int main(int, char **argv) {
    std::string prefix = argv[1], sampled, growth;
    HeapProfilerStart(argv[1]);
    keep_blocks();
    drop_blocks();
    char *exact = GetHeapProfile();
    HeapProfilerStop();
    MallocExtension::instance()->GetHeapSample(&sampled);
    MallocExtension::instance()->GetHeapGrowthStacks(&growth);
    std::ofstream(prefix + ".exact") << exact;
    std::ofstream(prefix + ".sampled") << sampled;
    std::ofstream(prefix + ".growth") << growth;
}
