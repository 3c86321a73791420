#include <ctype.h>

#include "millrace.h"

typedef struct {
    unsigned long long items;
} order;

static mr_status add_line(mr_build *build, const mr_message *part) {
    mr_str digits = mr_json_get(part->value, "count");
    if (digits.size == 0 || digits.size > 9) return mr_fail("`count` must have 1 to 9 digits");
    unsigned count = 0;
    for (size_t at = 0; at < digits.size; at++) {
        if (!isdigit((unsigned char)digits.data[at])) return mr_fail("`count` must be digits");
        count = count * 10 + (unsigned)(digits.data[at] - '0');
    }
    ((order *)build->state)->items += count;
    return MR_OK;
}

static mr_status summarise(const mr_build *build, mr_buffer *product) {
    mr_appendf(product, "{\"items\":%llu,\"order\":", ((order *)build->state)->items);
    mr_append_quoted(product, build->key);
    mr_appendf(product, "}");
    return MR_OK;
}

MR_EXPORT(builder, .state_size = sizeof(order), .accept = add_line, .build = summarise);
