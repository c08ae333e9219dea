/* A kernel has its code, its descriptor and a note, and one relocation, from the descriptor to the
 * code. That is too little to need a linker on the user's machine. What gets loaded is, byte for
 * byte, what `ld.lld -shared --hash-style=sysv -z norelro` would give. */
#include "compiler/targets/amd_linker.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/arithmetic.h"
#include "runtime/base/status.h"

enum { PAGE = 4096, RELOCATION_REL64 = 5, SEGMENTS = 7, DYNAMIC_ENTRIES = 6 };

/* After the null symbol, the code's and the descriptor's. */
enum { SYMBOLS = 3 };

/* ROCm's loader reads the symbols from SYMTAB, so they are there a second time. */
enum { NOTE = 1, DYNSYM, HASH, DYNSTR, RODATA, TEXT, DYNAMIC, SYMTAB, STRTAB, NAMES, SECTIONS };

static const char section_names[] = "\0.note\0.dynsym\0.hash\0.dynstr\0.rodata\0.text\0.dynamic\0"
                                    ".symtab\0.strtab\0.shstrtab";

typedef struct {
    const char *bytes;
    const Elf64_Shdr *sections;
    const Elf64_Shdr *copied[SECTIONS]; /* the sections that become NOTE, RODATA and TEXT */
    Elf64_Sym symbols[SYMBOLS];         /* with our section numbers */
    const char *names[SYMBOLS];
    size_t name_bytes;
    int code_symbol;
    Elf64_Rela relocation;
} kernel_object;

static int place_of(const Elf64_Shdr *section) {
    return section->sh_type == SHT_NOTE ? NOTE : section->sh_flags & SHF_EXECINSTR ? TEXT : RODATA;
}

static bool read_symbols(kernel_object *o, const Elf64_Shdr *table) {
    if (table->sh_size / sizeof(Elf64_Sym) != table->sh_info + SYMBOLS - 1)
        return false;
    const Elf64_Sym *globals = (const Elf64_Sym *)(o->bytes + table->sh_offset) + table->sh_info;
    o->name_bytes = 1;
    for (int i = 1; i < SYMBOLS; i++) {
        Elf64_Sym *symbol = &o->symbols[i];
        *symbol = globals[i - 1];
        if (symbol->st_shndx == SHN_UNDEF || symbol->st_shndx >= SHN_LORESERVE)
            return false;
        o->names[i] = o->bytes + o->sections[table->sh_link].sh_offset + symbol->st_name;
        symbol->st_name = (Elf64_Word)o->name_bytes;
        symbol->st_shndx = (Elf64_Section)place_of(&o->sections[symbol->st_shndx]);
        o->name_bytes += strlen(o->names[i]) + 1;
        if (symbol->st_shndx == TEXT && ELF64_R_SYM(o->relocation.r_info) == table->sh_info + i - 1)
            o->code_symbol = i;
    }
    return o->code_symbol != 0;
}

/* False if the object has anything else. */
static bool read_object(const Elf64_Ehdr *header, kernel_object *o) {
    o->bytes = (const char *)header;
    o->sections = (const Elf64_Shdr *)(o->bytes + header->e_shoff);
    const Elf64_Shdr *symbols = NULL;
    for (const Elf64_Shdr *s = o->sections; s < o->sections + header->e_shnum; s++) {
        if (s->sh_flags & SHF_ALLOC) {
            if (s->sh_flags & SHF_WRITE || o->copied[place_of(s)])
                return false;
            o->copied[place_of(s)] = s;
        } else if (s->sh_type == SHT_RELA) {
            if (s->sh_size != sizeof o->relocation || place_of(&o->sections[s->sh_info]) != RODATA)
                return false;
            memcpy(&o->relocation, o->bytes + s->sh_offset, sizeof o->relocation);
        } else if (s->sh_type == SHT_SYMTAB) {
            symbols = s;
        }
    }
    return o->copied[NOTE] && o->copied[RODATA] && o->copied[TEXT] && symbols &&
           ELF64_R_TYPE(o->relocation.r_info) == RELOCATION_REL64 && read_symbols(o, symbols);
}

