#include "millrace.h"

static mr_status is_full(const mr_build_state *build, bool *ready) {
    *ready = mr_count(build, "part") >= 3;
    return MR_OK;
}

MR_EXPORT(ready_predicate, .is_ready = is_full);
