// A builder that totals an invoice's lines, exactly, with the same results as `invoice`.
//
// Each part is a JSON object with a `Quantity` and a `UnitPrice`, as numbers or as text. A bad line
// fails the whole invoice, since one that left the line out would be wrong.

#include <ctype.h>

#include "millrace.h"

#define MAX_DIGITS (((__int128)1 << 96) - 1)
enum { MAX_PLACES = 28 };

// A decimal: its digits, and how many of them follow the point.
typedef struct {
    __int128 digits;
    int places;
} exact;

typedef struct {
    exact total;
    unsigned lines;
} invoice;

static bool fits(exact it) {
    return it.digits <= MAX_DIGITS && it.digits >= -MAX_DIGITS && it.places <= MAX_PLACES;
}

static __int128 ten_to(int exponent) { return exponent > 0 ? 10 * ten_to(exponent - 1) : 1; }

static bool multiply(exact *a, exact b) {
    a->places = a->digits && b.digits ? a->places + b.places : 0;
    return !__builtin_mul_overflow(a->digits, b.digits, &a->digits) && fits(*a);
}

static bool add(exact *a, exact b) {
    if (!a->digits || !b.digits) {
        if (!a->digits) *a = b;
        return true;
    }
    exact fine = a->places < b.places ? b : *a, coarse = a->places < b.places ? *a : b;
    a->places = fine.places;
    return !__builtin_mul_overflow(coarse.digits, ten_to(fine.places - coarse.places),
                                   &a->digits) &&
           !__builtin_add_overflow(a->digits, fine.digits, &a->digits) && fits(*a);
}

static bool take(mr_str *text, char wanted) {
    if (!text->size || *text->data != wanted) return false;
    *text = (mr_str){text->data + 1, text->size - 1};
    return true;
}

// Reads a sign and digits, with a point if `may_have_point`.
static bool take_number(mr_str *text, bool may_have_point, exact *number) {
    bool negative = !take(text, '+') && take(text, '-'), any = false, fraction = false;
    for (*number = (exact){0}; text->size; text->data++, text->size--) {
        if (*text->data == '.' && may_have_point && !fraction) {
            fraction = true;
            continue;
        }
        if (!isdigit((unsigned char)*text->data)) break;
        *number = (exact){number->digits * 10 + (*text->data - '0'), number->places + fraction};
        if (!fits(*number)) return false;
        any = true;
    }
    if (negative) number->digits = -number->digits;
    return any;
}

// Reads a JSON number, or a string that holds one.
static bool parse(mr_str text, exact *number) {
    if (take(&text, '"')) text.size--;
    while (take(&text, ' ')) {}
    if (!take_number(&text, true, number)) return false;
    if (take(&text, 'e') || take(&text, 'E')) {
        exact power;
        if (!take_number(&text, false, &power)) return false;
        if (power.digits > MAX_PLACES || power.digits < -MAX_PLACES) return false;
        int exponent = (int)power.digits;
        if (!multiply(number, (exact){ten_to(exponent), exponent < 0 ? -exponent : 0}))
            return false;
    }
    while (take(&text, ' ')) {}
    return text.size == 0;
}

static mr_status read_field(mr_str line, const char *name, exact *number) {
    mr_str json = mr_json_get(line, name);
    if (!json.data) return mr_fail("missing field `%s`, or the line is not a JSON object", name);
    if (parse(json, number)) return MR_OK;
    if (json.size > 40) json.size = 40;
    return mr_fail("%s: %.*s is not a number like 2.55, of at most 28 digits", name, MR_ARG(json));
}

static mr_status accept_line(mr_build *build, const mr_message *part) {
    invoice *state = build->state;
    exact amount, price;
    if (read_field(part->value, "Quantity", &amount) != MR_OK) return MR_FAILED;
    if (read_field(part->value, "UnitPrice", &price) != MR_OK) return MR_FAILED;
    if (!multiply(&amount, price) || !add(&state->total, amount)) {
        return mr_fail("this line takes the total past 28 digits");
    }
    state->lines++;
    return MR_OK;
}

// With two decimal places, or as many more as it needs.
static void append_money(mr_buffer *out, exact number) {
    __int128 size = number.digits < 0 ? -number.digits : number.digits;
    int places = number.places;
    for (; places > 2 && size % 10 == 0; places--) size /= 10;
    for (; places < 2 && size * 10 <= MAX_DIGITS; places++) size *= 10;
    char text[32] = {0}, *first = text + sizeof text;
    for (int written = 0; size || written <= places; written++, size /= 10) {
        if (places && written == places) *--first = '.';
        *--first = (char)('0' + size % 10);
    }
    if (number.digits < 0) *--first = '-';
    mr_append(out, (mr_str){first, (size_t)(text + sizeof text - first)});
}

static mr_status make_product(const mr_build *build, mr_buffer *product) {
    const invoice *state = build->state;
    mr_append(product, mr_cstr("{\"invoice\":"));
    mr_append_quoted(product, build->key);
    mr_appendf(product, ",\"lines\":%u,\"total\":\"", state->lines);
    append_money(product, state->total);
    mr_append(product, mr_cstr("\"}"));
    return MR_OK;
}

MR_EXPORT(builder, .state_size = sizeof(invoice), .accept = accept_line, .build = make_product);
