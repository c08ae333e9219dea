/* The names that a script may use in some place, and what to say about one that it may not. */
#ifndef MX_COMPILER_LUA_VOCABULARY_H
#define MX_COMPILER_LUA_VOCABULARY_H

#include <lua.h>
#include <stdbool.h>

enum { MX_MAX_KNOWN_NAMES = 64 };

/* Starts zeroed, and borrows its names. */
typedef struct {
    int count;
    const char *names[MX_MAX_KNOWN_NAMES];
} mx_vocabulary;

/* Does nothing if it is full. */
void mx_vocabulary_add(mx_vocabulary *known, const char *name);
bool mx_vocabulary_has(const mx_vocabulary *known, const char *name);

/* Pushes the known name that is nearest to `given`, as "did you mean 'n'?", or else all of them. */
const char *mx_push_advice(lua_State *L, const char *given, mx_vocabulary *known);

/* In the sandbox: the key at `index`, which must be a string. `table` names its table in errors. */
const char *mx_key_name(lua_State *L, int index, const char *table);

#endif
