/* Python's values, as far as a template can tell. They borrow from the run's pool, the template or the
 * variables, and only a namespace ever changes. */
#pragma once
#include "base/json.h"
#include "data/jinja/run.h"

typedef enum {
    VALUE_ABSENT,    /* an argument that was not given; templates never see it */
    VALUE_UNDEFINED, /* `string` names what was missing */
    VALUE_NONE,
    VALUE_BOOL, /* in `integer`, since Python counts with it */
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_DICT,
    VALUE_NAMESPACE, /* in `dict` */
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_BUILTIN,
} ValueKind;

typedef enum {
    FLAVOUR_PLAIN,
    FLAVOUR_MARKUP, /* a string marked safe, which escapes what is added to it */
    FLAVOUR_TUPLE,
    FLAVOUR_VIEW,      /* a dict's items, keys or values */
    FLAVOUR_GENERATOR, /* true even when empty */
} Flavour;

typedef struct Value Value;
typedef struct Dict Dict;
typedef struct Macro Macro;
typedef struct Builtin Builtin;

typedef struct {
    Value *items;
    size_t count;
} Values;

typedef struct {
    Values over;
    size_t index;
} Loop;

struct Value {
    ValueKind kind;
    Flavour flavour;
    union {
        int64_t integer;
        double real;
        Str string;
        Values list;
        Dict *dict;
        const Loop *loop;
        const Macro *macro;
        struct {
            const Builtin *builtin;
            const Value *self; /* NULL for a function */
        };
    };
};

/* In the order of insertion. Templates' dicts are small, so a search is a scan. */
struct Dict {
    Values keys, values;
};

static inline Value value_undefined(Str name) {
    return (Value){VALUE_UNDEFINED, .string = name};
}

static inline Value value_bool(bool truth) {
    return (Value){VALUE_BOOL, .integer = truth};
}

static inline Value value_integer(int64_t integer) {
    return (Value){VALUE_INTEGER, .integer = integer};
}

static inline Value value_float(double real) {
    return (Value){VALUE_FLOAT, .real = real};
}

static inline Value value_string(Str string) {
    return (Value){VALUE_STRING, .string = string};
}

static inline Value value_list(Values list, Flavour flavour) {
    return (Value){VALUE_LIST, flavour, .list = list};
}

static inline bool value_is_whole(Value value) {
    return value.kind == VALUE_BOOL || value.kind == VALUE_INTEGER;
}

static inline bool value_is_number(Value value) {
    return value_is_whole(value) || value.kind == VALUE_FLOAT;
}

static inline double value_real(Value number) {
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

/* For an optional argument, where None means the default. */
static inline bool value_is_given(Value value) {
    return value.kind != VALUE_ABSENT && value.kind != VALUE_NONE;
}

/* Only for a list that began empty and has grown in no other way. */
void values_push(Run *run, Values *values, Value value);
void values_extend(Run *run, Values *values, Values more);
Value *dict_find(Run *run, const Dict *dict, Value key); /* NULL if it is not there */
void dict_set(Run *run, Dict *dict, Value key, Value value);
void dict_update(Run *run, Dict *dict, Value from); /* a dict, or a list of pairs */
Values dict_pairs(Run *run, const Dict *dict);
Value value_from_json(Run *run, const json_t *json);

/* Fails with "expected WANTED", saying what `got` is instead. */
__attribute__((noreturn)) void value_refuse(Run *run, Value got, const char *wanted);
Str value_need_string(Run *run, Value value);
int64_t value_need_integer(Run *run, Value value);

bool value_truth(Value value);
bool value_equal(Run *run, Value a, Value b);
int value_compare(Run *run, Value a, Value b);
/* What a loop over the value visits. */
Values value_elements(Run *run, Value value);
/* A stable sort of `items` by the `keys` at the same places. */
Values values_sorted(Run *run, Values items, Values keys, bool reverse);
