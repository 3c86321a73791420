// The exports of every role but the builder. The build defines MR_HAS_ for those that a plugin has.

#include "wire.h"

typedef struct {
    uint32_t index;
    wire_fault fault;
} wire_failure;

typedef struct {
    wire_list data, records, properties;
} wire_outputs;

typedef mr_status (*handler)(const mr_message *message, mr_output *out);

static mr_output out;

mr_output *mr__empty_output(void) {
    out.data.size = out.records.size = out.properties.size = out.parent = 0;
    return &out;
}

wire_outputs mr__outputs(void) {
    return (wire_outputs){LIST(out.data, char), LIST(out.records, wire_output),
                          LIST(out.properties, wire_property)};
}

// Hands over each message in turn, and lists those that failed.
wire_list mr__handle(wire_batch batch, handler handle) {
    static mr_buffer failures;
    failures.size = 0;
    mr__release_kept();
    mr__empty_output();
    for (; out.parent < batch.messages.count; out.parent++) {
        mr_message message = mr__message(batch, out.parent);
        mr_status status = handle(&message, &out);
        if (status == MR_OK) continue;
        wire_failure failure = {out.parent, mr__fault(status)};
        failure.fault.error = mr__keep(failure.fault.error);
        PUSH(&failures, failure);
    }
    mr__release_batch(batch);
    return LIST(failures, wire_failure);
}

#ifdef MR_HAS_stage
START(stage, "stage")

EXPORT("stage", "process") const void *mr__process(BATCH_PARAMETERS) {
    static struct {
        wire_outputs outputs;
        wire_list failures;
    } reply;
    reply.failures = mr__handle(BATCH, mr_stage_export.process);
    reply.outputs = mr__outputs();
    return &reply;
}
#endif

#ifdef MR_HAS_finish
extern const mr_finish mr_finish_export;

// A page ends at about this size, however few its messages.
enum { PAGE_BYTES = 4 << 20 };

EXPORT("finish", "finish") const void *mr__finish(uint32_t limit) {
    static struct {
        bool is_error;
        wire_outputs outputs;
        bool more;
    } reply;
    mr__empty_output();
    do {
        reply.more = false;
        mr_status status = mr_finish_export.finish(&out, &reply.more);
        if (status != MR_OK) return mr__result(status, (mr_str){0});
    } while (reply.more && mr_output_count(&out) < limit && out.data.size < PAGE_BYTES);
    reply.outputs = mr__outputs();
    return &reply;
}
#endif

#ifdef MR_HAS_ready_predicate
START(ready_predicate, "ready-predicate")

enum { NOT_READY, READY, NEED_PRODUCT, FAILED };

typedef struct {
    mr_str key;
    const mr_label_count *counts;
    size_t labels;
    mr_pairs properties;
    int64_t created, updated;
    bool has_deadline;
    int64_t deadline;
    bool has_product;
    mr_str product;
} wire_build_state;

typedef struct {
    uint8_t kind;
    mr_str error;
} wire_readiness;

static void release_text(mr_str text) { mr__release(text.data, text.size); }

static void release_state(const mr_build_state *build) {
    release_text(build->key);
    release_text(build->product);
    for (size_t at = 0; at < build->labels; at++) release_text(build->counts[at].label);
    mr__release(build->counts, build->labels);
    for (size_t at = 0; at < build->properties.count; at++) {
        release_text(build->properties.items[at].name);
        release_text(build->properties.items[at].value);
    }
    mr__release(build->properties.items, build->properties.count);
}

static wire_readiness check(const wire_build_state *it) {
    mr_build_state build = {
        .key = it->key,
        .counts = it->counts,
        .labels = it->labels,
        .properties = it->properties,
        .created = it->created,
        .updated = it->updated,
        .deadline = it->has_deadline ? it->deadline : 0,
        .product = it->has_product ? it->product : (mr_str){0},
    };
    bool ready = false;
    mr_status status = mr_ready_predicate_export.is_ready(&build, &ready);
    release_state(&build);
    if (status == MR_OK) return (wire_readiness){.kind = ready ? READY : NOT_READY};
    if (status == MR_NEED_PRODUCT) return (wire_readiness){.kind = NEED_PRODUCT};
    return (wire_readiness){FAILED, mr__keep(mr_error())};
}

