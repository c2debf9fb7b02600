/* A base model often has rows for chat markers that it never trained: zero, or all but equal to each other.
 * At a fine-tuning rate they stay that way, and the model never learns to stop. */
#pragma once
#include "data/chat.h"
#include "model/model.h"

/* Notes each such row of the template's tokens, and gives the end token's a usable start. */
void untrained_tokens_repair(Model *model, const Chat *chat);
