// Write Millrace plugins in C.
//
//     static mr_status echo(const mr_message *message, mr_output *out) {
//         mr_emit(out, (mr_item){.value = message->value});
//         return MR_OK;
//     }
//
//     MR_EXPORT(stage, .process = echo);
//
// What a function is given lasts until it returns, and what it hands over is copied. Times are
// milliseconds since the Unix epoch. The SDK also compiles natively, so a test simply calls the
// plugin's functions.

#ifndef MILLRACE_H
#define MILLRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MR_PRINTF(at) __attribute__((format(printf, at, at + 1)))

// Bytes, with no terminating zero. `data` is NULL for something that is absent.
typedef struct {
    const char *data;
    size_t size;
} mr_str;

// For printf: printf("%.*s", MR_ARG(text)).
#define MR_ARG(text) (int)(text).size, (text).data

mr_str mr_cstr(const char *text);
bool mr_equals(mr_str text, const char *other);

// Bytes that grow. It starts as all zeros.
typedef struct {
    char *data;
    size_t size, capacity;
} mr_buffer;

void mr_append(mr_buffer *buffer, mr_str bytes);
void mr_appendf(mr_buffer *buffer, const char *format, ...) MR_PRINTF(2);
mr_str mr_view(const mr_buffer *buffer);
void mr_free(mr_buffer *buffer);

// The member `name` of a JSON object, as it is written there. It is absent if there is none, or if
// `json` is not a valid object of at most 128 levels.
mr_str mr_json_get(mr_str json, const char *name);
// Appends the characters of a JSON string, or any other JSON value as it is written.
void mr_append_unquoted(mr_buffer *buffer, mr_str json);
// Appends text as a JSON string.
void mr_append_quoted(mr_buffer *buffer, mr_str text);

// What the host does next. Make an error with the functions below, which record its text.
typedef enum { MR_OK, MR_FAILED, MR_RETRY, MR_UNAVAILABLE, MR_REFUSED, MR_NEED_PRODUCT } mr_status;

// No try will work. The message is scrapped; in a builder, the build with all its parts.
mr_status mr_fail(const char *format, ...) MR_PRINTF(1);
// Another try may work, after at least `delay_ms`, as the node's `retry` policy allows.
mr_status mr_retry(uint32_t delay_ms, const char *format, ...) MR_PRINTF(2);
// The destination is at fault. The node pauses and probes, and uses up no attempts.
mr_status mr_unavailable(const char *format, ...) MR_PRINTF(1);
// A builder scraps this part and keeps the build. Elsewhere, the same as mr_fail.
mr_status mr_refuse(const char *format, ...) MR_PRINTF(1);
// The text of the latest error.
mr_str mr_error(void);

typedef enum { MR_DEBUG, MR_INFO, MR_WARN, MR_ERROR } mr_level;

// Writes to the host's log, which adds the key of the message in hand.
void mr_log(mr_level level, const char *format, ...) MR_PRINTF(2);

typedef struct {
    mr_str name, value;
} mr_pair;

typedef struct {
    const mr_pair *items;
    size_t count;
} mr_pairs;

// The value of that name, which may be absent.
mr_str mr_lookup(mr_pairs pairs, const char *name);

typedef struct {
    mr_str value, key, label;
    mr_pairs properties;
    // When it entered the host.
    int64_t time;
    // The same through retries and restarts.
    uint64_t id_high, id_low;
} mr_message;

// A message to emit, or a task. An absent key or label is that of the message in hand.
typedef struct {
    mr_str value, key, label;
    mr_pairs properties;
    // One of a stage's named outputs.
    mr_str to;
    // Where to go on from after a task, which must have one.
    mr_str cursor;
} mr_item;

// Where a stage or a source puts its items. It starts as all zeros, and its fields are the SDK's.
typedef struct {
    mr_buffer data, records, properties;
    uint32_t parent;
} mr_output;

void mr_emit(mr_output *out, mr_item item);
size_t mr_output_count(const mr_output *out);
// An item that was emitted, less its properties.
mr_item mr_output_item(const mr_output *out, size_t index);

// What the host tells an instance as it starts. Its text lasts as long as the instance.
typedef struct {
    // The plugin's `config` table, as JSON.
    mr_str config;
    // `node`, `plugin`, and `needs.NAME` for each retry that the node needs.
    mr_pairs values;
    // Set it to ask for at most this many messages a call. A plugin that is granted I/O otherwise
    // gets one; with more, it must bear a repeat of any message.
    uint32_t batch;
} mr_settings;

// Optional in every role. An error keeps the node from running. The host may drop an instance
// between calls, so what a plugin keeps in its globals is only a cache.
typedef mr_status (*mr_start)(mr_settings *settings);

