#include <stdio.h>
#include <stdlib.h>

#include "millrace.h"

static mr_status tables(mr_str cursor, size_t limit, mr_output *page) {
    char number[16] = "0", task[32];
    if (cursor.data) snprintf(number, sizeof number, "%.*s", MR_ARG(cursor));
    for (int table = atoi(number) + 1; table <= 3 && mr_output_count(page) < limit; table++) {
        snprintf(number, sizeof number, "%d", table);
        snprintf(task, sizeof task, "lay table %d", table);
        mr_emit(page, (mr_item){.value = mr_cstr(task), .cursor = mr_cstr(number)});
    }
    return MR_OK;
}

MR_EXPORT(task_source, .fetch = tables);
