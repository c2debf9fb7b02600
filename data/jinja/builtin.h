/* Filters, tests, methods and functions. Each is a row of a table that ends with an empty row. */
#pragma once
#include "data/jinja/value.h"

enum { BUILTIN_MAX_PARAMETERS = 4 };

typedef struct {
    Values positional;
    Dict named;
} Arguments;

typedef struct {
    Value self;                        /* what is filtered, tested or called upon */
    Value arg[BUILTIN_MAX_PARAMETERS]; /* by parameter; VALUE_ABSENT where not given */
    Arguments all;
    int variant;
} Call;

struct Builtin {
    const char *name;
    Value (*function)(Run *run, const Call *call);
    int variant;                                    /* lets one function serve several rows */
    const char *parameters[BUILTIN_MAX_PARAMETERS]; /* "*" first takes anything, through `all` */
};

extern const Builtin jinja_string_filters[], jinja_list_filters[], jinja_value_filters[], jinja_tests[];
extern const Builtin jinja_string_methods[], jinja_dict_methods[], jinja_functions[];

/* NULL if there is none. */
const Builtin *builtin_find(const Builtin *table, Str name);
const Builtin *builtin_find_filter(Str name);
const Builtin *builtin_find_method(ValueKind owner, Str name);

/* Fails, naming it, if `builtin` is NULL. `sort` is "filter" or "test". */
const Builtin *builtin_require(Run *run, const Builtin *builtin, const char *sort, Str name);
Value builtin_call(Run *run, const Builtin *builtin, Value self, Arguments arguments);
/* Puts arguments at the places of their parameters in `bound`, which starts out absent. */
void arguments_bind(Run *run, Str callee, Arguments arguments, const Str *parameters, Values bound);
