// Enough JSON to read a config or a row, and to write text.

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "millrace.h"

enum { MAX_DEPTH = 128 };

static const char ESCAPED[] = "\"\\\b\f\n\r\t/", ESCAPES[] = "\"\\bfnrt/";

typedef struct {
    const char *at, *end;
} reader;

static bool take(reader *in, char wanted) {
    if (in->at == in->end || *in->at != wanted) return false;
    in->at++;
    return true;
}

static void skip_space(reader *in) {
    while (take(in, ' ') || take(in, '\n') || take(in, '\r') || take(in, '\t')) {}
}

static bool take_token(reader *in, char wanted) {
    skip_space(in);
    return take(in, wanted);
}

static bool take_word(reader *in, const char *word) {
    size_t size = strlen(word);
    if ((size_t)(in->end - in->at) < size || memcmp(in->at, word, size) != 0) return false;
    in->at += size;
    return true;
}

static bool take_digits(reader *in) {
    const char *start = in->at;
    while (in->at < in->end && isdigit((unsigned char)*in->at)) in->at++;
    return in->at > start;
}

static bool take_number(reader *in) {
    take(in, '-');
    if (!take(in, '0') && !take_digits(in)) return false;
    if (take(in, '.') && !take_digits(in)) return false;
    if (!take(in, 'e') && !take(in, 'E')) return true;
    if (!take(in, '+')) take(in, '-');
    return take_digits(in);
}

// What follows a backslash, as a UTF-16 code unit, or -1.
static long take_escape(reader *in) {
    if (!take(in, 'u')) {
        const char *found = in->at < in->end && *in->at ? strchr(ESCAPES, *in->at++) : NULL;
        return found ? ESCAPED[found - ESCAPES] : -1;
    }
    char hex[5] = {0};
    for (size_t count = 0; count < 4; count++) {
        if (in->at == in->end || !isxdigit((unsigned char)*in->at)) return -1;
        hex[count] = *in->at++;
    }
    return strtol(hex, NULL, 16);
}

// After the opening quote.
static bool take_string(reader *in) {
    while (in->at < in->end) {
        unsigned char next = (unsigned char)*in->at++;
        if (next == '"') return true;
        if (next < ' ' || (next == '\\' && take_escape(in) < 0)) return false;
    }
    return false;
}

static bool is_name(mr_str quoted, const char *name) {
    if (!memchr(quoted.data, '\\', quoted.size)) {
        return mr_equals((mr_str){quoted.data + 1, quoted.size - 2}, name);
    }
    mr_buffer text = {0};
    mr_append_unquoted(&text, quoted);
    bool same = mr_equals(mr_view(&text), name);
    mr_free(&text);
    return same;
}

static bool take_value(reader *in, int depth);

// After the opening brace. With a `name`, puts that member in `found`.
static bool take_object(reader *in, int depth, const char *name, mr_str *found) {
    if (take_token(in, '}')) return true;
    do {
        if (!take_token(in, '"')) return false;
        const char *key = in->at - 1;
        if (!take_string(in)) return false;
        bool is_wanted = name && is_name((mr_str){key, (size_t)(in->at - key)}, name);
        if (!take_token(in, ':')) return false;
        skip_space(in);
        const char *value = in->at;
        if (!take_value(in, depth + 1)) return false;
        if (is_wanted) *found = (mr_str){value, (size_t)(in->at - value)};
    } while (take_token(in, ','));
    return take(in, '}');
}

static bool take_array(reader *in, int depth) {
    if (take_token(in, ']')) return true;
    do {
        if (!take_value(in, depth + 1)) return false;
    } while (take_token(in, ','));
    return take(in, ']');
}

static bool take_value(reader *in, int depth) {
    if (take_token(in, '"')) return take_string(in);
    if (take(in, '{')) return depth < MAX_DEPTH && take_object(in, depth, NULL, NULL);
    if (take(in, '[')) return depth < MAX_DEPTH && take_array(in, depth);
    return take_word(in, "true") || take_word(in, "false") || take_word(in, "null") ||
           take_number(in);
}

mr_str mr_json_get(mr_str json, const char *name) {
    if (!json.data) return json;
    reader in = {json.data, json.data + json.size};
    mr_str found = {0};
    bool is_object = take_token(&in, '{') && take_object(&in, 0, name, &found);
    skip_space(&in);
    return is_object && in.at == in.end ? found : (mr_str){0};
}

static void append_character(mr_buffer *buffer, long code) {
    if (code < 0 || (code >= 0xD800 && code < 0xE000)) code = 0xFFFD;
    size_t size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    char bytes[4];
    for (size_t at = size - 1; at > 0; at--, code >>= 6) bytes[at] = (char)(0x80 | (code & 0x3F));
    bytes[0] = (char)(size == 1 ? code : 0xFF00 >> size | code);
    mr_append(buffer, (mr_str){bytes, size});
}

void mr_append_unquoted(mr_buffer *buffer, mr_str json) {
    if (json.size < 2 || json.data[0] != '"') {
        mr_append(buffer, json);
        return;
    }
    reader in = {json.data + 1, json.data + json.size - 1};
    for (const char *escape; (escape = memchr(in.at, '\\', (size_t)(in.end - in.at)));) {
        mr_append(buffer, (mr_str){in.at, (size_t)(escape - in.at)});
        in.at = escape + 1;
        long code = take_escape(&in);
        reader ahead = in;
        long low = code >= 0xD800 && code < 0xDC00 && take(&ahead, '\\') ? take_escape(&ahead) : 0;
        if (low >= 0xDC00 && low < 0xE000) {
            code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
            in = ahead;
        }
        append_character(buffer, code);
    }
    mr_append(buffer, (mr_str){in.at, (size_t)(in.end - in.at)});
}

void mr_append_quoted(mr_buffer *buffer, mr_str text) {
    mr_append(buffer, mr_cstr("\""));
    for (size_t at = 0; at < text.size; at++) {
        unsigned char next = (unsigned char)text.data[at];
        const char *found = next && next != '/' ? strchr(ESCAPED, next) : NULL;
        if (found) {
            mr_appendf(buffer, "\\%c", ESCAPES[found - ESCAPED]);
        } else if (next < ' ') {
            mr_appendf(buffer, "\\u%04x", next);
        } else {
            mr_append(buffer, (mr_str){text.data + at, 1});
        }
    }
    mr_append(buffer, mr_cstr("\""));
}
