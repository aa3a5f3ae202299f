/*
 * A process for `jeheap attach`. It allocates, sets itself up as its arguments say, and prints
 * "ready". Then it obeys each letter of its input, and prints "ready" again.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { BLOCK = 32 << 20 };
static void *volatile kept;

static void load_catalog(void) { kept = memset(malloc(2 * BLOCK), 1, 2 * BLOCK); }

static void fill_session(void) { kept = memset(malloc(BLOCK), 1, BLOCK); }

static void say_ready(void) {
    if (write(1, "ready\n", 6) != 6)
        abort();
}

static void obey(void) {
    char letter;
    /* An EINTR, or another errno, ends it with a failure. */
    for (say_ready(); errno = 4242, poll(&(struct pollfd){0, POLLIN, 0}, 1, -1) == 1; say_ready()) {
        if (errno != 4242)
            abort();
        if (read(0, &letter, 1) != 1)
            exit(0);
        if (letter == 's')
            fill_session();
        if (letter == 'm')
            memset(mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0), 1, BLOCK);
        if (letter == 'f')
            free(kept);
        if (letter == 'k' && fork() == 0) {
            fill_session();
            _exit(0);
        }
        if (letter == 'k')
            wait(NULL);
    }
    abort();
}

static void filter(int call, unsigned action) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) != 0)
        abort();
}

#ifdef ALLOWED
/* Kills the process for any call but those in ALLOWED and its own. */
static void allow_only(void) {
    int calls[] = {ALLOWED, SYS_poll, SYS_exit_group};
    enum { COUNT = sizeof calls / sizeof *calls };
    struct sock_filter code[COUNT + 3] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    for (int at = 0; at < COUNT; at++)
        code[1 + at] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[at], COUNT - at, 0);
    code[COUNT + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
    code[COUNT + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT + 3, code}) != 0)
        abort();
}
#endif

static void *filter_thread(void *unused) {
    filter(SYS_futex, SECCOMP_RET_KILL_PROCESS);
    obey();
    return unused;
}

static int obey_in_loader(struct dl_phdr_info *info, size_t size, void *data) {
    (void)info, (void)size, (void)data;
    obey();
    return 0;
}

static void obey_in_handler(int number) {
    (void)number;
    obey();
}

int main(int count, char **arguments) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    load_catalog();
    for (int at = 1; at < count; at++) {
#define IS(name) (strcmp(arguments[at], name) == 0)
        if (IS("child") && fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            pause();
        }
        if (IS("mild-filter"))
            filter(SYS_reboot, SECCOMP_RET_KILL_PROCESS);
        if (IS("deadly-filter"))
            filter(SYS_memfd_create, SECCOMP_RET_KILL_PROCESS);
        if (IS("thread-filter")) {
            pthread_create(&(pthread_t){0}, NULL, filter_thread, NULL);
            pause();
        }
        if (IS("no-descriptors"))
            setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
        if (IS("small-files"))
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096});
        if (IS("cancelled"))
            pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL), pthread_cancel(pthread_self());
        if (IS("in-loader"))
            dl_iterate_phdr(obey_in_loader, NULL);
        if (IS("in-handler")) {
            /* The fault is inside libc. */
            char *volatile nowhere = NULL;
            signal(SIGSEGV, obey_in_handler);
            return (int)strlen(nowhere);
        }
        if (IS("coroutine")) {
            static char stack[1 << 18];
            ucontext_t context;
            getcontext(&context);
            context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
            makecontext(&context, obey, 0);
            setcontext(&context);
        }
    }
#ifdef ALLOWED
    allow_only();
#endif
    obey();
}
