/* The Lua files of schedules/ and compiler/, which the build embeds. */
#ifndef MX_COMPILER_LUA_SCHEDULE_FILES_H
#define MX_COMPILER_LUA_SCHEDULE_FILES_H

/* The text of the file with this name, less its folder and ".lua". NULL if there is none. */
const char *mx_schedule_file_source(const char *name);

#endif
