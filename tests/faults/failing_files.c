/* Preloaded into a worker, this makes the C library fail on chosen files.
 *
 * A link in the folder $FAILING_FILES, with a file's name, makes calls on that file fail. The link's target is the
 * error's number. With a "!" after the number, the fault strikes once. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int fails(const char *path) {
    const char *folder = getenv("FAILING_FILES"), *name = path ? strrchr(path, '/') : NULL;
    char link[4096], target[16] = "";
    if (!folder || !name) return 0;
    snprintf(link, sizeof link, "%s%s", folder, name);
    if (readlink(link, target, sizeof target - 1) < 0 || (strchr(target, '!') && unlink(link))) return 0;
    errno = atoi(target);
    return 1;
}

#define WRAP(function, result, failure, parameters, arguments) \
    result function parameters { \
        return fails(path) ? failure : ((result (*) parameters) dlsym(RTLD_NEXT, #function)) arguments; \
    }

WRAP(open64, int, -1, (const char *path, int flags, int mode), (path, flags, mode))
WRAP(opendir, void *, NULL, (const char *path), (path))
WRAP(stat64, int, -1, (const char *path, void *status), (path, status))
WRAP(lstat64, int, -1, (const char *path, void *status), (path, status))
WRAP(__xstat64, int, -1, (int version, const char *path, void *status), (version, path, status))
WRAP(__lxstat64, int, -1, (int version, const char *path, void *status), (version, path, status))
