#include <assert.h>

#include "plugin.c"

int main(void) {
    mr_message scrap = {.key = mr_cstr("B7"), .label = mr_cstr("late"), .value = mr_cstr("{}")};
    bool cancel;
    assert(alert(&scrap, &cancel) == MR_OK && !cancel);
    scrap.value = mr_cstr("{\"attempts\":10}");
    assert(alert(&scrap, &cancel) == MR_OK && cancel);
}
