// The exports of the builder and its hooks. The build defines MR_HAS_ for those that a plugin has.

#include <stdlib.h>
#include <string.h>

#include "wire.h"

#ifdef MR_HAS_builder
START(builder, "builder")

enum { CREATE, PART, STATIC_PART, PROPERTIES };
enum { ACCEPTED, READY, REFUSED, FAILED };

typedef struct {
    uint32_t build;
    bool first;
    uint8_t kind;
} wire_event;

typedef struct {
    uint8_t verdict;
    int64_t deadline;
    wire_span error;
} wire_answer;

typedef struct {
    bool built;
    wire_span value;
} wire_product;

// One allocation holds a build, its state and then its key.
typedef struct {
    mr_build build;
    max_align_t state[];
} held_build;

static mr_build **open_builds;
static size_t slots;
static mr_buffer reply_data, reply_records, scratch;
static wire_list reply[2];

static mr_build *find_build(uint32_t number) { return number < slots ? open_builds[number] : NULL; }

static mr_status gone(void) { return mr_fail("the build has already failed or ended"); }

static void close_build(uint32_t number) {
    mr_build *build = find_build(number);
    if (!build) return;
    if (mr_builder_export.drop) mr_builder_export.drop(build);
    free(build);
    open_builds[number] = NULL;
}

static mr_build *open_build(uint32_t number, mr_str key) {
    close_build(number);
    if (number >= slots) {
        size_t more = (size_t)number * 2 + 1;
        open_builds = mr__resize(open_builds, more * sizeof *open_builds);
        while (slots < more) open_builds[slots++] = NULL;
    }
    size_t state_size = mr_builder_export.state_size;
    held_build *held = mr__resize(NULL, sizeof *held + state_size + key.size);
    char *state = memset(held->state, 0, state_size);
    key.data = memcpy(state + state_size, key.data, key.size);
    held->build = (mr_build){.key = key, .state = state};
    return open_builds[number] = &held->build;
}

static mr_event handler_of(uint8_t kind) {
    const mr_builder *it = &mr_builder_export;
    if (kind == CREATE) return it->create;
    if (kind == PROPERTIES) return it->add_properties;
    return kind == STATIC_PART && it->accept_static ? it->accept_static : it->accept;
}

static wire_answer answer_to(wire_event event, const mr_message *message) {
    mr_build *build = event.first ? open_build(event.build, message->key) : find_build(event.build);
    mr_event handler = handler_of(event.kind);
    mr_status status = !build ? gone() : handler ? handler(build, message) : MR_OK;
    if (status == MR_OK)
        return (wire_answer){build->ready ? READY : ACCEPTED, build->deadline, {0}};
    wire_span error = mr__add(&reply_data, mr_error());
    if (status != MR_REFUSED) close_build(event.build);
    return (wire_answer){status == MR_REFUSED ? REFUSED : FAILED, 0, error};
}

EXPORT("builder", "apply")
const void *mr__apply(wire_event *events, size_t event_count, BATCH_PARAMETERS) {
    reply_data.size = reply_records.size = 0;
    for (size_t index = 0; index < count; index++) {
        mr_message message = mr__message(BATCH, index);
        wire_answer answer = answer_to(events[index], &message);
        PUSH(&reply_records, answer);
    }
    mr__release(events, event_count);
    mr__release_batch(BATCH);
    reply[0] = LIST(reply_data, char);
    reply[1] = LIST(reply_records, wire_answer);
    return reply;
}

EXPORT("builder", "build") const void *mr__build(uint32_t *numbers, size_t count, bool keep) {
    reply_data.size = reply_records.size = 0;
    for (size_t index = 0; index < count; index++) {
        const mr_build *build = find_build(numbers[index]);
        scratch.size = 0;
        bool built = (build ? mr_builder_export.build(build, &scratch) : gone()) == MR_OK;
        wire_product product = {built,
                                mr__add(&reply_data, built ? mr_view(&scratch) : mr_error())};
        PUSH(&reply_records, product);
        if (!keep) close_build(numbers[index]);
    }
    mr__release(numbers, count);
    reply[0] = LIST(reply_data, char);
    reply[1] = LIST(reply_records, wire_product);
    return reply;
}

EXPORT("builder", "discard") void mr__discard(uint32_t *numbers, size_t count) {
    for (size_t index = 0; index < count; index++) close_build(numbers[index]);
    mr__release(numbers, count);
}
#elif defined MR_HAS_builder_timeout || defined MR_HAS_builder_snapshot
#error "a builder's hook needs MR_EXPORT(builder, ...) too"
#endif

#ifdef MR_HAS_builder_timeout
extern const mr_builder_timeout mr_builder_timeout_export;

enum { EXPIRE, FINISH, EXTEND, FAIL };

typedef struct {
    uint8_t kind;
    union {
        int64_t until;
        mr_str error;
    };
} wire_decision;

static wire_decision decide(uint32_t number, int64_t now) {
    mr_build *build = find_build(number);
    mr_decision decision = {0};
    if ((build ? mr_builder_timeout_export.on_timeout(build, now, &decision) : gone()) != MR_OK) {
        wire_decision failure = {FAIL, .error = mr__keep(mr_error())};
        close_build(number);
        return failure;
    }
    uint8_t kind = decision.finish ? FINISH : decision.extend_to ? EXTEND : EXPIRE;
    return (wire_decision){kind, .until = decision.extend_to};
}

EXPORT("builder-timeout", "on-timeout")
const void *mr__on_timeout(uint32_t *numbers, size_t count, int64_t now) {
    mr__release_kept();
    reply_records.size = 0;
    for (size_t index = 0; index < count; index++) {
        wire_decision decision = decide(numbers[index], now);
        PUSH(&reply_records, decision);
    }
    mr__release(numbers, count);
    reply[0] = LIST(reply_records, wire_decision);
    return reply;
}
#endif

#ifdef MR_HAS_builder_snapshot
extern const mr_builder_snapshot mr_builder_snapshot_export;

EXPORT("builder-snapshot", "save") const void *mr__save(uint32_t number) {
    const mr_build *build = find_build(number);
    scratch.size = 0;
    mr_status status = build ? mr_builder_snapshot_export.save(build, &scratch) : gone();
    return mr__result(status, mr_view(&scratch));
}

EXPORT("builder-snapshot", "load")
const void *mr__load(uint32_t number, char *key, size_t key_size, char *state, size_t size) {
    mr_build *build = open_build(number, (mr_str){key, key_size});
    mr_status status = mr_builder_snapshot_export.load(build, (mr_str){state, size});
    if (status != MR_OK) close_build(number);
    mr__release(key, key_size);
    mr__release(state, size);
    return mr__result(status, (mr_str){0});
}
#endif
