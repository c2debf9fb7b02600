/* Puts a file of the source tree into the binary. List it in cmake/embedded.cmake so that edits rebuild. */
#pragma once
#include "base/text.h"

/* Defines `static Str name(void)`; `path` is relative to the repository's root. */
#define EMBED_FILE(name, path)                                                                               \
    __asm__(".pushsection .rodata\n" #name "_start:\n.incbin \"" ALIGN_SOURCE_DIR "/" path "\"\n" #name      \
            "_end:\n.byte 0\n.popsection");                                                                  \
    extern const char name##_start[] __attribute__((visibility("hidden")));                                  \
    extern const char name##_end[] __attribute__((visibility("hidden")));                                    \
    static Str name(void) {                                                                                  \
        return (Str){name##_start, (size_t)((uintptr_t)name##_end - (uintptr_t)name##_start)};               \
    }
