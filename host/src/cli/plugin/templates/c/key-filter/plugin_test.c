#include <assert.h>

#include "plugin.c"

int main(void) {
    bool chosen;
    assert(is_urgent(mr_cstr("A1"), &chosen) == MR_OK && chosen);
    assert(is_urgent(mr_cstr("B7"), &chosen) == MR_OK && !chosen);
}
