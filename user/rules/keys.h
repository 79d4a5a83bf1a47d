/* The keys of each kind of section. One table drives the file, the flags, the help and printing. */
#pragma once

#include "rules/model.h"

enum section_kind {
    SECTION_GLOBAL,
    SECTION_RULE,
    SECTION_PLAN,
    SECTION_KINDS,
};

/* How a value divides into items. The forms from FORM_TEXTS on may be given more than once. */
enum value_form {
    FORM_SINGLE,
    FORM_TEXT,  /* the operator's own words */
    FORM_TEXTS, /* the same, one item each time */
    FORM_WORDS, /* separated by commas or spaces */
    FORM_NAMES, /* separated by commas, since they may hold spaces */
};

struct key_definition {
    const char *name;
    const char *placeholder;
    const struct value_type *type;
    size_t offset;
    const char *help;
    const char *fallback;     /* the default, where it depends on no other key */
    const char *const *words; /* of a keyword */
    u32 least;                /* of a number */
    u32 most;
};

/* One key's place in one section. */
struct field {
    const struct key_definition *key;
    void *value;
    struct pool *pool;
    const char *directory; /* where relative paths start */
};

struct value_type {
    size_t size;
    enum value_form form;
    int (*add)(const struct field *field, const char *item);
    /* Each item in turn as a new string, and NULL past the last. A single value is item 0. */
    char *(*item)(const struct field *field, size_t index);
};

/* Each table ends with a key that has no name. */
extern const struct key_definition *const section_keys[SECTION_KINDS];
extern const char *const section_names[];

/* NULL if this kind of section has no such key. */
const struct key_definition *key_find(enum section_kind kind, const char *name);

/* The key that `name` is probably a slip for, or NULL. */
const struct key_definition *key_nearest(enum section_kind kind, const char *name);

static inline bool key_repeats(const struct key_definition *key)
{
    return key->type->form >= FORM_TEXTS;
}

static inline bool key_is_free_text(const struct key_definition *key)
{
    return key->type->form == FORM_TEXT || key->type->form == FORM_TEXTS;
}
