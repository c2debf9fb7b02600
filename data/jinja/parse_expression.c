#include <errno.h>

#include "data/jinja/builtin.h"
#include "data/jinja/parser.h"

Node *parser_node(Parser *parser, NodeKind kind, Node *a) {
    Node *node = RUN_NEW(parser->run, Node, 1);
    *node = (Node){kind, parser->run->line, .a = a};
    return node;
}

static bool is_text(const Lexeme *lexeme, const char *text) {
    return (lexeme->kind == LEXEME_WORD || lexeme->kind == LEXEME_SYMBOL) && spells(lexeme->text, text);
}

bool parser_sees(const Parser *parser, const char *text) {
    return is_text(parser->at, text);
}

static Str advance(Parser *parser) {
    Str text = parser->at->text;
    parser->run->line = parser->at->line;
    parser->at = parser->at->next;
    return text;
}

__attribute__((noreturn)) static void unexpected(Parser *parser, const char *wanted) {
    run_fail(parser->run, "expected %s, but found '%s'", wanted, run_quote(parser->run, advance(parser)));
}

bool parser_accept(Parser *parser, const char *text) {
    bool found = parser_sees(parser, text);
    if (found)
        advance(parser);
    return found;
}

void parser_expect(Parser *parser, const char *text) {
    char wanted[32];
    if (parser_accept(parser, text))
        return;
    snprintf(wanted, sizeof wanted, "'%s'", text);
    unexpected(parser, wanted);
}

Str parser_take(Parser *parser, LexemeKind kind, const char *wanted) {
    if (parser->at->kind != kind)
        unexpected(parser, wanted);
    return advance(parser);
}

static Node *constant(Parser *parser, Value value) {
    Node *node = parser_node(parser, NODE_CONSTANT, NULL);
    node->constant = value;
    return node;
}

static Node *binary(Parser *parser, NodeKind kind, Node *a, Node *b) {
    Node *node = parser_node(parser, kind, a);
    node->b = b;
    return node;
}

static Node *operation(Parser *parser, Operator which, Node *a, Node *b) {
    Node *node = binary(parser, NODE_OPERATION, a, b);
    node->operation = which;
    return node;
}

/* Items up to `closer`, with commas between and maybe after. An item may be a chain of nodes. */
static Node *parse_items(Parser *parser, Node *(*parse_item)(Parser *), const char *closer) {
    Node *first = NULL, **tail = &first;
    while (!parser_sees(parser, closer)) {
        for (*tail = parse_item(parser); *tail;)
            tail = &(*tail)->next;
        if (!parser_accept(parser, ","))
            break;
    }
    parser_expect(parser, closer);
    return first;
}

static Node *parse_pair(Parser *parser) {
    Node *key = parse_expression(parser);
    parser_expect(parser, ":");
    key->next = parse_expression(parser);
    return key;
}

static Node *parse_argument(Parser *parser) {
    Str keyword = {0};
    if (parser_sees(parser, "*") || parser_sees(parser, "**")) {
        keyword = advance(parser);
    } else if (parser->at->kind == LEXEME_WORD && is_text(parser->at->next, "=")) {
        keyword = advance(parser);
        advance(parser);
    }
    Node *argument = parse_expression(parser);
    argument->keyword = keyword;
    return argument;
}

static Node *parse_number(Parser *parser) {
    bool is_float = parser->at->kind == LEXEME_FLOAT;
    const char *digits = run_quote(parser->run, advance(parser));
    errno = 0;
    Value number = is_float ? value_float(strtod(digits, NULL)) : value_integer(strtoll(digits, NULL, 10));
    if (errno)
        run_fail(parser->run, "the number %s is out of range", digits);
    return constant(parser, number);
}

static Node *parse_strings(Parser *parser) {
    size_t start = parser->run->out->size;
    while (parser->at->kind == LEXEME_STRING)
        run_write(parser->run, advance(parser));
    return constant(parser, value_string(run_take(parser->run, start)));
}

static Node *parse_word(Parser *parser) {
    Str word = parser_take(parser, LEXEME_WORD, "a value");
    if (spells(word, "true") || spells(word, "True"))
        return constant(parser, value_bool(true));
    if (spells(word, "false") || spells(word, "False"))
        return constant(parser, value_bool(false));
    if (spells(word, "none") || spells(word, "None"))
        return constant(parser, (Value){VALUE_NONE});
    Node *node = parser_node(parser, NODE_NAME, NULL);
    node->name = word;
    return node;
}

