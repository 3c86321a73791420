// Every role and hook, as tests/languages/conformance.rs expects them.

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

#include "millrace.h"

static mr_buffer greeting, text;
static mr_pairs values;
static int held;

__attribute__((noinline)) static void explode(size_t size) { assert(size == 0); }

static mr_status start(mr_settings *settings) {
    mr_str json = mr_json_get(settings->config, "greeting");
    if (!json.data) return mr_fail("`greeting` is missing");
    mr_append_unquoted(&greeting, json);
    values = settings->values;
    settings->batch = 100;
    return MR_OK;
}

static void emit(mr_output *out, mr_str value) { mr_emit(out, (mr_item){.value = value}); }

static mr_status process(const mr_message *message, mr_output *out) {
    mr_str value = message->value;
    text.size = 0;
    if (mr_equals(value, "twice")) {
        emit(out, mr_cstr("1"));
        emit(out, mr_cstr("2"));
    } else if (mr_equals(value, "route")) {
        mr_pair added = {mr_cstr("q"), mr_cstr("é")};
        mr_emit(out, (mr_item){mr_cstr("routed"),
                               mr_cstr(""),
                               mr_cstr("new"),
                               {&added, 1},
                               .to = mr_cstr("other")});
    } else if (mr_equals(value, "describe")) {
        mr_appendf(&text, "%.*s|%.*s|%016" PRIx64 "%016" PRIx64 "|%" PRId64 "|%.*s",
                   MR_ARG(message->key), MR_ARG(message->label), message->id_high, message->id_low,
                   message->time, MR_ARG(mr_lookup(message->properties, "p")));
    } else if (mr_equals(value, "settings")) {
        mr_appendf(&text, "%.*s|%.*s|%.*s", MR_ARG(greeting), MR_ARG(mr_lookup(values, "node")),
                   MR_ARG(mr_lookup(values, "needs.login")));
    } else if (mr_equals(value, "json")) {
        mr_append(&text, mr_cstr("{\"key\":"));
        mr_append_quoted(&text, message->key);
        mr_append(&text, mr_cstr("}"));
    } else if (mr_equals(value, "fail")) {
        emit(out, mr_cstr("lost"));
        return mr_fail("told to fail");
    } else if (mr_equals(value, "retry")) {
        return mr_retry(250, "told to retry");
    } else if (mr_equals(value, "unavailable")) {
        return mr_unavailable("told to wait");
    } else if (mr_equals(value, "bug")) {
        explode(value.size);
    } else if (mr_equals(value, "log")) {
        mr_log(MR_WARN, "noted");
        puts("printed");
    } else if (mr_equals(value, "hold")) {
        held++;
    } else if (!mr_equals(value, "drop")) {
        emit(out, value);
    }
    if (text.size) emit(out, mr_view(&text));
    return MR_OK;
}

static mr_status finish(mr_output *out, bool *more) {
    if (!held) return MR_OK;
    text.size = 0;
    mr_appendf(&text, "held %d", held--);
    emit(out, mr_view(&text));
    *more = true;
    return MR_OK;
}

static mr_status accept_part(mr_build *build, const mr_message *part) {
    if (mr_equals(part->value, "refuse")) return mr_refuse("told to refuse");
    if (mr_equals(part->value, "fail")) return mr_fail("told to fail");
    if (mr_equals(part->value, "bug")) {
        explode(part->value.size);
    } else if (mr_equals(part->value, "ready")) {
        build->ready = true;
    } else if (mr_equals(part->value, "deadline")) {
        build->deadline = part->time + 5;
    } else {
        mr_append(build->state, part->value);
    }
    return MR_OK;
}

static mr_status note(mr_build *build, mr_str what) {
    mr_appendf(build->state, "[%.*s]", MR_ARG(what));
    return MR_OK;
}

static mr_status accept_static(mr_build *build, const mr_message *part) {
    return note(build, part->value);
}

static mr_status create(mr_build *build, const mr_message *event) {
    (void)event;
    return note(build, mr_cstr("created"));
}

static mr_status add_properties(mr_build *build, const mr_message *event) {
    return note(build, mr_lookup(event->properties, "p"));
}

static mr_status make_product(const mr_build *build, mr_buffer *product) {
    mr_str joined = mr_view(build->state);
    if (mr_equals(joined, "spoil")) return mr_fail("told to spoil");
    mr_appendf(product, "%.*s %.*s=%.*s", MR_ARG(greeting), MR_ARG(build->key), MR_ARG(joined));
    return MR_OK;
}

