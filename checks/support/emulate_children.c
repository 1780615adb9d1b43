// Starts each ARM program under qemu-user, which by itself emulates only the process that it was given.
//
// The usual way, binfmt_misc, is a setting of the whole machine. This library is preloaded in its place. It is built
// for both processors, since an emulated test may start a native shell that starts an ARM program.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

enum { MAX_ARGUMENTS = 256 };

static int is_for_arm(const char *path) {
    Elf64_Ehdr header = {0};
    int file = access(path, X_OK) == 0 ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return 0;
    ssize_t len = read(file, &header, sizeof header);
    close(file);
    return len == sizeof header && memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_machine == EM_AARCH64;
}

// If `*path` is an ARM program, makes it the emulator's argument. `room` starts as all nulls.
static void emulate(const char **path, char *const **arguments, char *room[MAX_ARGUMENTS]) {
    if (!is_for_arm(*path)) return;
    char *const start[] = {EMULATOR, "-0", (*arguments)[0], (char *)*path};
    size_t count = sizeof start / sizeof *start;
    memcpy(room, start, sizeof start);
    for (char *const *argument = *arguments + 1; *argument; argument++) {
        if (count == MAX_ARGUMENTS - 1) __builtin_trap();
        room[count++] = *argument;
    }
    *path = EMULATOR;
    *arguments = room;
}

static __typeof__(execve) *real_execve;
static __typeof__(execvp) *real_execvp;
static __typeof__(posix_spawnp) *real_posix_spawnp;

// These are looked up at the start, because `dlsym` is not safe to call between a fork and an exec.
__attribute__((constructor)) static void find_real_functions(void) {
    real_execve = dlsym(RTLD_NEXT, "execve");
    real_execvp = dlsym(RTLD_NEXT, "execvp");
    real_posix_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
}

int execve(const char *path, char *const arguments[], char *const environment[]) {
    char *room[MAX_ARGUMENTS] = {0};
    emulate(&path, &arguments, room);
    return real_execve(path, arguments, environment);
}

int execvp(const char *path, char *const arguments[]) {
    char *room[MAX_ARGUMENTS] = {0};
    emulate(&path, &arguments, room);
    return real_execvp(path, arguments);
}

int posix_spawnp(pid_t *id, const char *path, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {
    char *room[MAX_ARGUMENTS] = {0};
    emulate(&path, &arguments, room);
    return real_posix_spawnp(id, path, actions, attributes, arguments, environment);
}
