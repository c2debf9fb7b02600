/* Guesses how a text goes on from where it last said the same thing. Guesses are verified, so they cost only
 * time. */
#pragma once
#include "data/sequence.h"

/* The text's last `length` tokens also stand just before index `next`. Zero is no match. */
typedef struct {
    int64_t next, length;
} DraftMatch;

/* Call once for each token added to `text`. */
void draft_follow(DraftMatch *match, const TokenList *text);
/* How many tokens are worth guessing. With `rows_are_cheap` the device is waiting on memory, and a miss costs
 * little. */
int64_t draft_length(DraftMatch match, bool rows_are_cheap);
/* The guess for the token `ahead` places after the text's end, counting from 0. */
int32_t draft_token(DraftMatch match, const TokenList *text, int64_t ahead);
