/* Cleanup that is tied to a scope. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CLEANUP(function) __attribute__((cleanup(function), unused))
#define AUTO_FREE CLEANUP(cleanup_free)     /* any pointer from malloc, or NULL */
#define AUTO_CLOSE CLEANUP(cleanup_close)   /* a descriptor, or a negative number */
#define AUTO_FCLOSE CLEANUP(cleanup_fclose) /* a FILE *, or NULL */

static inline void cleanup_free(void *pointer_variable)
{
    void *pointer;

    memcpy(&pointer, pointer_variable, sizeof(pointer));
    free(pointer);
}

static inline void cleanup_close(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

static inline void cleanup_fclose(FILE **stream)
{
    if (*stream)
        fclose(*stream);
}

/* Move a resource out of a variable that would clean it up. */
#define TAKE(pointer)                          \
    ({                                         \
        __typeof__(pointer) taken = (pointer); \
        (pointer) = NULL;                      \
        taken;                                 \
    })

static inline int take_fd(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}
