#include <assert.h>

#include "plugin.c"

int main(void) {
    mr_build build = {.key = mr_cstr("A1"), .state = &(order){0}};
    mr_buffer product = {0};
    assert(add_line(&build, &(mr_message){.value = mr_cstr("{\"count\":2}")}) == MR_OK);
    assert(add_line(&build, &(mr_message){.value = mr_cstr("{\"count\":4}")}) == MR_OK);
    assert(summarise(&build, &product) == MR_OK);
    assert(mr_equals(mr_view(&product), "{\"items\":6,\"order\":\"A1\"}"));
}
