#include <assert.h>

#include "plugin.c"

int main(void) {
    mr_buffer value = {0};
    assert(connect_to_service(2, &value) == MR_RETRY);
    assert(connect_to_service(3, &value) == MR_OK && mr_equals(mr_view(&value), "connected"));
}