// Gives the plugin a role or hook: the name of a type below, less `mr_`, and then its fields.
#define MR_EXPORT(role, ...) const mr_##role mr_##role##_export = {__VA_ARGS__}

// Turns each message into any number. What it emitted for a message that fails is dropped.
typedef struct {
    mr_start start;
    mr_status (*process)(const mr_message *message, mr_output *out);
} mr_stage;

// A stage's durable state, for use in its `process`. The stage needs the setting `state`, which
// says whether each key has names of its own. A change is committed with the message's outputs, and
// a message that fails changes nothing. Names must be UTF-8.

// The value, which may be absent. It lasts until the next call of an `mr_state_` function.
mr_str mr_state_get(mr_str name);
// Keeps the value for `ttl_ms` from now, or with 0, for good.
void mr_state_set(mr_str name, mr_str value, uint64_t ttl_ms);
void mr_state_delete(mr_str name);

#ifndef __wasm__
// A native test has one set of names, which never expire and are not rolled back. This empties it.
void mr_state_clear(void);
#endif

// A stage's hook, which emits what it holds at the end of input. Set `*more` to be called again.
typedef struct {
    mr_status (*finish)(mr_output *out, bool *more);
} mr_finish;

typedef struct {
    mr_str key;
    // `state_size` bytes, which start as all zeros.
    void *state;
    // Set it to say that the build is ready.
    bool ready;
    // Set it to give the build a deadline that overrides all others. 0 means none.
    int64_t deadline;
} mr_build;

typedef mr_status (*mr_event)(mr_build *build, const mr_message *message);

// Assembles the parts of one key into a product. The host rebuilds a build by giving it the same
// events again, so it must depend on nothing but those and the config.
typedef struct {
    mr_start start;
    size_t state_size;
    mr_event accept;
    // Makes the product from what has come so far. It is also called to peek at an open build.
    mr_status (*build)(const mr_build *build, mr_buffer *product);
    // The rest are optional. Without `accept_static`, a static part is a part like any other.
    mr_event accept_static, create, add_properties;
    // Frees what the state points to.
    void (*drop)(mr_build *build);
} mr_builder;

// What becomes of a build whose time is up. As it starts, the conveyor's `on_timeout` decides.
typedef struct {
    // Emit the product.
    bool finish;
    // Keep the build open until this time.
    int64_t extend_to;
} mr_decision;

// A builder's hook, which runs when a build's time is up. An error scraps the build.
typedef struct {
    mr_status (*on_timeout)(mr_build *build, int64_t now, mr_decision *decision);
} mr_builder_timeout;

// A builder's hook, which shortens the replay of a large build. `load` is given a new build.
typedef struct {
    mr_status (*save)(const mr_build *build, mr_buffer *state);
    mr_status (*load)(mr_build *build, mr_str state);
} mr_builder_snapshot;

typedef struct {
    mr_str label;
    uint32_t parts;
} mr_label_count;

typedef struct {
    mr_str key;
    const mr_label_count *counts;
    size_t labels;
    mr_pairs properties;
    // `updated` stands for the present. A `deadline` of 0 means none.
    int64_t created, updated, deadline;
    // The product so far. If it is absent, return MR_NEED_PRODUCT to be asked again with it.
    mr_str product;
} mr_build_state;

// How many parts were accepted under this label.
uint32_t mr_count(const mr_build_state *build, const char *label);

// Is asked after each part whether the build is ready. An error scraps the build.
typedef struct {
    mr_start start;
    mr_status (*is_ready)(const mr_build_state *build, bool *ready);
} mr_ready_predicate;

// Chooses the builds that a command applies to.
typedef struct {
    mr_start start;
    mr_status (*matches)(mr_str key, bool *chosen);
} mr_key_filter;

// Takes a conveyor's products.
typedef struct {
    mr_start start;
    mr_status (*consume)(const mr_message *product);
} mr_result_consumer;

// Is told of scrap: the label is the reason, and the value is the JSON that the WIT describes. As a
// retry's error callback, set `*cancel` to make no more attempts.
typedef struct {
    mr_start start;
    mr_status (*consume)(const mr_message *scrap, bool *cancel);
} mr_scrap_consumer;

// Emits the tasks after `cursor`, which is absent at the very start. Only the first `limit` are
// taken. A pipeline's input ends when it emits none.
typedef struct {
    mr_start start;
    mr_status (*fetch)(mr_str cursor, size_t limit, mr_output *page);
} mr_task_source;

// Is tried, counting from 1, until it returns MR_OK or mr_fail. Nodes that need it get `value`.
typedef struct {
    mr_start start;
    mr_status (*attempt)(uint32_t number, mr_buffer *value);
} mr_attempt;

#endif
