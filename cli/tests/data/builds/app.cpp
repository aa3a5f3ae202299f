// The second build also has the marked lines, with which `load` keeps 24 MiB more.
#include <cstdlib>
#include <memory>

extern "C" void fill_cart(int mib), fill_order(int mib);

void *volatile kept;
struct Page { char bytes[1 << 20]; };

__attribute__((noinline)) void share() {
    for (int i = 0; i < 8; i++) kept = new auto(std::make_shared<Page>());
}

__attribute__((noinline)) void load() {
    // INSERT auto first = [](int) __attribute__((noinline)) { kept = nullptr; }; first(0);
    // INSERT kept = std::malloc(24 << 20);
    kept = std::malloc(16 << 20);
    auto inlined = [](int mib) __attribute__((always_inline)) { kept = std::malloc(mib << 20); };
    auto small = [](int mib) __attribute__((noinline)) { kept = std::malloc(mib << 20); };
    auto large = [](int mib) __attribute__((noinline)) { kept = std::malloc(mib << 20); };
    auto another = [](int mib) __attribute__((always_inline)) { kept = std::malloc(mib << 20); };
    inlined(32);
    small(40);
    large(64);
    another(48);
}

int main() {
    share();
    load();
    fill_cart(32);
    fill_order(48);
}
