/* Moves a model's weights to and from a Hugging Face folder. */
#pragma once
#include "data/chat.h"
#include "model/model.h"

/* Fails, naming the tensor, unless the files hold exactly what the config describes. `hash`, which is
 * optional, gets a fingerprint of the values. */
bool weights_load(Model *model, const char *folder, uint64_t *hash, Error *err);
/* Matrices from a normal distribution of the config's initializer_range, gains of one and biases of zero. */
void weights_randomize(Model *model, uint64_t seed);
/* Writes a whole model folder: f32 weights, config, tokenizer, template and stop tokens. */
bool weights_save_folder(const Model *model, const Chat *chat, const char *folder, Error *err);
