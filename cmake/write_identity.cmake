# Writes OUTPUT, a header that names this generator by the contents of its sources and by
# LLVM_VERSION. Cache keys include the name, so a changed generator never meets a stale kernel.
cmake_minimum_required(VERSION 3.22)
file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/compiler/*.[ch] ${ROOT}/templates/*.[ch]
     ${ROOT}/compiler/*.lua ${ROOT}/schedules/*.lua ${ROOT}/runtime/*.[ch])
# A file counts unless it is known not to matter: host utilities shape neither code nor storage.
list(FILTER files EXCLUDE REGEX "^runtime/(host|reference|checkpoint|workload)/")
list(SORT files)

set(listing "")
foreach(name IN LISTS files)
  file(SHA256 ${ROOT}/${name} digest)
  string(APPEND listing "${digest} ${name}\n")
endforeach()
string(SHA256 digest "${listing}")
string(SUBSTRING ${digest} 0 32 digest)

file(CONFIGURE OUTPUT ${OUTPUT} @ONLY
     CONTENT "#define MX_GENERATOR_IDENTITY \"@digest@-llvm-@LLVM_VERSION@\"\n")
