#include "millrace.h"

static mr_status is_urgent(mr_str key, bool *chosen) {
    *chosen = key.size > 0 && key.data[0] == 'A';
    return MR_OK;
}

MR_EXPORT(key_filter, .matches = is_urgent);
