#include <ctype.h>

#include "millrace.h"

static mr_status shout(const mr_message *message, mr_output *out) {
    mr_buffer text = {0};
    mr_append(&text, message->value);
    for (size_t at = 0; at < text.size; at++) {
        text.data[at] = (char)toupper((unsigned char)text.data[at]);
    }
    mr_emit(out, (mr_item){.value = mr_view(&text)});
    mr_free(&text);
    return MR_OK;
}

MR_EXPORT(stage, .process = shout);
