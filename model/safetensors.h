/* The safetensors format. Data is read in pieces rather than mapped, so a model is never in memory twice. */
#pragma once
#include "base/file.h"
#include "base/json.h"

typedef struct {
    char *name;
    char dtype[16]; /* as the format spells it: F32, BF16 */
    int rank;
    int64_t rows, cols; /* the first dimension, and the product of the others */
    int64_t offset, bytes;
    int descriptor;
    const char *path;
} StoredTensor;

/* The tensors of one file or several. Zero is empty. */
typedef struct {
    LIST(StoredTensor) tensors;
    LIST(int) descriptors;
    StringList paths;
    json_t *metadata; /* of the last file; may be NULL */
} TensorStore;

/* Fails if the file is cut off, or its header does not fit its data. Close the store either way. */
bool tensor_store_add_file(TensorStore *store, const char *path, Error *err);
/* model.safetensors, or the shards that model.safetensors.index.json lists. */
bool tensor_store_add_model(TensorStore *store, const char *folder, Error *err);
void tensor_store_close(TensorStore *store);

const StoredTensor *tensor_store_find(const TensorStore *store, const char *name); /* NULL if absent */
bool stored_tensor_read(const StoredTensor *tensor, int64_t first_byte, int64_t bytes, void *out, Error *err);
/* Elements first.. of an F32, F16 or BF16 tensor. */
bool stored_tensor_read_floats(const StoredTensor *tensor, int64_t first, int64_t count, float *out,
                               Error *err);

/* To write a file: declare each tensor, open, write their data to the stream in the same order, and commit.
 */
typedef struct {
    json_t *header;
    int64_t data_bytes;
} TensorLayout;

/* `cols` is 0 for a vector. */
void tensor_layout_add(TensorLayout *layout, const char *name, const char *dtype, int64_t rows, int64_t cols);
/* Frees the layout. `metadata`, an object of strings, is optional. */
bool tensor_layout_open(TensorLayout *layout, json_t *metadata, const char *path, AtomicFile *file,
                        Error *err);
