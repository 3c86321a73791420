// A stage's durable state. Natively it is a list in memory, for tests.

#include <string.h>

#include "wire.h"

#ifdef __wasm__

#define IMPORT(function)                                                                           \
    __attribute__((import_module("millrace:plugin/state@1.0.0"), import_name(function)))

typedef struct {
    bool some;
    mr_str bytes;
} wire_optional_bytes;

IMPORT("get")
void mr__state_get(int32_t about, const char *name, size_t size, wire_optional_bytes *found);
IMPORT("set")
void mr__state_set(int32_t about, const char *name, size_t size, const char *value,
                   size_t value_size, bool has_ttl, uint64_t ttl_ms);
IMPORT("delete") void mr__state_delete(int32_t about, const char *name, size_t size);

mr_str mr_state_get(mr_str name) {
    static wire_optional_bytes found;
    // The name may be the value that was last found, so that is freed afterwards.
    wire_optional_bytes last = found;
    mr__state_get(mr__about, name.data, name.size, &found);
    if (last.some) mr__release(last.bytes.data, last.bytes.size);
    if (!found.some) return (mr_str){0};
    return found.bytes.size ? found.bytes : mr_cstr("");
}

void mr_state_set(mr_str name, mr_str value, uint64_t ttl_ms) {
    mr__state_set(mr__about, name.data, name.size, value.data, value.size, ttl_ms > 0, ttl_ms);
}

void mr_state_delete(mr_str name) { mr__state_delete(mr__about, name.data, name.size); }

#else

typedef struct {
    mr_buffer name, value;
} entry;

static mr_buffer entries;

static entry *find(mr_str name) {
    wire_list all = LIST(entries, entry);
    for (size_t at = 0; at < all.count; at++) {
        entry *candidate = (entry *)all.items + at;
        if (candidate->name.size != name.size) continue;
        if (!name.size || memcmp(candidate->name.data, name.data, name.size) == 0) return candidate;
    }
    return NULL;
}

mr_str mr_state_get(mr_str name) {
    entry *found = find(name);
    return found ? mr_view(&found->value) : (mr_str){0};
}

void mr_state_set(mr_str name, mr_str value, uint64_t ttl_ms) {
    (void)ttl_ms;
    entry added = {0};
    mr_append(&added.name, name);
    mr_append(&added.value, value);
    mr_state_delete(name);
    PUSH(&entries, added);
}

void mr_state_delete(mr_str name) {
    entry *found = find(name);
    if (!found) return;
    mr_free(&found->name);
    mr_free(&found->value);
    entries.size -= sizeof(entry);
    *found = ((entry *)entries.data)[entries.size / sizeof(entry)];
}

void mr_state_clear(void) {
    while (entries.size) mr_state_delete(mr_view(&((entry *)entries.data)->name));
}

#endif
