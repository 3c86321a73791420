#include <assert.h>

#include "plugin.c"

int main(void) {
    assert(announce(&(mr_message){.value = mr_cstr("tea")}) == MR_OK);
    assert(announce(&(mr_message){.value = mr_cstr("")}) == MR_FAILED);
}