static Node *parse_primary(Parser *parser) {
    if (parser->at->kind == LEXEME_STRING)
        return parse_strings(parser);
    if (parser->at->kind == LEXEME_INTEGER || parser->at->kind == LEXEME_FLOAT)
        return parse_number(parser);
    if (parser_accept(parser, "(")) {
        Node *inner = parser_sees(parser, ")") ? parser_node(parser, NODE_TUPLE, NULL)
                                               : parse_expressions(parser, true);
        parser_expect(parser, ")");
        return inner;
    }
    bool is_list = parser_accept(parser, "[");
    if (!is_list && !parser_accept(parser, "{"))
        return parse_word(parser);
    Node *node = parser_node(parser, is_list ? NODE_LIST : NODE_DICT, NULL);
    node->list = parse_items(parser, is_list ? parse_expression : parse_pair, is_list ? "]" : "}");
    return node;
}

static Node *parse_bound(Parser *parser) {
    return parser_sees(parser, ":") || parser_sees(parser, "]") ? constant(parser, (Value){VALUE_NONE})
                                                                : parse_expression(parser);
}

static Node *parse_subscript(Parser *parser, Node *owner) {
    Node *first = parser_sees(parser, ":") ? parse_bound(parser) : parse_expression(parser);
    Node *node = binary(parser, NODE_ITEM, owner, first);
    if (parser_accept(parser, ":")) {
        *node = (Node){NODE_SLICE, node->line, .a = owner, .list = first};
        first->next = parse_bound(parser);
        parser_accept(parser, ":");
        first->next->next = parse_bound(parser);
    }
    parser_expect(parser, "]");
    return node;
}

static Node *parse_attribute(Parser *parser, Node *owner) {
    if (parser->at->kind == LEXEME_INTEGER)
        return binary(parser, NODE_ITEM, owner, parse_number(parser));
    Node *node = parser_node(parser, NODE_ATTRIBUTE, owner);
    node->name = parser_take(parser, LEXEME_WORD, "a name");
    return node;
}

