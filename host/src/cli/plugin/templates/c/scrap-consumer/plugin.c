#include "millrace.h"

static mr_status alert(const mr_message *scrap, bool *cancel) {
    mr_log(MR_WARN, "%.*s was %.*s", MR_ARG(scrap->key), MR_ARG(scrap->label));
    // As a retry's error callback, it gives up at the tenth failure.
    *cancel = mr_equals(mr_json_get(scrap->value, "attempts"), "10");
    return MR_OK;
}

MR_EXPORT(scrap_consumer, .consume = alert);
