/* The pre-tokenizer: cuts text into the words within which BPE merges. */
#pragma once
#include "data/tokenizer/pattern.h"

enum { SPLITTER_MAX_STEPS = 64 };

typedef struct SplitStep SplitStep;
typedef LIST(SplitStep) Splitter;

/* Where a piece lies, which decides whether it is given a leading space. */
typedef enum {
    PIECE_FIRST,     /* at the start of the text */
    PIECE_CONTINUES, /* at the start of text that continues other text */
    PIECE_LATER,
} PiecePlace;

/* One thread's use of a splitter. The caller frees the buffers. */
typedef struct {
    const Splitter *splitter;
    Matcher *matcher;
    void (*visit)(Str word, void *context);
    void *context;
    Text buffers[SPLITTER_MAX_STEPS];
} SplitRun;

/* `component` may be NULL or null. Free the splitter either way. */
bool splitter_read(Splitter *splitter, const json_t *component, Error *err);
void splitter_free(Splitter *splitter);
/* Visits the words of `text` in order. */
void splitter_run(SplitRun *run, Str text, PiecePlace place);
