/* What the parser of statements needs from the parser of expressions. */
#pragma once
#include "data/jinja/syntax.h"

typedef struct {
    Run *run;
    const Lexeme *at;
    bool in_loop;
} Parser;

Node *parser_node(Parser *parser, NodeKind kind, Node *a);
/* `text` is a word or a symbol. */
bool parser_sees(const Parser *parser, const char *text);
bool parser_accept(Parser *parser, const char *text);
void parser_expect(Parser *parser, const char *text);
Str parser_take(Parser *parser, LexemeKind kind, const char *wanted);

Node *parse_expression(Parser *parser);
/* One expression, or a tuple of them without brackets. `with_choice` allows `a if b else c`. */
Node *parse_expressions(Parser *parser, bool with_choice);
/* What follows the bar in `subject | name(arguments)`. */
Node *parse_filter(Parser *parser, Node *subject);