static void drop(mr_build *build) { mr_free(build->state); }

static mr_status on_timeout(mr_build *build, int64_t now, mr_decision *decision) {
    mr_str joined = mr_view(build->state);
    decision->finish = mr_equals(joined, "finish");
    if (mr_equals(joined, "extend")) decision->extend_to = now + 10;
    return mr_equals(joined, "spoil") ? mr_fail("told to spoil") : MR_OK;
}

static mr_status save(const mr_build *build, mr_buffer *state) {
    mr_append(state, mr_view(build->state));
    return MR_OK;
}

static mr_status load(mr_build *build, mr_str state) {
    mr_append(build->state, state);
    return MR_OK;
}

static mr_status is_ready(const mr_build_state *build, bool *ready) {
    if (mr_equals(mr_lookup(build->properties, "p"), "fail")) {
        return mr_fail("told to fail %.*s", MR_ARG(build->key));
    }
    if (mr_count(build, "a") == 1) {
        *ready = mr_equals(build->product, "yes");
        return build->product.data ? MR_OK : MR_NEED_PRODUCT;
    }
    *ready = mr_count(build, "a") == 2 && build->created == 1 && build->updated == 2 &&
             build->deadline == 3;
    return MR_OK;
}

static mr_status matches(mr_str key, bool *chosen) {
    *chosen = key.size >= 2 && mr_equals((mr_str){key.data, 2}, "é");
    return mr_equals(key, "bad") ? mr_fail("told to fail") : MR_OK;
}

static mr_status consume(const mr_message *product) {
    if (mr_equals(product->value, "ok")) return MR_OK;
    return mr_retry(0, "%.*s=%.*s", MR_ARG(product->key), MR_ARG(product->value));
}

static mr_status consume_scrap(const mr_message *scrap, bool *cancel) {
    if (mr_equals(scrap->label, "attempt-failed")) {
        *cancel = !mr_equals(mr_json_get(scrap->value, "attempts"), "1");
        return MR_OK;
    }
    text.size = 0;
    mr_append_unquoted(&text, mr_json_get(scrap->value, "node"));
    mr_appendf(&text, "|%.*s|%.*s|", MR_ARG(scrap->key), MR_ARG(scrap->label));
    mr_append_unquoted(&text, mr_json_get(scrap->value, "error"));
    return mr_fail("%.*s", MR_ARG(text));
}

static mr_status fetch(mr_str cursor, size_t limit, mr_output *page) {
    (void)limit;
    if (mr_equals(cursor, "down")) return mr_unavailable("told to wait");
    for (char digit = cursor.data ? (char)(cursor.data[0] + 1) : '1'; digit <= '5'; digit++) {
        char value[] = {'t', 'a', 's', 'k', ' ', digit, 0}, key[] = {'k', digit, 0};
        mr_pair property = {mr_cstr("p"), mr_cstr("v")};
        mr_emit(page, (mr_item){mr_cstr(value),
                                mr_cstr(key),
                                mr_cstr("job"),
                                {&property, 1},
                                .cursor = {&digit, 1}});
    }
    return MR_OK;
}

static mr_status attempt(uint32_t number, mr_buffer *value) {
    if (number == 1) return mr_retry(0, "not yet");
    if (number == 2) return mr_fail("never");
    mr_append(value, mr_view(&greeting));
    return MR_OK;
}

MR_EXPORT(stage, .start = start, .process = process);
MR_EXPORT(finish, .finish = finish);
MR_EXPORT(builder, .start = start, .state_size = sizeof(mr_buffer), .accept = accept_part,
          .build = make_product, .accept_static = accept_static, .create = create,
          .add_properties = add_properties, .drop = drop);
MR_EXPORT(builder_timeout, .on_timeout = on_timeout);
MR_EXPORT(builder_snapshot, .save = save, .load = load);
MR_EXPORT(ready_predicate, .is_ready = is_ready);
MR_EXPORT(key_filter, .matches = matches);
MR_EXPORT(result_consumer, .consume = consume);
MR_EXPORT(scrap_consumer, .consume = consume_scrap);
MR_EXPORT(task_source, .fetch = fetch);
MR_EXPORT(attempt, .start = start, .attempt = attempt);