typedef struct {
    Elf64_Word bucket_count, chain_count, buckets[SYMBOLS], chains[SYMBOLS];
} hash_table;

static Elf64_Shdr table(Elf64_Word type, Elf64_Xword flags, size_t each, size_t count, int link) {
    return (Elf64_Shdr){.sh_type = type,
                        .sh_flags = flags,
                        .sh_size = each * count,
                        .sh_link = (Elf64_Word)link,
                        .sh_info = type == SHT_DYNSYM || type == SHT_SYMTAB, /* the first global */
                        .sh_addralign = (Elf64_Xword)mx_min((int64_t)each, 8),
                        .sh_entsize = each > 1 ? each : 0};
}

/* Returns where the section headers go. */
static size_t lay_out(const kernel_object *o, Elf64_Shdr s[SECTIONS]) {
    s[DYNSYM] = table(SHT_DYNSYM, SHF_ALLOC, sizeof(Elf64_Sym), SYMBOLS, DYNSTR);
    s[HASH] = table(SHT_HASH, SHF_ALLOC, 4, sizeof(hash_table) / 4, DYNSYM);
    s[DYNSTR] = table(SHT_STRTAB, SHF_ALLOC, 1, o->name_bytes, 0);
    s[DYNAMIC] =
        table(SHT_DYNAMIC, SHF_ALLOC | SHF_WRITE, sizeof(Elf64_Dyn), DYNAMIC_ENTRIES, DYNSTR);
    s[SYMTAB] = table(SHT_SYMTAB, 0, sizeof(Elf64_Sym), SYMBOLS, STRTAB);
    s[STRTAB] = table(SHT_STRTAB, 0, 1, o->name_bytes, 0);
    s[NAMES] = table(SHT_STRTAB, 0, 1, sizeof section_names, 0);
    int64_t end = sizeof(Elf64_Ehdr) + SEGMENTS * sizeof(Elf64_Phdr), skipped = 0;
    const char *name = section_names;
    for (int i = 1; i < SECTIONS; i++) {
        if (o->copied[i])
            s[i] = *o->copied[i];
        if ((i == TEXT || i == DYNAMIC) && end % PAGE) /* other rights need another page */
            skipped += PAGE;
        name += strlen(name) + 1;
        s[i].sh_name = (Elf64_Word)(name - section_names);
        s[i].sh_offset = (Elf64_Off)mx_round_up(end, (int64_t)s[i].sh_addralign);
        s[i].sh_addr = s[i].sh_flags & SHF_ALLOC ? s[i].sh_offset + (Elf64_Addr)skipped : 0;
        end = (int64_t)(s[i].sh_offset + s[i].sh_size);
    }
    return (size_t)mx_round_up(end, 8);
}

static Elf64_Phdr segment(Elf64_Word type, Elf64_Word rights, Elf64_Shdr s, size_t alignment) {
    return (Elf64_Phdr){type,      rights,    s.sh_offset, s.sh_addr,
                        s.sh_addr, s.sh_size, s.sh_size,   alignment};
}

static void write_segments(char *file, const Elf64_Shdr s[SECTIONS]) {
    size_t at = sizeof(Elf64_Ehdr);
    Elf64_Shdr own = {.sh_offset = at, .sh_addr = at, .sh_size = SEGMENTS * sizeof(Elf64_Phdr)};
    Elf64_Shdr constants = {.sh_size = s[RODATA].sh_offset + s[RODATA].sh_size};
    Elf64_Phdr segments[SEGMENTS] = {
        segment(PT_PHDR, PF_R, own, 8),
        segment(PT_LOAD, PF_R, constants, PAGE),
        segment(PT_LOAD, PF_R | PF_X, s[TEXT], PAGE),
        segment(PT_LOAD, PF_R | PF_W, s[DYNAMIC], PAGE),
        segment(PT_DYNAMIC, PF_R | PF_W, s[DYNAMIC], 8),
        segment(PT_GNU_STACK, PF_R | PF_W, s[0], 0),
        segment(PT_NOTE, PF_R, s[NOTE], s[NOTE].sh_addralign),
    };
    memcpy(file + at, segments, sizeof segments);
}

