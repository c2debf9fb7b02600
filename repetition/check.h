/* Has a model answer the trials, and judges each answer. */
#pragma once
#include "data/tokenizer.h"
#include "model/generate.h"
#include "repetition/trials.h"

/* prompts[i] is trial i's. The callbacks of `settings` are ours to set. When interrupted, it fails after the
 * next answer. */
bool check_run(Trials *trials, const TokenList *prompts, Model *model, const Tokenizer *tokenizer,
               GenerateSettings settings, Error *err);
