#include "data/jinja/value.h"

#include "data/jinja/characters.h"

void values_push(Run *run, Values *values, Value value) {
    size_t count = values->count;
    if (!values->items || (count >= 4 && (count & (count - 1)) == 0)) { /* the capacity is a power of two */
        Value *items = RUN_NEW(run, Value, count < 4 ? 4 : 2 * count);
        values->items = values->items ? memcpy(items, values->items, count * sizeof(Value)) : items;
    }
    values->items[values->count++] = value;
}

void values_extend(Run *run, Values *values, Values more) {
    for (size_t i = 0; i < more.count; i++)
        values_push(run, values, more.items[i]);
}

Value *dict_find(Run *run, const Dict *dict, Value key) {
    for (size_t i = 0; i < dict->keys.count; i++)
        if (value_equal(run, dict->keys.items[i], key))
            return &dict->values.items[i];
    return NULL;
}

static void dict_push(Run *run, Dict *dict, Value key, Value value) {
    values_push(run, &dict->keys, key);
    values_push(run, &dict->values, value);
}

void dict_set(Run *run, Dict *dict, Value key, Value value) {
    Value *slot = dict_find(run, dict, key);
    if (slot)
        *slot = value;
    else
        dict_push(run, dict, key, value);
}

Values dict_pairs(Run *run, const Dict *dict) {
    Values pairs = {0};
    for (size_t i = 0; i < dict->keys.count; i++) {
        Values pair = {RUN_NEW(run, Value, 2), 2};
        pair.items[0] = dict->keys.items[i];
        pair.items[1] = dict->values.items[i];
        values_push(run, &pairs, value_list(pair, FLAVOUR_TUPLE));
    }
    return pairs;
}

void dict_update(Run *run, Dict *dict, Value from) {
    Values pairs = from.kind == VALUE_DICT ? dict_pairs(run, from.dict) : value_elements(run, from);
    for (size_t i = 0; i < pairs.count; i++) {
        Values pair = value_elements(run, pairs.items[i]);
        if (pair.count != 2)
            value_refuse(run, pairs.items[i], "a key and a value");
        dict_set(run, dict, pair.items[0], pair.items[1]);
    }
}

Value value_from_json(Run *run, const json_t *json) {
    run_enter(run);
    Value value = {VALUE_NONE};
    if (json_is_string(json)) {
        value = value_string(json_str(json));
    } else if (json_is_object(json)) {
        value = (Value){VALUE_DICT, .dict = RUN_NEW(run, Dict, 1)};
        const char *key;
        size_t key_size;
        json_t *member;
        json_object_keylen_foreach ((json_t *)json, key, key_size, member)
            dict_push(run, value.dict, value_string((Str){key, key_size}), value_from_json(run, member));
    } else if (json_is_array(json)) {
        size_t count = json_array_size(json);
        value = value_list((Values){RUN_NEW(run, Value, count), count}, FLAVOUR_PLAIN);
        for (size_t i = 0; i < count; i++)
            value.list.items[i] = value_from_json(run, json_array_get(json, i));
    } else if (json_is_boolean(json)) {
        value = value_bool(json_is_true(json));
    } else if (json_is_number(json)) {
        value =
            json_is_real(json) ? value_float(json_real_value(json)) : value_integer(json_integer_value(json));
    }
    run_leave(run);
    return value;
}

