#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

bool library_load(const char *const *sonames, const LibrarySymbol *symbols, size_t count, Error *err) {
    void *library = NULL;
    for (const char *const *soname = sonames; *soname && !library; soname++)
        library = dlopen(*soname, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(err, "%s", dlerror());
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return error_set(err, "%s", dlerror());
        memcpy(symbols[i].slot, &address, sizeof address);
    }
    return true;
}
