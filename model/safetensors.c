#include "model/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model/numerics.h"

enum { MAX_HEADER_BYTES = 100000000 };

/* 0 for a type that we never read. */
static int64_t element_size(const char *dtype) {
    static const struct {
        const char *name;
        int size;
    } types[] = {{"F32", 4}, {"I32", 4}, {"F16", 2}, {"BF16", 2}, {"I8", 1}, {"U8", 1}};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcmp(dtype, types[i].name) == 0)
            return types[i].size;
    return 0;
}

bool stored_tensor_read(const StoredTensor *tensor, int64_t first_byte, int64_t bytes, void *out,
                        Error *err) {
    INVARIANT(first_byte + bytes <= tensor->bytes);
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(tensor->descriptor, (char *)out + done, (size_t)(bytes - done),
                            tensor->offset + first_byte + done);
        if (got <= 0)
            return error_set(err, "cannot read %s: %s", tensor->path,
                             got ? strerror(errno) : "it is cut off");
        done += got;
    }
    return true;
}

static float f16_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7fff) << 13;
    bool finite = (half & 0x7c00) != 0x7c00;
    return bits_to_float(sign | (finite ? float_to_bits(bits_to_float(rest) * 0x1p112f) : rest | 0x7f800000));
}

bool stored_tensor_read_floats(const StoredTensor *tensor, int64_t first, int64_t count, float *out,
                               Error *err) {
    if (strcmp(tensor->dtype, "F32") == 0)
        return stored_tensor_read(tensor, 4 * first, 4 * count, out, err);
    bool bf16 = strcmp(tensor->dtype, "BF16") == 0;
    if (!bf16 && strcmp(tensor->dtype, "F16") != 0)
        return error_set(err, "%s: %s is %s; F32, F16 and BF16 weights are supported", tensor->path,
                         tensor->name, tensor->dtype);
    uint16_t *halves = memory_resize(NULL, (size_t)count, sizeof *halves);
    bool ok = stored_tensor_read(tensor, 2 * first, 2 * count, halves, err);
    int64_t read = ok ? count : 0;
#pragma omp simd
    for (int64_t i = 0; i < (bf16 ? read : 0); i++)
        out[i] = bf16_to_float(halves[i]);
    for (int64_t i = 0; i < (bf16 ? 0 : read); i++)
        out[i] = f16_to_float(halves[i]);
    free(halves);
    return ok;
}

/* `data` spans all that follows the header. */
static bool add_entry(TensorStore *store, const char *name, const json_t *entry, StoredTensor data,
                      Error *err) {
    const json_t *shape = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
    int64_t begin = json_integer_value(json_array_get(offsets, 0)),
            end = json_integer_value(json_array_get(offsets, 1));
    StoredTensor tensor = {.rank = (int)json_array_size(shape),
                           .rows = 1,
                           .cols = 1,
                           .descriptor = data.descriptor,
                           .path = data.path};
    snprintf(tensor.dtype, sizeof tensor.dtype, "%s", json_str(json_object_get(entry, "dtype")).data);
    int64_t size = element_size(tensor.dtype);
    bool valid = json_is_array(shape) && begin >= 0 && end >= begin;
    for (int i = 0; i < tensor.rank && valid; i++) {
        int64_t extent = json_integer_value(json_array_get(shape, (size_t)i)),
                *product = i ? &tensor.cols : &tensor.rows;
        valid = extent >= 0 && !__builtin_mul_overflow(*product, extent, product) &&
                !__builtin_mul_overflow(size, extent, &size);
    }
    if (!valid || (element_size(tensor.dtype) && size != end - begin))
        return error_set(err, "%s is damaged: the shape of %s does not match its size", data.path, name);
    if (end > data.bytes)
        return error_set(err, "%s is cut off: it ends %lld bytes before %s does. Download or copy it again",
                         data.path, (long long)(end - data.bytes), name);
    tensor.name = string_copy(name);
    tensor.offset = data.offset + begin;
    tensor.bytes = end - begin;
    LIST_PUSH(&store->tensors, tensor);
    return true;
}

/* Reads the header, and narrows `file` to the data behind it. */
static json_t *read_header(StoredTensor *file, Error *err) {
    uint64_t size = 0;
    char start[16] = "";
    if (!stored_tensor_read(file, 0, min_i64(file->bytes, sizeof start - 1), start, err))
        return NULL;
    memcpy(&size, start, sizeof size);
    if (strcmp(start, "version https:/") == 0) {
        error_write(err, false, "%s is a Git LFS pointer, not the weights; run `git lfs pull` there",
                    file->path);
        return NULL;
    }
    if (size > MAX_HEADER_BYTES || (int64_t)size + 8 > file->bytes) {
        error_write(err, false, "%s is cut off, or is not a safetensors file. Download or copy it again",
                    file->path);
        return NULL;
    }
    char *text = NEW(char, size);
    json_t *header = NULL;
    if (stored_tensor_read(file, 8, (int64_t)size, text, err) && !(header = json_loadb(text, size, 0, NULL)))
        error_write(err, false, "%s is damaged: its header is not JSON", file->path);
    free(text);
    file->offset = 8 + (int64_t)size;
    file->bytes -= file->offset;
    return header;
}