void value_refuse(Run *run, Value got, const char *wanted) {
    static const char *const names[] = {
        [VALUE_ABSENT] = "no argument", [VALUE_NONE] = "none",     [VALUE_BOOL] = "a boolean",
        [VALUE_INTEGER] = "an integer", [VALUE_FLOAT] = "a float", [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",        [VALUE_DICT] = "a dict",   [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "the loop",      [VALUE_MACRO] = "a macro", [VALUE_BUILTIN] = "a function",
    };
    if (got.kind == VALUE_UNDEFINED)
        run_fail(run, "'%s' is undefined", run_quote(run, got.string));
    run_fail(run, "expected %s, but got %s", wanted,
             got.flavour >= FLAVOUR_VIEW ? "an iterator" : names[got.kind]);
}

Str value_need_string(Run *run, Value value) {
    if (value.kind != VALUE_STRING)
        value_refuse(run, value, "a string");
    run_spend(run, value.string.size / JINJA_BYTES_PER_STEP); /* the caller is about to read it */
    return value.string;
}

int64_t value_need_integer(Run *run, Value value) {
    if (!value_is_whole(value))
        value_refuse(run, value, "an integer");
    return value.integer;
}

bool value_truth(Value value) {
    if (value_is_number(value))
        return value_real(value) != 0;
    if (value.kind == VALUE_STRING)
        return value.string.size;
    if (value.kind == VALUE_LIST)
        return value.list.count || value.flavour == FLAVOUR_GENERATOR;
    return value.kind == VALUE_DICT ? value.dict->keys.count > 0 : value.kind > VALUE_NONE;
}

/* How many leading items are equal. */
static size_t common_start(Run *run, Values a, Values b) {
    size_t count = 0;
    run_enter(run);
    while (count < a.count && count < b.count && value_equal(run, a.items[count], b.items[count]))
        count++;
    run_leave(run);
    return count;
}

static bool dicts_equal(Run *run, const Dict *a, const Dict *b) {
    bool equal = a->keys.count == b->keys.count;
    run_enter(run);
    for (size_t i = 0; equal && i < a->keys.count; i++) {
        const Value *other = dict_find(run, b, a->keys.items[i]);
        equal = other && value_equal(run, a->values.items[i], *other);
    }
    run_leave(run);
    return equal;
}

bool value_equal(Run *run, Value a, Value b) {
    run_spend(run, 1);
    if (value_is_number(a) && value_is_number(b))
        return value_is_whole(a) && value_is_whole(b) ? a.integer == b.integer
                                                      : value_real(a) == value_real(b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case VALUE_STRING:
        return a.string.size == b.string.size && str_equal(value_need_string(run, a), b.string);
    case VALUE_LIST:
        return a.flavour == b.flavour && a.list.count == b.list.count &&
               common_start(run, a.list, b.list) == a.list.count;
    case VALUE_DICT:
        return dicts_equal(run, a.dict, b.dict);
    default:
        return a.kind <= VALUE_NONE || a.dict == b.dict; /* the rest are equal only to themselves */
    }
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int value_compare(Run *run, Value a, Value b) {
    if (value_is_whole(a) && value_is_whole(b))
        return ORDER(a.integer, b.integer);
    if (value_is_number(a) && value_is_number(b))
        return ORDER(value_real(a), value_real(b));
    if (a.kind == VALUE_STRING) {
        Str other = value_need_string(run, b);
        int order =
            memcmp(a.string.data, other.data, a.string.size < other.size ? a.string.size : other.size);
        return order ? order : ORDER(a.string.size, other.size);
    }
    if (a.kind != VALUE_LIST || b.kind != VALUE_LIST)
        value_refuse(run, value_is_number(a) ? b : a, "two numbers, strings or lists to compare");
    size_t at = common_start(run, a.list, b.list);
    if (at == a.list.count || at == b.list.count)
        return ORDER(a.list.count, b.list.count);
    run_enter(run);
    int order = value_compare(run, a.list.items[at], b.list.items[at]);
    run_leave(run);
    return order;
}

Values value_elements(Run *run, Value value) {
    Values elements = {0};
    if (value.kind == VALUE_LIST) {
        elements = value.list;
    } else if (value.kind == VALUE_DICT) {
        elements = value.dict->keys;
    } else if (value.kind == VALUE_STRING) {
        Str rest = value.string;
        elements.count = characters_count(rest);
        elements.items = RUN_NEW(run, Value, elements.count);
        for (size_t i = 0; i < elements.count; i++) {
            elements.items[i] = value_string(character_first(rest));
            rest = str_from(rest, elements.items[i].string.size);
        }
    } else if (value.kind != VALUE_UNDEFINED) {
        value_refuse(run, value, "something to loop over");
    }
    run_spend(run, elements.count);
    return elements;
}

/* By insertion, because a comparison may fail, and jumping out of qsort would leak. */
Values values_sorted(Run *run, Values items, Values keys, bool reverse) {
    size_t *order = RUN_NEW(run, size_t, keys.count);
    for (size_t i = 0; i < keys.count; i++) {
        size_t at = i;
        for (; at > 0; at--) {
            run_spend(run, 1);
            int sign = value_compare(run, keys.items[i], keys.items[order[at - 1]]);
            if (reverse ? sign <= 0 : sign >= 0)
                break;
            order[at] = order[at - 1];
        }
        order[at] = i;
    }
    Values sorted = {0};
    for (size_t i = 0; i < items.count; i++)
        values_push(run, &sorted, items.items[order[i]]);
    return sorted;
}
