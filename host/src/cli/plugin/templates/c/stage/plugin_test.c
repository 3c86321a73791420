#include <assert.h>

#include "plugin.c"

int main(void) {
    mr_output out = {0};
    assert(shout(&(mr_message){.value = mr_cstr("tea")}, &out) == MR_OK);
    assert(mr_equals(mr_output_item(&out, 0).value, "TEA"));
}
