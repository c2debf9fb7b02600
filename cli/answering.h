/* What `generate` and `chat` share: sampling options, and printing an answer as it grows. */
#pragma once
#include "cli/session.h"
#include "model/generate.h"

typedef struct {
    SessionOptions session;
    const char *system;
    int64_t max_new_tokens, top_k, seed;
    double temperature, top_p;
    bool no_drafts, ignore_eos;
} AnswerOptions;

extern const Option ANSWER_OPTIONS[];

/* All but the callbacks. */
GenerateSettings answer_settings(const AnswerOptions *options, const Session *session);
/* Holds the system message, if there is one. */
json_t *answer_new_conversation(const AnswerOptions *options);
void answer_add_message(json_t *messages, const char *role, Str content);
/* Prints the answer to one prompt as it is generated, and leaves its text in `answer`. */
bool answer_aloud(const Session *session, const TokenList *prompt, GenerateSettings settings, Text *answer,
                  Error *err);
