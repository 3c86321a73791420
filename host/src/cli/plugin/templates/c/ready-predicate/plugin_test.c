#include <assert.h>

#include "plugin.c"

int main(void) {
    mr_label_count count = {mr_cstr("part"), 2};
    mr_build_state build = {.counts = &count, .labels = 1};
    bool ready;
    assert(is_full(&build, &ready) == MR_OK && !ready);
    count.parts = 3;
    assert(is_full(&build, &ready) == MR_OK && ready);
}