bool tensor_store_add_file(TensorStore *store, const char *path, Error *err) {
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0)
        LIST_PUSH(&store->descriptors, descriptor);
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return file_error(err, "read", path);
    LIST_PUSH(&store->paths, string_copy(path));
    StoredTensor data = {.bytes = status.st_size,
                         .descriptor = descriptor,
                         .path = store->paths.items[store->paths.count - 1]};
    json_t *header = read_header(&data, err), *entry;
    const char *name;
    bool ok = header != NULL;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0) {
            json_decref(store->metadata);
            store->metadata = json_incref(entry);
        } else {
            ok = ok && add_entry(store, name, entry, data, err);
        }
    }
    json_decref(header);
    return ok;
}

static bool add_shards(TensorStore *store, const char *folder, const char *index_path, Error *err) {
    json_t *index = json_read_object(index_path, err), *added = json_object(), *shard;
    const char *tensor;
    bool ok = index != NULL;
    json_object_foreach (json_object_get(index, "weight_map"), tensor, shard) {
        const char *name = json_str(shard).data;
        if (!ok || json_object_get(added, name))
            continue;
        json_object_set_new(added, name, json_true());
        ok = *name && !strchr(name, '/')
                 ? tensor_store_add_file(store, path_join(folder, name).text, err)
                 : error_set(err, "%s: \"%s\" is not a file in the model's folder", index_path, name);
    }
    json_decref(added);
    json_decref(index);
    return ok;
}

bool tensor_store_add_model(TensorStore *store, const char *folder, Error *err) {
    Path single = path_join(folder, "model.safetensors"),
         index = path_join(folder, "model.safetensors.index.json");
    if (file_exists(single.text))
        return tensor_store_add_file(store, single.text, err);
    if (file_exists(index.text))
        return add_shards(store, folder, index.text, err);
    if (file_exists(path_join(folder, "pytorch_model.bin").text) ||
        file_exists(path_join(folder, "pytorch_model.bin.index.json").text))
        return error_set(err, "%s has PyTorch .bin weights, which are not supported; save it as safetensors",
                         folder);
    return error_set(err, "%s has no model.safetensors", folder);
}

void tensor_store_close(TensorStore *store) {
    for (int64_t i = 0; i < store->tensors.count; i++)
        free(store->tensors.items[i].name);
    for (int64_t i = 0; i < store->descriptors.count; i++)
        close(store->descriptors.items[i]);
    free(store->tensors.items);
    free(store->descriptors.items);
    string_list_free(&store->paths);
    json_decref(store->metadata);
    *store = (TensorStore){0};
}

const StoredTensor *tensor_store_find(const TensorStore *store, const char *name) {
    for (int64_t i = 0; i < store->tensors.count; i++)
        if (strcmp(store->tensors.items[i].name, name) == 0)
            return &store->tensors.items[i];
    return NULL;
}

void tensor_layout_add(TensorLayout *layout, const char *name, const char *dtype, int64_t rows,
                       int64_t cols) {
    json_int_t begin = layout->data_bytes;
    layout->data_bytes += rows * max_i64(cols, 1) * element_size(dtype);
    if (!layout->header)
        layout->header = json_object();
    json_t *shape = json_pack(cols ? "[II]" : "[I]", (json_int_t)rows, (json_int_t)cols);
    json_object_set_new(layout->header, name,
                        json_pack("{ss so s[II]}", "dtype", dtype, "shape", shape, "data_offsets", begin,
                                  (json_int_t)layout->data_bytes));
}

bool tensor_layout_open(TensorLayout *layout, json_t *metadata, const char *path, AtomicFile *file,
                        Error *err) {
    json_t *all_metadata = json_pack("{ss}", "format", "pt"); /* transformers refuses a file without it */
    if (metadata)
        json_object_update(all_metadata, metadata);
    json_object_set_new(layout->header, "__metadata__", all_metadata);
    char *text = json_dumps(layout->header, JSON_COMPACT);
    json_decref(layout->header);
    *layout = (TensorLayout){0};
    bool ok = atomic_file_open(file, path, err);
    if (ok) {
        int64_t size = round_up((int64_t)strlen(text), 8);
        fwrite(&size, sizeof size, 1, file->stream);
        fprintf(file->stream, "%-*s", (int)size, text);
    }
    free(text);
    return ok;
}
