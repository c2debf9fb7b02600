/* A model's config.json, as transformers 4 or 5 writes it. What we would compute differently is refused by
 * name. */
#pragma once
#include "base/json.h"
#include "data/sequence.h"
#include "model/backend.h"

/* Rotations slower than `original_context / low_factor` positions a turn are divided by `factor`; those
 * faster than `original_context / high_factor` are left alone. Linear scaling divides them all, and has no
 * original_context. */
typedef struct {
    double factor, low_factor, high_factor, original_context;
} RopeScaling;

typedef struct {
    int64_t vocabulary, width, mlp_width, layers, context;
    AttentionShape attention;
    bool qkv_bias, tied;
    double norm_eps, rope_theta, init_std;
    RopeScaling rope_scaling;
    json_t *source;
} ModelConfig;

bool config_load(ModelConfig *config, const char *path, Error *err);
void config_free(ModelConfig *config);
/* The source file, changed to say that the weights are f32 and that these tokens end an answer. */
bool config_save(const ModelConfig *config, const TokenList *stop_tokens, const char *path, Error *err);

int64_t config_qkv_width(const ModelConfig *config);
/* Fills [positions, key_size] as the rope operation takes it. */
void config_rope_angles(const ModelConfig *config, float *angles, int64_t positions);
