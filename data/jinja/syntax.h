/* A parsed template. It never changes, so threads can share it. */
#pragma once
#include "data/jinja/lexer.h"
#include "data/jinja/operators.h"

/* Beside each kind: what it keeps in a Node. `list` and the bodies are chained through `next`. */
typedef enum {
    NODE_CONSTANT,  /* constant */
    NODE_NAME,      /* name */
    NODE_LIST,      /* list */
    NODE_TUPLE,     /* list */
    NODE_DICT,      /* list of keys and values in turn */
    NODE_ATTRIBUTE, /* a.name */
    NODE_ITEM,      /* a[b] */
    NODE_SLICE,     /* a[list], of three bounds */
    NODE_CALL,      /* a(list) */
    NODE_FILTER,    /* a | name(list), with its builtin if we have it */
    NODE_TEST,      /* a is name(list), likewise */
    NODE_NOT,       /* not a */
    NODE_AND,       /* a and b */
    NODE_OR,        /* a or b */
    NODE_OPERATION, /* a operation b */
    NODE_CHOICE,    /* b if a else c; c may be NULL */
    NODE_CAPTURE,   /* what body writes, as a string */
    NODE_PRINT,     /* {{ a }} */
    NODE_IF,        /* if a: body, else: otherwise */
    NODE_FOR,       /* for a in b if c: body, else: otherwise */
    NODE_SET,       /* set a = b */
    NODE_MACRO,     /* macro name(list): body; each parameter has a name, and maybe its default in a */
    NODE_BREAK,
    NODE_CONTINUE,
} NodeKind;

typedef struct Node Node;
struct Node {
    NodeKind kind;
    int line;
    Operator operation;
    Str name;
    Str keyword; /* set on an argument that is passed by name, or unpacked: "*" or "**" */
    Value constant;
    const Builtin *builtin;
    Node *a, *b, *c, *list, *body, *otherwise, *next;
};

/* The statements, in the run's pool. */
const Node *jinja_parse(Run *run, const Lexeme *lexemes);
void jinja_execute(Run *run, const Node *statements, const Dict *variables);