EXPORT("ready-predicate", "check") const void *mr__check(wire_build_state *builds, size_t count) {
    static mr_buffer answers;
    static wire_list reply;
    answers.size = 0;
    mr__release_kept();
    for (size_t index = 0; index < count; index++) {
        wire_readiness answer = check(&builds[index]);
        PUSH(&answers, answer);
    }
    mr__release(builds, count);
    reply = LIST(answers, wire_readiness);
    return &reply;
}
#endif

#ifdef MR_HAS_key_filter
START(key_filter, "key-filter")

EXPORT("key-filter", "matches") const void *mr__matches(mr_str *keys, size_t count) {
    static mr_buffer answers;
    answers.size = 0;
    mr_status status = MR_OK;
    for (size_t index = 0; index < count; index++) {
        bool chosen = false;
        if (status == MR_OK && mr_key_filter_export.matches(keys[index], &chosen) != MR_OK) {
            status = mr_fail("key \"%.*s\": %.*s", MR_ARG(keys[index]), MR_ARG(mr_error()));
        }
        PUSH(&answers, chosen);
        mr__release(keys[index].data, keys[index].size);
    }
    mr__release(keys, count);
    return mr__result(status, mr_view(&answers));
}
#endif

#ifdef MR_HAS_result_consumer
START(result_consumer, "result-consumer")

static mr_status consume_result(const mr_message *product, mr_output *unused) {
    (void)unused;
    return mr_result_consumer_export.consume(product);
}

EXPORT("result-consumer", "consume") const void *mr__consume_results(BATCH_PARAMETERS) {
    static wire_list failures;
    failures = mr__handle(BATCH, consume_result);
    return &failures;
}
#endif

#ifdef MR_HAS_scrap_consumer
START(scrap_consumer, "scrap-consumer")

static struct {
    wire_list failures;
    bool cancel;
} consumed;

static mr_status consume_scrap(const mr_message *scrap, mr_output *unused) {
    (void)unused;
    bool cancel = false;
    mr_status status = mr_scrap_consumer_export.consume(scrap, &cancel);
    consumed.cancel |= cancel;
    return status;
}

EXPORT("scrap-consumer", "consume") const void *mr__consume_scrap(BATCH_PARAMETERS) {
    consumed.cancel = false;
    consumed.failures = mr__handle(BATCH, consume_scrap);
    return &consumed;
}
#endif

// A result whose error is a fault.
const void *mr__faulted(mr_status status) {
    static struct {
        bool is_error;
        wire_fault fault;
    } reply = {.is_error = true};
    reply.fault = mr__fault(status);
    return &reply;
}

#ifdef MR_HAS_task_source
START(task_source, "task-source")

typedef struct {
    wire_span key, label, value, cursor, properties;
} wire_task;

EXPORT("task-source", "fetch")
const void *mr__fetch(bool has_cursor, char *text, size_t size, uint32_t limit) {
    static mr_buffer tasks;
    static struct {
        bool is_error;
        wire_outputs page;
        bool more;
    } reply;
    mr_str cursor = has_cursor ? (mr_str){text, size} : (mr_str){0};
    mr_status status = mr_task_source_export.fetch(cursor, limit, mr__empty_output());
    mr__release(cursor.data, cursor.size);
    if (status != MR_OK) return mr__faulted(status);
    tasks.size = 0;
    for (size_t index = 0; index < mr_output_count(&out) && index < limit; index++) {
        const wire_output *it = (const wire_output *)out.records.data + index;
        if (!it->name.len) return mr__faulted(mr_fail("a task's cursor cannot be empty"));
        wire_task task = {it->key.span, it->label.span, it->value, it->name, it->properties};
        PUSH(&tasks, task);
    }
    reply.page = mr__outputs();
    reply.page.records = LIST(tasks, wire_task);
    reply.more = tasks.size > 0;
    return &reply;
}
#endif

#ifdef MR_HAS_attempt
START(attempt, "attempt")

EXPORT("attempt", "attempt") const void *mr__attempt(uint32_t number) {
    static mr_buffer value;
    value.size = 0;
    mr_status status = mr_attempt_export.attempt(number, &value);
    return status == MR_OK ? mr__result(status, mr_view(&value)) : mr__faulted(status);
}
#endif
