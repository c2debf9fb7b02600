#include "data/jinja/parser.h"

static Node *parse_statement(Parser *parser);

static void close_tag(Parser *parser) {
    parser_take(parser, LEXEME_CLOSE, "the end of the tag");
}

static bool sees_end_of_body(const Parser *parser) {
    Str word = parser->at->next->text;
    return parser->at->kind == LEXEME_END ||
           (parser->at->kind == LEXEME_TAG_OPEN &&
            (str_starts_with(word, str_of("end")) || spells(word, "else") || spells(word, "elif")));
}

static Node *parse_statements(Parser *parser) {
    Node *first = NULL;
    run_enter(parser->run);
    for (Node **tail = &first; !sees_end_of_body(parser); tail = &(*tail)->next)
        *tail = parse_statement(parser);
    run_leave(parser->run);
    return first;
}

/* From the close of a block's tag up to the word of the tag that ends or divides the block. */
static Node *parse_body(Parser *parser) {
    parser_accept(parser, ":");
    close_tag(parser);
    Node *body = parse_statements(parser);
    parser->at = parser->at->next;
    return body;
}

/* The same, for a body that `break` and `continue` may or may not leave. */
static Node *parse_scoped_body(Parser *parser, bool is_loop) {
    bool was_in_loop = parser->in_loop;
    parser->in_loop = is_loop;
    Node *body = parse_body(parser);
    parser->in_loop = was_in_loop;
    return body;
}

static Node *parse_if(Parser *parser) {
    Node *first = NULL, **tail = &first;
    do {
        Node *branch = *tail = parser_node(parser, NODE_IF, parse_expressions(parser, false));
        branch->body = parse_body(parser);
        tail = &branch->otherwise;
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else"))
        *tail = parse_body(parser);
    parser_expect(parser, "endif");
    return first;
}

static Node *parse_name(Parser *parser, NodeKind kind, Node *owner) {
    Node *node = parser_node(parser, kind, owner);
    node->name = parser_take(parser, LEXEME_WORD, "a name");
    return node;
}

static Node *parse_targets(Parser *parser);

static Node *parse_target(Parser *parser) {
    if (parser_accept(parser, "(")) {
        run_enter(parser->run);
        Node *inner = parse_targets(parser);
        run_leave(parser->run);
        parser_expect(parser, ")");
        return inner;
    }
    Node *name = parse_name(parser, NODE_NAME, NULL);
    return parser_accept(parser, ".") ? parse_name(parser, NODE_ATTRIBUTE, name) : name;
}

static Node *parse_targets(Parser *parser) {
    Node *last = parse_target(parser);
    if (!parser_sees(parser, ","))
        return last;
    Node *tuple = parser_node(parser, NODE_TUPLE, NULL);
    tuple->list = last;
    while (parser_accept(parser, ","))
        last = last->next = parse_target(parser);
    return tuple;
}

static Node *parse_for(Parser *parser) {
    Node *node = parser_node(parser, NODE_FOR, parse_targets(parser));
    parser_expect(parser, "in");
    node->b = parse_expressions(parser, false);
    if (parser_accept(parser, "if"))
        node->c = parse_expression(parser);
    if (parser_accept(parser, "recursive"))
        run_fail(parser->run, "recursive loops are not supported");
    node->body = parse_scoped_body(parser, true);
    if (parser_accept(parser, "else"))
        node->otherwise = parse_body(parser);
    parser_expect(parser, "endfor");
    return node;
}

/* A block's text, through any filters that its tag names. */
static Node *parse_capture(Parser *parser, bool starts_with_filter, const char *ending) {
    Node *capture = parser_node(parser, NODE_CAPTURE, NULL);
    Node *value = starts_with_filter ? parse_filter(parser, capture) : capture;
    while (parser_accept(parser, "|"))
        value = parse_filter(parser, value);
    capture->body = parse_scoped_body(parser, false);
    parser_expect(parser, ending);
    return value;
}

static Node *parse_set(Parser *parser) {
    Node *node = parser_node(parser, NODE_SET, parse_targets(parser));
    node->b =
        parser_accept(parser, "=") ? parse_expressions(parser, true) : parse_capture(parser, false, "endset");
    return node;
}

static Node *parse_macro(Parser *parser) {
    Node *node = parse_name(parser, NODE_MACRO, NULL);
    parser_expect(parser, "(");
    for (Node **tail = &node->list; !parser_accept(parser, ")"); tail = &(*tail)->next) {
        if (node->list)
            parser_expect(parser, ",");
        *tail = parse_name(parser, NODE_NAME, NULL);
        if (parser_accept(parser, "="))
            (*tail)->a = parse_expression(parser);
    }
    node->body = parse_scoped_body(parser, false);
    parser_expect(parser, "endmacro");
    return node;
}

static Node *parse_tag(Parser *parser) {
    Str word = parser_take(parser, LEXEME_WORD, "the name of a tag");
    if (spells(word, "if"))
        return parse_if(parser);
    if (spells(word, "for"))
        return parse_for(parser);
    if (spells(word, "set"))
        return parse_set(parser);
    if (spells(word, "macro"))
        return parse_macro(parser);
    if (spells(word, "filter"))
        return parser_node(parser, NODE_PRINT, parse_capture(parser, true, "endfilter"));
    /* It marks the answer for transformers. We find answers from the messages, so only its text matters. */
    if (spells(word, "generation"))
        return parser_node(parser, NODE_PRINT, parse_capture(parser, false, "endgeneration"));
    if (!spells(word, "break") && !spells(word, "continue"))
        run_fail(parser->run, "the tag '%s' is not supported", run_quote(parser->run, word));
    if (!parser->in_loop)
        run_fail(parser->run, "'%s' is outside a loop", run_quote(parser->run, word));
    return parser_node(parser, spells(word, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
}

static Node *parse_statement(Parser *parser) {
    LexemeKind kind = parser->at->kind;
    Str text = parser_take(parser, kind, "a statement");
    if (kind == LEXEME_TEXT) {
        Node *constant = parser_node(parser, NODE_CONSTANT, NULL);
        constant->constant = value_string(text);
        return parser_node(parser, NODE_PRINT, constant);
    }
    Node *node = kind == LEXEME_TAG_OPEN ? parse_tag(parser)
                                         : parser_node(parser, NODE_PRINT, parse_expressions(parser, true));
    close_tag(parser);
    return node;
}

const Node *jinja_parse(Run *run, const Lexeme *lexemes) {
    Parser parser = {run, lexemes};
    Node *statements = parse_statements(&parser);
    parser.at = parser.at->next;
    run->line = parser.at->line;
    if (parser.at->kind != LEXEME_END)
        run_fail(run, "'%s' has no block to belong to", run_quote(run, parser.at->text));
    return statements;
}
