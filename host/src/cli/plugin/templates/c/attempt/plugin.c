#include "millrace.h"

static mr_status connect_to_service(uint32_t number, mr_buffer *value) {
    if (number < 3) return mr_retry(0, "the service is not up yet");
    mr_appendf(value, "connected");
    return MR_OK;
}

MR_EXPORT(attempt, .attempt = connect_to_service);
