#include <assert.h>

#include "plugin.c"

int main(void) {
    mr_output page = {0};
    assert(tables(mr_cstr("2"), 10, &page) == MR_OK && mr_output_count(&page) == 1);
    assert(mr_equals(mr_output_item(&page, 0).value, "lay table 3"));
}
