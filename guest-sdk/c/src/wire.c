// What the exports of all roles share.
//
// The host allocates a call's arguments here, and the call frees them. A reply is in static buffers
// that the next call reuses, so no export needs a function to clean up after it.

#include <stdio.h>
#include <stdlib.h>

#include "wire.h"

#ifdef __wasm__
__attribute__((export_name("cabi_realloc"))) void *cabi_realloc(void *memory, size_t old_size,
                                                                size_t align, size_t size) {
    return size ? mr__resize(old_size ? memory : NULL, size) : (void *)align;
}
#endif

void mr__release(const void *argument, size_t count) {
    if (count) free((void *)argument);
}

void mr__release_batch(wire_batch batch) {
    mr__about = -1;
    mr__release(batch.data.items, batch.data.count);
    mr__release(batch.messages.items, batch.messages.count);
    mr__release(batch.properties.items, batch.properties.count);
}

static mr_buffer kept;

mr_str mr__keep(mr_str text) {
    mr_buffer copy = {0};
    mr_append(&copy, text);
    PUSH(&kept, copy);
    return mr_view(&copy);
}

void mr__release_kept(void) {
    wire_list copies = LIST(kept, mr_buffer);
    for (size_t at = 0; at < copies.count; at++) mr_free((mr_buffer *)copies.items + at);
    kept.size = 0;
}

const wire_result *mr__result(mr_status status, mr_str value) {
    static wire_result result;
    result = (wire_result){status != MR_OK, status == MR_OK ? value : mr_error()};
    return &result;
}

const wire_result *mr__start(mr_start start, mr_pairs values) {
    static mr_buffer batch;
    static mr_pair wish;
    // Nothing ever flushes it at exit.
    setvbuf(stdout, NULL, _IOLBF, 0);
    mr_settings settings = {.config = mr_lookup(values, "config"), .values = values};
    mr_status status = start ? start(&settings) : MR_OK;
    mr_appendf(&batch, "%u", (unsigned)settings.batch);
    wish = (mr_pair){mr_cstr("batch"), mr_view(&batch)};
    return mr__result(status, (mr_str){(const char *)&wish, settings.batch ? 1 : 0});
}

static mr_str slice(wire_batch batch, wire_span span) {
    return (mr_str){(const char *)batch.data.items + span.start, span.len};
}

mr_message mr__message(wire_batch batch, size_t index) {
    static mr_buffer pairs;
    const wire_message *record = (const wire_message *)batch.messages.items + index;
    const wire_property *listed =
        (wire_property *)batch.properties.items + record->properties.start;
    mr__about = (int32_t)index;
    pairs.size = 0;
    for (size_t at = 0; at < record->properties.len; at++) {
        mr_pair pair = {slice(batch, listed[at].name), slice(batch, listed[at].value)};
        PUSH(&pairs, pair);
    }
    return (mr_message){
        .value = slice(batch, record->value),
        .key = slice(batch, record->key),
        .label = slice(batch, record->label),
        .properties = {(const mr_pair *)pairs.data, record->properties.len},
        .time = record->time,
        .id_high = record->id_high,
        .id_low = record->id_low,
    };
}
