#include "data/jinja/operators.h"

#include <math.h>

#include "data/jinja/builtin.h"
#include "data/jinja/characters.h"
#include "data/jinja/print.h"

static bool contains(Run *run, Value whole, Value part) {
    if (whole.kind == VALUE_STRING)
        return characters_find(value_need_string(run, whole), value_need_string(run, part)) >= 0;
    Values elements = value_elements(run, whole);
    for (size_t i = 0; i < elements.count; i++)
        if (value_equal(run, elements.items[i], part))
            return true;
    return false;
}

static Value join_strings(Run *run, Value a, Value b) {
    size_t start = run->out->size;
    value_print(run, a);
    value_print(run, b);
    return value_string(run_take(run, start));
}

static Value add_sequences(Run *run, Value a, Value b) {
    if (a.kind != b.kind)
        value_refuse(run, b, a.kind == VALUE_STRING ? "a string to add" : "a list to add");
    if (a.flavour == FLAVOUR_MARKUP || b.flavour == FLAVOUR_MARKUP) {
        Value sum = join_strings(run, value_escaped(run, a), value_escaped(run, b));
        sum.flavour = FLAVOUR_MARKUP;
        return sum;
    }
    if (a.kind == VALUE_STRING)
        return join_strings(run, a, b);
    Values sum = {0};
    values_extend(run, &sum, a.list);
    values_extend(run, &sum, b.list);
    return value_list(sum, a.flavour);
}

static Value repeat(Run *run, Value sequence, Value times) {
    size_t start = run->out->size;
    Values items = {0};
    for (int64_t left = value_need_integer(run, times); left > 0; left--) {
        run_spend(run, 1);
        if (sequence.kind == VALUE_STRING)
            run_write(run, sequence.string);
        else
            values_extend(run, &items, sequence.list);
    }
    return sequence.kind == VALUE_STRING ? value_string(run_take(run, start))
                                         : value_list(items, sequence.flavour);
}

