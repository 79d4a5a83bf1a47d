#include "rules/pool.h"

#include <sys/queue.h>

#include "rules/report.h"

struct block {
    LIST_ENTRY(block) link;
    max_align_t content[];
};

struct pool {
    LIST_HEAD(, block) blocks;
};

struct pool *pool_new(void)
{
    return must(calloc(1, sizeof(struct pool)));
}

void pool_free(struct pool *pool)
{
    for (struct block *block = LIST_FIRST(&pool->blocks), *next; block; block = next) {
        next = LIST_NEXT(block, link);
        free(block);
    }
    free(pool);
}

static void *resize(struct pool *pool, void *content, size_t size)
{
    struct block *block = NULL;

    if (content) {
        block = (struct block *)((char *)content - offsetof(struct block, content));
        LIST_REMOVE(block, link);
    }
    block = must(realloc(block, sizeof(*block) + size));
    LIST_INSERT_HEAD(&pool->blocks, block, link);
    return block->content;
}

char *pool_copy(struct pool *pool, const char *text)
{
    size_t size = strlen(text) + 1;

    return memcpy(resize(pool, NULL, size), text, size);
}

/* The capacity is the next power of two, so it need not be stored. */
void *pool_grow(struct pool *pool, void *items, size_t count, size_t item_size)
{
    if (count & (count - 1))
        return items;
    return resize(pool, items, larger(1, count * 2) * item_size);
}

void strings_add(struct pool *pool, struct strings *strings, const char *text)
{
    strings->items = pool_grow(pool, strings->items, strings->count, sizeof(*strings->items));
    strings->items[strings->count++] = pool_copy(pool, text);
}

bool strings_hold(const struct strings *strings, const char *text)
{
    for (size_t i = 0; i < strings->count; i++) {
        if (!strcmp(strings->items[i], text))
            return true;
    }
    return false;
}

void prefixes_add(struct pool *pool, struct prefixes *prefixes, struct prefix prefix)
{
    prefixes->items = pool_grow(pool, prefixes->items, prefixes->count, sizeof(prefix));
    prefixes->items[prefixes->count++] = prefix;
}
