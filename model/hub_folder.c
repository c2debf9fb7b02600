#include "model/hub.h"

/* Folders only; the hub client overrides it. */
__attribute__((weak)) bool hub_resolve(const char *name, HubFiles files, Path *folder, Error *err) {
    (void)files;
    *folder = path_format("%s", name);
    return folder_exists(name) || error_set(err, "%s is not a folder", name);
}