static Value format_percent(Run *run, Str format, Value arguments) {
    Values left = arguments.flavour == FLAVOUR_TUPLE ? arguments.list : (Values){&arguments, 1};
    size_t start = run->out->size;
    for (int64_t at; (at = characters_find(format, str_of("%"))) >= 0; format = str_from(format, at + 2)) {
        Str field = {format.data + at, (size_t)min_i64(2, (int64_t)format.size - at)};
        run_write(run, str_before(format, at + spells(field, "%%")));
        if (spells(field, "%%"))
            continue;
        if (!left.count)
            run_fail(run, "too few values for the format");
        if (!spells(field, "%s") && !(spells(field, "%d") && left.items->kind == VALUE_INTEGER))
            run_fail(run, "the format '%s' is not supported", run_quote(run, field));
        value_print(run, *left.items);
        left = (Values){left.items + 1, left.count - 1};
    }
    if (left.count)
        run_fail(run, "too many values for the format");
    run_write(run, format);
    return value_string(run_take(run, start));
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static bool integers_overflow(Operator operation, int64_t a, int64_t b, int64_t *result) {
    switch (operation) {
    case OPERATOR_ADD:
        return __builtin_add_overflow(a, b, result);
    case OPERATOR_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case OPERATOR_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case OPERATOR_POWER:
        return power_overflows(a, b, result);
    default:
        if (a == INT64_MIN && b == -1)
            return true;
        bool round_down = a % b != 0 && (a < 0) != (b < 0); /* C rounds toward zero */
        *result = operation == OPERATOR_MODULO ? a % b + round_down * b : a / b - round_down;
        return false;
    }
}

static double operate_on_floats(Operator operation, double a, double b) {
    switch (operation) {
    case OPERATOR_ADD:
        return a + b;
    case OPERATOR_SUBTRACT:
        return a - b;
    case OPERATOR_MULTIPLY:
        return a * b;
    case OPERATOR_DIVIDE:
        return a / b;
    case OPERATOR_POWER:
        return pow(a, b);
    default: {
        double rest = fmod(a, b);
        rest += rest != 0 && (rest < 0) != (b < 0) ? b : 0;
        return operation == OPERATOR_MODULO ? rest : round((a - rest) / b);
    }
    }
}

static Value operate_on_numbers(Run *run, Operator operation, Value a, Value b) {
    if (!value_is_number(a) || !value_is_number(b))
        value_refuse(run, value_is_number(a) ? b : a, "a number");
    if (operation >= OPERATOR_DIVIDE && operation <= OPERATOR_MODULO && !value_truth(b))
        run_fail(run, "division by zero");
    if (!value_is_whole(a) || !value_is_whole(b) || operation == OPERATOR_DIVIDE ||
        (operation == OPERATOR_POWER && b.integer < 0))
        return value_float(operate_on_floats(operation, value_real(a), value_real(b)));
    int64_t result;
    if (integers_overflow(operation, a.integer, b.integer, &result))
        run_fail(run, "integers of more than 64 bits are not supported");
    return value_integer(result);
}

static bool is_sequence(Value value) {
    return value.kind == VALUE_STRING || (value.kind == VALUE_LIST && value.flavour < FLAVOUR_VIEW);
}

static bool holds(Run *run, Operator relation, Value a, Value b) {
    if (relation == OPERATOR_EQUAL || relation == OPERATOR_UNEQUAL)
        return value_equal(run, a, b) == (relation == OPERATOR_EQUAL);
    if (relation == OPERATOR_IN || relation == OPERATOR_NOT_IN)
        return contains(run, b, a) == (relation == OPERATOR_IN);
    int order = value_compare(run, a, b);
    if (order == 0)
        return relation == OPERATOR_AT_MOST || relation == OPERATOR_AT_LEAST;
    return (order < 0) == (relation == OPERATOR_LESS || relation == OPERATOR_AT_MOST);
}

Value value_operate(Run *run, Operator operation, Value a, Value b) {
    if (operation <= OPERATOR_NOT_IN)
        return value_bool(holds(run, operation, a, b));
    if (operation == OPERATOR_JOIN)
        return join_strings(run, a, b);
    if (operation == OPERATOR_ADD && is_sequence(a))
        return add_sequences(run, a, b);
    if (operation == OPERATOR_MULTIPLY && (is_sequence(a) || is_sequence(b)))
        return is_sequence(a) ? repeat(run, a, b) : repeat(run, b, a);
    if (operation == OPERATOR_MODULO && a.kind == VALUE_STRING)
        return format_percent(run, a.string, b);
    return operate_on_numbers(run, operation, a, b);
}

static Value loop_attribute(const Loop *loop, Str name) {
    int64_t index = (int64_t)loop->index, after = (int64_t)loop->over.count - index - 1;
    if (spells(name, "first") || spells(name, "last"))
        return value_bool(spells(name, "first") ? index == 0 : after == 0);
    if (spells(name, "index0") || spells(name, "index"))
        return value_integer(index + spells(name, "index"));
    if (spells(name, "revindex0") || spells(name, "revindex"))
        return value_integer(after + spells(name, "revindex"));
    if (spells(name, "depth0") || spells(name, "depth"))
        return value_integer(spells(name, "depth"));
    if (spells(name, "length"))
        return value_integer((int64_t)loop->over.count);
    if (spells(name, "previtem") && index > 0)
        return loop->over.items[index - 1];
    if (spells(name, "nextitem") && after > 0)
        return loop->over.items[index + 1];
    return value_undefined(name);
}

static const Value *member(Run *run, Value owner, Value key) {
    return owner.kind == VALUE_DICT || owner.kind == VALUE_NAMESPACE ? dict_find(run, owner.dict, key) : NULL;
}

Value value_attribute(Run *run, Value owner, Str name) {
    if (owner.kind == VALUE_UNDEFINED)
        value_refuse(run, owner, "a value");
    const Builtin *method = builtin_find_method(owner.kind, name);
    if (method) {
        Value *self = RUN_NEW(run, Value, 1);
        *self = owner;
        return (Value){VALUE_BUILTIN, .builtin = method, .self = self};
    }
    if (owner.kind == VALUE_LOOP)
        return loop_attribute(owner.loop, name);
    const Value *found = member(run, owner, value_string(name));
    return found ? *found : value_undefined(name);
}

/* As value_elements, without the charge for visiting a whole list. */
static Values indexable(Run *run, Value sequence) {
    return sequence.kind == VALUE_LIST ? sequence.list : value_elements(run, sequence);
}

Value value_item(Run *run, Value owner, Value key) {
    const Value *found = member(run, owner, key);
    if (found)
        return *found;
    if (key.kind == VALUE_STRING || owner.kind == VALUE_UNDEFINED)
        return value_attribute(run, owner, key.string);
    if (is_sequence(owner) && value_is_whole(key)) {
        Values items = indexable(run, owner);
        int64_t index = key.integer < 0 ? key.integer + (int64_t)items.count : key.integer;
        if (index >= 0 && (size_t)index < items.count)
            return items.items[index];
    }
    return value_undefined(str_of("the item at that index"));
}

static int64_t slice_bound(Run *run, Value bound, int64_t count, int64_t step, int64_t otherwise) {
    if (!value_is_given(bound))
        return otherwise;
    int64_t index = value_need_integer(run, bound), lowest = step < 0 ? -1 : 0;
    return min_i64(max_i64(index < 0 ? index + count : index, lowest), count + lowest);
}

Value value_slice(Run *run, Value sequence, Value start, Value stop, Value step) {
    if (!is_sequence(sequence))
        value_refuse(run, sequence, "a string or a list to slice");
    Values all = indexable(run, sequence), kept = {0};
    int64_t count = (int64_t)all.count;
    int64_t stride =
        value_is_given(step) ? min_i64(max_i64(value_need_integer(run, step), -count - 1), count + 1) : 1;
    if (stride == 0)
        run_fail(run, "a slice's step cannot be zero");
    int64_t at = slice_bound(run, start, count, stride, stride < 0 ? count - 1 : 0);
    int64_t end = slice_bound(run, stop, count, stride, stride < 0 ? -1 : count);
    size_t mark = run->out->size;
    for (; stride < 0 ? at > end : at < end; at += stride)
        if (sequence.kind == VALUE_STRING)
            run_write(run, all.items[at].string);
        else
            values_push(run, &kept, all.items[at]);
    return sequence.kind == VALUE_STRING ? value_string(run_take(run, mark))
                                         : value_list(kept, sequence.flavour);
}
