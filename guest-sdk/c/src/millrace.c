// Text, errors, the log and outputs.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "wire.h"

int32_t mr__about = -1;

static mr_buffer error_text;
static uint32_t error_delay_ms;

void *mr__resize(void *memory, size_t size) {
    void *resized = realloc(memory, size);
    if (!resized) abort();
    return resized;
}

mr_str mr_cstr(const char *text) { return (mr_str){text, strlen(text)}; }

bool mr_equals(mr_str text, const char *other) {
    return text.data && text.size == strlen(other) && memcmp(text.data, other, text.size) == 0;
}

static void reserve(mr_buffer *buffer, size_t more) {
    if (more <= buffer->capacity - buffer->size) return;
    if (more > SIZE_MAX / 2 - buffer->size) abort();
    size_t needed = buffer->size + more, doubled = buffer->capacity * 2;
    buffer->capacity = needed > doubled ? needed : doubled;
    buffer->data = mr__resize(buffer->data, buffer->capacity);
}

void mr_append(mr_buffer *buffer, mr_str bytes) {
    if (!bytes.size) return;
    reserve(buffer, bytes.size);
    memcpy(buffer->data + buffer->size, bytes.data, bytes.size);
    buffer->size += bytes.size;
}

static void append_formatted(mr_buffer *buffer, const char *format, va_list values) {
    va_list copy;
    va_copy(copy, values);
    int size = vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    if (size < 0) abort();
    reserve(buffer, (size_t)size + 1);
    vsnprintf(buffer->data + buffer->size, (size_t)size + 1, format, values);
    buffer->size += (size_t)size;
}

#define APPEND_ARGUMENTS(buffer, format)                                                           \
    va_list values;                                                                                \
    va_start(values, format);                                                                      \
    append_formatted(buffer, format, values);                                                      \
    va_end(values)

void mr_appendf(mr_buffer *buffer, const char *format, ...) { APPEND_ARGUMENTS(buffer, format); }

mr_str mr_view(const mr_buffer *buffer) {
    return (mr_str){buffer->data ? buffer->data : "", buffer->size};
}

void mr_free(mr_buffer *buffer) {
    free(buffer->data);
    *buffer = (mr_buffer){0};
}

// The size of the UTF-8 character at the start of `bytes`, or 0 if there is none.
static size_t character_size(const unsigned char *bytes, size_t left) {
    if (bytes[0] < 0x80) return 1;
    size_t size = bytes[0] < 0xE0 ? 2 : bytes[0] < 0xF0 ? 3 : 4;
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4 || size > left) return 0;
    uint32_t code = bytes[0] & (0xFFu >> (size + 1));
    for (size_t at = 1; at < size; at++) {
        if ((bytes[at] & 0xC0) != 0x80) return 0;
        code = code << 6 | (bytes[at] & 0x3Fu);
    }
    bool is_overlong = code < (size == 2 ? 0x80u : size == 3 ? 0x800u : 0x10000u);
    return is_overlong || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? 0 : size;
}

// Text that quotes a message may not be UTF-8, and would trap on its way to the host.
static void make_printable(mr_buffer *text) {
    for (size_t at = 0; at < text->size;) {
        size_t size = character_size((unsigned char *)text->data + at, text->size - at);
        if (!size) text->data[at++] = '?';
        at += size;
    }
}

// The new text is made apart from the old, which it may quote.
#define RETURN_ERROR(status, delay_ms, format)                                                     \
    mr_buffer text = {0};                                                                          \
    APPEND_ARGUMENTS(&text, format);                                                               \
    make_printable(&text);                                                                         \
    mr_free(&error_text);                                                                          \
    error_text = text;                                                                             \
    error_delay_ms = delay_ms;                                                                     \
    return status

mr_status mr_fail(const char *format, ...) { RETURN_ERROR(MR_FAILED, 0, format); }
mr_status mr_refuse(const char *format, ...) { RETURN_ERROR(MR_REFUSED, 0, format); }
mr_status mr_unavailable(const char *format, ...) { RETURN_ERROR(MR_UNAVAILABLE, 0, format); }

mr_status mr_retry(uint32_t delay_ms, const char *format, ...) {
    RETURN_ERROR(MR_RETRY, delay_ms, format);
}

mr_str mr_error(void) { return mr_view(&error_text); }

wire_fault mr__fault(mr_status status) {
    uint8_t kind = status == MR_RETRY ? 0 : status == MR_UNAVAILABLE ? 1 : 2;
    return (wire_fault){kind, {error_delay_ms > 0, error_delay_ms}, mr_error()};
}

#ifdef __wasm__
__attribute__((import_module("millrace:plugin/log@1.0.0"), import_name("log"))) void
mr__log(mr_level level, bool has_index, int32_t index, const char *text, size_t size);
#endif

void mr_log(mr_level level, const char *format, ...) {
    mr_buffer text = {0};
    APPEND_ARGUMENTS(&text, format);
    make_printable(&text);
#ifdef __wasm__
    mr__log(level, mr__about >= 0, mr__about, text.data, text.size);
#else
    static const char *const names[] = {"DEBUG", "INFO", "WARN", "ERROR"};
    fprintf(stderr, "%s %.*s\n", names[level], MR_ARG(text));
#endif
    mr_free(&text);
}

mr_str mr_lookup(mr_pairs pairs, const char *name) {
    for (size_t at = 0; at < pairs.count; at++) {
        if (mr_equals(pairs.items[at].name, name)) return pairs.items[at].value;
    }
    return (mr_str){0};
}

uint32_t mr_count(const mr_build_state *build, const char *label) {
    for (size_t at = 0; at < build->labels; at++) {
        if (mr_equals(build->counts[at].label, label)) return build->counts[at].parts;
    }
    return 0;
}

wire_span mr__add(mr_buffer *data, mr_str bytes) {
    wire_span span = {(uint32_t)data->size, (uint32_t)bytes.size};
    mr_append(data, bytes);
    return span;
}

// A task is held as an output whose name is its cursor.
void mr_emit(mr_output *out, mr_item item) {
    wire_output record = {
        .parent = out->parent,
        .name = mr__add(&out->data, item.cursor.data ? item.cursor : item.to),
        .key = {item.key.data != NULL, mr__add(&out->data, item.key)},
        .label = {item.label.data != NULL, mr__add(&out->data, item.label)},
        .value = mr__add(&out->data, item.value),
        .properties = {(uint32_t)(out->properties.size / sizeof(wire_property)),
                       (uint32_t)item.properties.count},
    };
    PUSH(&out->records, record);
    for (size_t at = 0; at < item.properties.count; at++) {
        mr_pair pair = item.properties.items[at];
        wire_property property = {mr__add(&out->data, pair.name), mr__add(&out->data, pair.value)};
        PUSH(&out->properties, property);
    }
}

size_t mr_output_count(const mr_output *out) { return out->records.size / sizeof(wire_output); }

static mr_str emitted(const mr_output *out, wire_span span) {
    return (mr_str){mr_view(&out->data).data + span.start, span.len};
}

mr_item mr_output_item(const mr_output *out, size_t index) {
    if (index >= mr_output_count(out)) return (mr_item){0};
    const wire_output *record = (const wire_output *)out->records.data + index;
    return (mr_item){
        .value = emitted(out, record->value),
        .key = record->key.some ? emitted(out, record->key.span) : (mr_str){0},
        .label = record->label.some ? emitted(out, record->label.span) : (mr_str){0},
        .to = emitted(out, record->name),
        .cursor = emitted(out, record->name),
    };
}