static Node *parse_postfix(Parser *parser, Node *node) {
    for (;;) {
        if (parser_accept(parser, ".")) {
            node = parse_attribute(parser, node);
        } else if (parser_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (parser_accept(parser, "(")) {
            node = parser_node(parser, NODE_CALL, node);
            node->list = parse_items(parser, parse_argument, ")");
        } else {
            return node;
        }
    }
}

/* One that we lack fails only when reached, so that it cannot spoil chats that take another branch. */
Node *parse_filter(Parser *parser, Node *subject) {
    Node *node = parser_node(parser, NODE_FILTER, subject);
    node->name = parser_take(parser, LEXEME_WORD, "a filter");
    node->builtin = builtin_find_filter(node->name);
    if (parser_accept(parser, "("))
        node->list = parse_items(parser, parse_argument, ")");
    return node;
}

/* As in `x is divisibleby 3`. */
static bool sees_bare_argument(const Parser *parser) {
    if (parser->at->kind == LEXEME_WORD)
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") && !parser_sees(parser, "and");
    return parser->at->kind >= LEXEME_STRING || parser_sees(parser, "[") || parser_sees(parser, "{");
}

static Node *parse_test(Parser *parser, Node *subject) {
    bool negated = parser_accept(parser, "not");
    Node *node = parser_node(parser, NODE_TEST, subject);
    node->name = parser_take(parser, LEXEME_WORD, "a test");
    node->builtin = builtin_find(jinja_tests, node->name);
    if (parser_accept(parser, "("))
        node->list = parse_items(parser, parse_argument, ")");
    else if (sees_bare_argument(parser))
        node->list = parse_postfix(parser, parse_primary(parser));
    return negated ? parser_node(parser, NODE_NOT, node) : node;
}

static Node *parse_signed(Parser *parser) {
    bool minus = parser_accept(parser, "-");
    if (!minus && !parser_accept(parser, "+"))
        return parse_postfix(parser, parse_primary(parser));
    run_enter(parser->run);
    Node *operand = parse_signed(parser);
    run_leave(parser->run);
    return operation(parser, minus ? OPERATOR_SUBTRACT : OPERATOR_ADD, constant(parser, value_integer(0)),
                     operand);
}

static Node *parse_filtered(Parser *parser) {
    for (Node *node = parse_signed(parser);;)
        if (parser_accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
}

/* Loosest first. All of them group from the left, even the power. */
enum { LEVEL_COMPARE, LEVEL_SUM, LEVEL_JOIN, LEVEL_PRODUCT, LEVEL_POWER, LEVEL_COUNT };

static bool accept_operator(Parser *parser, int level, Operator *found) {
    static const struct {
        const char *text;
        int level;
    } operators[] = {
        [OPERATOR_EQUAL] = {"==", LEVEL_COMPARE},  [OPERATOR_UNEQUAL] = {"!=", LEVEL_COMPARE},
        [OPERATOR_LESS] = {"<", LEVEL_COMPARE},    [OPERATOR_AT_MOST] = {"<=", LEVEL_COMPARE},
        [OPERATOR_GREATER] = {">", LEVEL_COMPARE}, [OPERATOR_AT_LEAST] = {">=", LEVEL_COMPARE},
        [OPERATOR_IN] = {"in", LEVEL_COMPARE},     [OPERATOR_NOT_IN] = {"not", LEVEL_COMPARE},
        [OPERATOR_JOIN] = {"~", LEVEL_JOIN},       [OPERATOR_ADD] = {"+", LEVEL_SUM},
        [OPERATOR_SUBTRACT] = {"-", LEVEL_SUM},    [OPERATOR_MULTIPLY] = {"*", LEVEL_PRODUCT},
        [OPERATOR_DIVIDE] = {"/", LEVEL_PRODUCT},  [OPERATOR_FLOOR_DIVIDE] = {"//", LEVEL_PRODUCT},
        [OPERATOR_MODULO] = {"%", LEVEL_PRODUCT},  [OPERATOR_POWER] = {"**", LEVEL_POWER},
    };
    for (*found = 0; *found < COUNT_OF(operators); (*found)++)
        if (operators[*found].level == level && parser_accept(parser, operators[*found].text)) {
            if (*found == OPERATOR_NOT_IN)
                parser_expect(parser, "in");
            return true;
        }
    return false;
}

static Node *parse_arithmetic(Parser *parser, int level) {
    if (level == LEVEL_COUNT)
        return parse_filtered(parser);
    Node *node = parse_arithmetic(parser, level + 1);
    for (Operator found; accept_operator(parser, level, &found);)
        node = operation(parser, found, node, parse_arithmetic(parser, level + 1));
    return node;
}

/* a < b < c is a < b and b < c. */
static Node *parse_comparison(Parser *parser) {
    Node *left = parse_arithmetic(parser, LEVEL_SUM), *chain = NULL;
    for (Operator found; accept_operator(parser, LEVEL_COMPARE, &found);) {
        Node *link = operation(parser, found, left, parse_arithmetic(parser, LEVEL_SUM));
        chain = chain ? binary(parser, NODE_AND, chain, link) : link;
        left = link->b;
    }
    return chain ? chain : left;
}

static Node *parse_not(Parser *parser) {
    run_enter(parser->run);
    Node *node = parser_accept(parser, "not") ? parser_node(parser, NODE_NOT, parse_not(parser))
                                              : parse_comparison(parser);
    run_leave(parser->run);
    return node;
}

static Node *parse_and(Parser *parser) {
    Node *node = parse_not(parser);
    while (parser_accept(parser, "and"))
        node = binary(parser, NODE_AND, node, parse_not(parser));
    return node;
}

static Node *parse_or(Parser *parser) {
    Node *node = parse_and(parser);
    while (parser_accept(parser, "or"))
        node = binary(parser, NODE_OR, node, parse_and(parser));
    return node;
}

Node *parse_expression(Parser *parser) {
    run_enter(parser->run);
    Node *node = parse_or(parser);
    while (parser_accept(parser, "if")) {
        node = binary(parser, NODE_CHOICE, parse_or(parser), node);
        if (parser_accept(parser, "else"))
            node->c = parse_expression(parser);
    }
    run_leave(parser->run);
    return node;
}

Node *parse_expressions(Parser *parser, bool with_choice) {
    Node *(*parse_item)(Parser *) = with_choice ? parse_expression : parse_or;
    Node *last = parse_item(parser);
    if (!parser_sees(parser, ","))
        return last;
    Node *tuple = parser_node(parser, NODE_TUPLE, NULL);
    tuple->list = last;
    while (parser_accept(parser, ",") && parser->at->kind != LEXEME_CLOSE && !parser_sees(parser, ")"))
        last = last->next = parse_item(parser);
    return tuple;
}
