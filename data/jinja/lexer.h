/* Template text as tokens, with comments gone and white space control applied. */
#pragma once
#include "data/jinja/run.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_PRINT_OPEN,
    LEXEME_TAG_OPEN,
    LEXEME_CLOSE,
    LEXEME_WORD,
    LEXEME_SYMBOL,
    LEXEME_STRING, /* without its quotes and escapes */
    LEXEME_INTEGER,
    LEXEME_FLOAT,
} LexemeKind;

typedef struct Lexeme {
    LexemeKind kind;
    int line;
    Str text;
    struct Lexeme *next; /* LEXEME_END is followed by itself */
} Lexeme;

/* The result lies in the run's pool, and does not point into `source`. */
const Lexeme *jinja_lex(Run *run, Str source);
