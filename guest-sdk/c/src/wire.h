// The types of the WIT, as the component model's canonical ABI lays them out in memory. They never
// change within 1.x. A string or a list is a pointer and a length, as mr_str and mr_pairs are.

#ifndef MILLRACE_WIRE_H
#define MILLRACE_WIRE_H

#include "millrace.h"

#define EXPORT(interface, function)                                                                \
    __attribute__((export_name("millrace:plugin/" interface "@1.0.0#" function)))

// Defines a role's `start`.
#define START(role, interface)                                                                     \
    extern const mr_##role mr_##role##_export;                                                     \
    EXPORT(interface, "start") const void *mr__start_##role(const mr_pair *items, size_t count) {  \
        return mr__start(mr_##role##_export.start, (mr_pairs){items, count});                      \
    }

// A batch, as the parameters that it is flattened into, and then as a whole.
#define BATCH_PARAMETERS                                                                           \
    char *data, size_t size, wire_message *messages, size_t count, wire_property *properties,      \
        size_t property_count
#define BATCH ((wire_batch){{data, size}, {messages, count}, {properties, property_count}})

// A buffer of records, as a list.
#define LIST(buffer, type) ((wire_list){(buffer).data, (buffer).size / sizeof(type)})
#define PUSH(buffer, record) mr_append(buffer, (mr_str){(const char *)&(record), sizeof(record)})

typedef struct {
    void *items;
    size_t count;
} wire_list;

typedef struct {
    uint32_t start, len;
} wire_span;

typedef struct {
    bool some;
    wire_span span;
} wire_optional_span;

typedef struct {
    wire_span name, value;
} wire_property;

typedef struct {
    uint64_t id_high, id_low;
    int64_t time;
    wire_span key, label, value, properties;
} wire_message;

typedef struct {
    wire_list data, messages, properties;
} wire_batch;

typedef struct {
    uint32_t parent;
    wire_span name;
    wire_optional_span key, label;
    wire_span value, properties;
} wire_output;

typedef struct {
    uint8_t kind;
    struct {
        bool some;
        uint32_t ms;
    } delay;
    mr_str error;
} wire_fault;

// A result whose cases are each a string, a list or nothing.
typedef struct {
    bool is_error;
    mr_str value;
} wire_result;

// The index of the item in hand, or -1.
extern int32_t mr__about;

void *mr__resize(void *memory, size_t size);
void mr__release(const void *argument, size_t count);
void mr__release_batch(wire_batch batch);
// A copy of `text`, for a reply. It lasts until mr__release_kept.
mr_str mr__keep(mr_str text);
void mr__release_kept(void);
wire_span mr__add(mr_buffer *data, mr_str bytes);
wire_fault mr__fault(mr_status status);
const wire_result *mr__result(mr_status status, mr_str value);
const wire_result *mr__start(mr_start start, mr_pairs values);
// Makes the message at `index` the one in hand. It lasts until the next call of this.
mr_message mr__message(wire_batch batch, size_t index);

#endif
