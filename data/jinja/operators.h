/* Python's operators, and Jinja's two ways of looking into a value. */
#pragma once
#include "data/jinja/value.h"

typedef enum {
    OPERATOR_EQUAL,
    OPERATOR_UNEQUAL,
    OPERATOR_LESS,
    OPERATOR_AT_MOST,
    OPERATOR_GREATER,
    OPERATOR_AT_LEAST,
    OPERATOR_IN,
    OPERATOR_NOT_IN,
    OPERATOR_JOIN,
    OPERATOR_ADD,
    OPERATOR_SUBTRACT,
    OPERATOR_MULTIPLY,
    OPERATOR_DIVIDE,
    OPERATOR_FLOOR_DIVIDE,
    OPERATOR_MODULO,
    OPERATOR_POWER,
} Operator;

Value value_operate(Run *run, Operator operation, Value a, Value b);
/* a.name, where a method hides a key; and a[key], where a key hides a method. Either may be undefined. */
Value value_attribute(Run *run, Value owner, Str name);
Value value_item(Run *run, Value owner, Value key);
/* Each bound is an integer, none or absent. */
Value value_slice(Run *run, Value sequence, Value start, Value stop, Value step);
