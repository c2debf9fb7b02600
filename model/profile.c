#include "model/profile.h"

#include "base/memory.h"
#include "base/progress.h"

typedef struct {
    const char *name;
    double seconds;
    int64_t calls;
} Entry;

struct Profile {
    LIST(Entry) entries;
    int64_t running; /* index of the operation that was called last, or -1 */
    double since;
    Tensor probe; /* downloading it waits for the device */
};

void profile_start(Backend *backend) {
    Tensor probe = {.data = OP(backend, allocate, sizeof(float)), .dtype = DTYPE_F32, .rows = 1, .cols = 1};
    INVARIANT(probe.data);
    OP(backend, zero, probe);
    backend->profile = NEW(Profile, 1);
    *backend->profile = (Profile){.running = -1, .probe = probe};
}

void profile_mark(Backend *backend, const char *operation) {
    Profile *profile = backend->profile;
    float ignored;
    backend->ops->download(backend, &ignored, profile->probe);
    double now = clock_seconds();
    if (profile->running >= 0)
        profile->entries.items[profile->running].seconds += now - profile->since;
    profile->since = now;
    for (profile->running = 0; profile->running < profile->entries.count; profile->running++)
        if (strcmp(profile->entries.items[profile->running].name, operation) == 0)
            break;
    if (profile->running == profile->entries.count)
        LIST_PUSH(&profile->entries, (Entry){.name = operation});
    profile->entries.items[profile->running].calls++;
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const Entry *)a)->seconds, second = ((const Entry *)b)->seconds;
    return (first < second) - (first > second);
}

void profile_finish(Backend *backend) {
    Profile *profile = backend->profile;
    profile_mark(backend, "release");
    backend->ops->release(backend, profile->probe.data);
    backend->profile = NULL;
    Entry *entries = profile->entries.items, *end = entries + profile->entries.count;
    qsort(entries, (size_t)profile->entries.count, sizeof *entries, slowest_first);
    double total = 0;
    for (const Entry *entry = entries; entry < end; entry++)
        total += entry->seconds;
    for (const Entry *entry = entries; entry < end; entry++)
        note("profile    %-20s %9.3f s %5.1f%% %9lld calls", entry->name, entry->seconds,
             100 * entry->seconds / total, (long long)entry->calls);
    free(entries);
    free(profile);
}