/* System V's. */
static uint32_t hash_of(const char *name) {
    uint32_t hash = 0;
    for (; *name; name++) {
        hash = (hash << 4) + (unsigned char)*name;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    return hash;
}

static void write_symbols(char *file, kernel_object *o, const Elf64_Shdr s[SECTIONS]) {
    hash_table hashes = {.bucket_count = SYMBOLS, .chain_count = SYMBOLS};
    for (int i = 1; i < SYMBOLS; i++) {
        Elf64_Sym *symbol = &o->symbols[i];
        symbol->st_value += s[symbol->st_shndx].sh_addr;
        memcpy(file + s[DYNSTR].sh_offset + symbol->st_name, o->names[i], strlen(o->names[i]) + 1);
        Elf64_Word *bucket = &hashes.buckets[hash_of(o->names[i]) % SYMBOLS];
        hashes.chains[i] = *bucket;
        *bucket = (Elf64_Word)i;
    }
    Elf64_Dyn dynamic[DYNAMIC_ENTRIES] = {{DT_SYMTAB, {s[DYNSYM].sh_addr}},
                                          {DT_SYMENT, {sizeof(Elf64_Sym)}},
                                          {DT_STRTAB, {s[DYNSTR].sh_addr}},
                                          {DT_STRSZ, {s[DYNSTR].sh_size}},
                                          {DT_HASH, {s[HASH].sh_addr}}};
    const void *contents[SECTIONS] = {[DYNSYM] = o->symbols,
                                      [HASH] = &hashes,
                                      [DYNAMIC] = dynamic,
                                      [SYMTAB] = o->symbols,
                                      [STRTAB] = file + s[DYNSTR].sh_offset,
                                      [NAMES] = section_names};
    for (int i = 1; i < SECTIONS; i++)
        if (contents[i])
            memcpy(file + s[i].sh_offset, contents[i], s[i].sh_size);
}

/* Once the symbols have their addresses. */
static void write_kernel(char *file, const kernel_object *o, const Elf64_Shdr s[SECTIONS]) {
    for (int i = 1; i < SECTIONS; i++)
        if (o->copied[i])
            memcpy(file + s[i].sh_offset, o->bytes + o->copied[i]->sh_offset, s[i].sh_size);
    const Elf64_Rela *r = &o->relocation;
    Elf64_Addr distance = o->symbols[o->code_symbol].st_value + (Elf64_Addr)r->r_addend -
                          (s[RODATA].sh_addr + r->r_offset);
    memcpy(file + s[RODATA].sh_offset + r->r_offset, &distance, sizeof distance);
}

mxjit_status mx_amd_link(mx_bytes object, mx_bytes *binary) {
    kernel_object o = {0};
    if (!read_object(object.data, &o))
        return MX_FAIL(MXJIT_COMPILE_FAILED,
                       "LLVM's object file has more than one kernel's code and descriptor");
    Elf64_Shdr sections[SECTIONS] = {0};
    Elf64_Ehdr header = *(const Elf64_Ehdr *)object.data;
    header.e_type = ET_DYN;
    header.e_phoff = sizeof header;
    header.e_phentsize = sizeof(Elf64_Phdr);
    header.e_phnum = SEGMENTS;
    header.e_shoff = lay_out(&o, sections);
    header.e_shnum = SECTIONS;
    header.e_shstrndx = NAMES;
    size_t size = header.e_shoff + sizeof sections;
    char *file = calloc(size, 1);
    if (!file)
        return MX_OUT_OF_MEMORY();
    memcpy(file, &header, sizeof header);
    memcpy(file + header.e_shoff, sections, sizeof sections);
    write_segments(file, sections);
    write_symbols(file, &o, sections);
    write_kernel(file, &o, sections);
    *binary = (mx_bytes){file, size};
    return MXJIT_OK;
}
