#include "compiler/lua/vocabulary.h"

#include <ctype.h>
#include <lauxlib.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/lua/sandbox.h"
#include "runtime/base/arithmetic.h"

enum { MAX_NAME_LENGTH = 32, MAX_TYPOS = 2 };

void mx_vocabulary_add(mx_vocabulary *known, const char *name) {
    if (known->count < MX_MAX_KNOWN_NAMES)
        known->names[known->count++] = name;
}

bool mx_vocabulary_has(const mx_vocabulary *known, const char *name) {
    for (int i = 0; i < known->count; i++)
        if (strcmp(known->names[i], name) == 0)
            return true;
    return false;
}

/* Levenshtein's distance, without regard to case, between the starts of two names. */
static int64_t edit_distance(const char *a, const char *b) {
    int length = (int)strnlen(b, MAX_NAME_LENGTH);
    int64_t row[MAX_NAME_LENGTH + 1];
    for (int j = 0; j <= MAX_NAME_LENGTH; j++)
        row[j] = j;
    for (int i = 0; a[i] && i < MAX_NAME_LENGTH; i++) {
        int64_t diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            bool differ = tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]);
            int64_t replaced = diagonal + differ;
            diagonal = row[j];
            row[j] = mx_min(replaced, mx_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char *mx_push_advice(lua_State *L, const char *given, mx_vocabulary *known) {
    qsort((void *)known->names, (size_t)known->count, sizeof *known->names, compare_names);
    const char *nearest = NULL;
    int64_t fewest = mx_min(MAX_TYPOS, (int64_t)strlen(given) / 2) + 1;
    for (int i = 0; i < known->count; i++) {
        int64_t typos = edit_distance(given, known->names[i]);
        if (typos < fewest) {
            fewest = typos;
            nearest = known->names[i];
        }
    }
    if (nearest)
        return lua_pushfstring(L, "did you mean '%s'?", nearest);
    lua_pushliteral(L, "it has");
    for (int i = 0; i < known->count; i++) {
        lua_pushfstring(L, "%s %s", i ? "," : "", known->names[i]);
        lua_concat(L, 2);
    }
    return lua_tostring(L, -1);
}

const char *mx_key_name(lua_State *L, int index, const char *table) {
    if (lua_type(L, index) != LUA_TSTRING)
        mx_sandbox_fail(L, NULL, "%s has only named fields, and no %s as a key", table,
                        luaL_typename(L, index));
    return lua_tostring(L, index);
}
