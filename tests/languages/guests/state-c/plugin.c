// A stage that does to its state what each message says, as tests/languages/state.rs expects.

#include <inttypes.h>
#include <stdlib.h>

#include "millrace.h"

// Takes what comes before the next `separator` off the front of `text`.
static mr_str next(mr_str *text, char separator) {
    mr_str piece = {text->data, 0};
    while (piece.size < text->size && text->data[piece.size] != separator) piece.size++;
    size_t taken = piece.size < text->size ? piece.size + 1 : piece.size;
    *text = (mr_str){text->data + taken, text->size - taken};
    return piece;
}

static uint64_t number(mr_str digits) {
    uint64_t value = 0;
    for (size_t at = 0; at < digits.size; at++) {
        value = value * 10 + (uint64_t)(digits.data[at] - '0');
    }
    return value;
}

static mr_status obey(const mr_message *message, mr_output *out) {
    static mr_buffer text;
    for (mr_str commands = message->value; commands.size;) {
        mr_str rest = next(&commands, ';');
        mr_str verb = next(&rest, ' '), name = next(&rest, ' ');
        text.size = 0;
        if (mr_equals(verb, "add")) {
            mr_appendf(&text, "%" PRIu64, number(mr_state_get(name)) + 1);
            mr_state_set(name, mr_view(&text), 0);
            mr_emit(out, (mr_item){.value = mr_view(&text)});
        } else if (mr_equals(verb, "get")) {
            mr_str value = mr_state_get(name);
            mr_emit(out, (mr_item){.value = value.data ? value : mr_cstr("none")});
        } else if (mr_equals(verb, "set")) {
            mr_state_set(name, rest, 0);
        } else if (mr_equals(verb, "keep")) {
            mr_state_set(name, mr_cstr("true"), number(rest));
        } else if (mr_equals(verb, "fill")) {
            for (uint64_t left = number(rest); left; left--) mr_append(&text, mr_cstr("x"));
            mr_state_set(name, mr_view(&text), 0);
        } else if (mr_equals(verb, "delete")) {
            mr_state_delete(name);
        } else if (mr_equals(verb, "retry")) {
            return mr_retry(0, "told to retry");
        } else if (mr_equals(verb, "bug")) {
            abort();
        } else {
            return mr_fail("told to fail");
        }
    }
    return MR_OK;
}

MR_EXPORT(stage, .process = obey);
