/*
 * A program that notices whatever an attach could do to it.
 *
 * Usage: watchful FILE JOB...  Each job gets a thread, and the first the main one. FILE is mapped,
 * and holds 64-bit counts: of EINTRs, and then of each job's rounds. Any other harm aborts.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

enum { WAIT_MS = 20, OWN_ERRNO = 4242 };
static const struct timespec WAIT = {0, WAIT_MS * 1000000};
static _Atomic uint64_t *counts;
static _Atomic int is_ending;
static int empty_epoll, quiet_socket[2], semaphore;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Checks a wait that should have timed out, with this error or none. */
static void timed_out(long result, int error) {
    if (result < 0 && errno == EINTR) {
        counts[0]++;
        nanosleep(&WAIT, NULL);
    } else {
        CHECK(error ? result < 0 && errno == error : result == 0 && errno == OWN_ERRNO);
    }
    errno = OWN_ERRNO;
}

static void wait_epoll(void) {
    struct epoll_event event;
    int64_t started = now();
    int result = epoll_wait(empty_epoll, &event, 1, WAIT_MS);
    CHECK(result < 0 || now() - started >= WAIT_MS * 1000000);
    timed_out(result, 0);
}

static void wait_sleep(void) { timed_out(nanosleep(&WAIT, NULL), 0); }

static void wait_poll(void) { timed_out(poll(NULL, 0, WAIT_MS), 0); }

static void wait_select(void) {
    timed_out(select(0, NULL, NULL, NULL, &(struct timeval){0, WAIT_MS * 1000}), 0);
}

static void wait_futex(void) {
    int word = 0;
    timed_out(syscall(SYS_futex, &word, 128 /* FUTEX_WAIT_PRIVATE */, 0, &WAIT, 0, 0), ETIMEDOUT);
}

static void wait_signal(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    timed_out(sigtimedwait(&set, NULL, &WAIT), EAGAIN);
}

static void wait_semaphore(void) {
    int result = semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &WAIT);
    while (is_ending)
        pause();
    timed_out(result, EAGAIN);
}

static void wait_socket(void) {
    char byte;
    timed_out(recv(quiet_socket[0], &byte, 1, 0), EAGAIN);
}

/* The call's mask differs from the thread's, which must come back. */
static void wait_masked(void) {
    sigset_t set;
    sigfillset(&set);
    sigdelset(&set, SIGUSR2);
    timed_out(ppoll(NULL, 0, &WAIT, &set), 0);
}

/* Fills registers, flags and the red zone with patterns, spins, and stores them again. */
static void spin(void) {
    static __thread _Alignas(64) unsigned char before[2048], after[2048];
    uint64_t wrong = 0, value = (uint64_t)now();
    for (size_t at = 0; at < sizeof before; at++)
        after[at] = before[at] = (unsigned char)(value + at * 7 + at / 64);
    /* The compiler uses only the first 16 vector registers, and saves none across calls. */
    int level = __builtin_cpu_supports("avx512f") ? 2 : __builtin_cpu_supports("avx") ? 1 : 0;
    __asm__ volatile(
        "lea -128(%%rsp), %%rsp\n"
        ".macro vectors op, reg, count, load, base\n"
        ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
        ".if \\n < \\count\n .if \\load\n \\op \\n*64(\\base), %%\\reg\\()\\n\n"
        ".else\n \\op %%\\reg\\()\\n, \\n*64(\\base)\n .endif\n .endif\n .endr\n .endm\n"
        ".macro all load, base\n"
        "cmp $1, %[level]\n jb 1f\n je 2f\n vectors vmovdqu64, zmm, 32, \\load, \\base\n jmp 3f\n"
        "2: vectors vmovdqu, ymm, 16, \\load, \\base\n jmp 3f\n"
        "1: vectors movdqu, xmm, 16, \\load, \\base\n 3:\n .endm\n"
        "all 1, %[before]\n"
        ".irp n,8,9,10,11,12,13,14,15\n lea \\n(%[value]), %%r\\n\n"
        "mov %%r\\n, 56-8*\\n(%%rsp)\n mov %%r\\n, -8-8*\\n(%%rsp)\n .endr\n"
        "fildll (%[before])\n mov $2000000, %%ecx\n std\n stc\n"
        "4: dec %%ecx\n jnz 4b\n"
        "cmc\n adc $0, %[wrong]\n"
        ".irp n,8,9,10,11,12,13,14,15\n lea \\n(%[value]), %%rcx\n xor %%rcx, %%r\\n\n or %%r\\n, %[wrong]\n"
        "mov 56-8*\\n(%%rsp), %%r\\n\n xor %%rcx, %%r\\n\n or %%r\\n, %[wrong]\n"
        "xor -8-8*\\n(%%rsp), %%rcx\n or %%rcx, %[wrong]\n .endr\n"
        "pushf\n pop %%rcx\n cld\n not %%rcx\n and $0x400, %%ecx\n or %%rcx, %[wrong]\n"
        "all 0, %[after]\n fistpll (%[after])\n"
        ".purgem all\n .purgem vectors\n lea 128(%%rsp), %%rsp"
        : [wrong] "+&a"(wrong)
        : [before] "S"(before), [after] "D"(after), [value] "d"(value), [level] "b"(level)
        : "rcx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2", "xmm3",
          "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
          "xmm15", "cc", "memory");
    CHECK(wrong == 0);
    CHECK(memcmp(before, after, sizeof before) == 0);
}

/* Spends nearly all its time inside malloc and free, and checks its objects. */
static void allocate(void) {
    static __thread size_t *kept[256];
    static __thread unsigned seed;
    for (int round = 0; round < 10000; round++) {
        seed = seed * 1103515245 + 12345;
        size_t at = seed >> 8 & 255;
        CHECK(!kept[at] || *kept[at] == at);
        free(kept[at]);
        CHECK(kept[at] = malloc(8 + (seed >> 16) % 4000));
        *kept[at] = at;
    }
    errno = OWN_ERRNO;
}

static void load(void) {
    void *library = dlopen("libresolv.so.2", RTLD_NOW);
    CHECK(library && dlclose(library) == 0);
    errno = OWN_ERRNO;
    wait_sleep();
}

static void branch(void) {
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        allocate();
        _exit(0);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    errno = OWN_ERRNO;
    wait_sleep();
}

static volatile sig_atomic_t received;

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    CHECK(info->si_value.sival_int == received);
    received++;
}

/* Another process sends numbered signals, which must all come, in order. */
static void receive(void) {
    static pid_t sender;
    if (!sender) {
        struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        pid_t parent = getpid();
        CHECK(sigaction(SIGRTMIN, &action, NULL) == 0 && (sender = fork()) >= 0);
        for (int sent = 0; sender == 0; usleep(1000)) {
            if (getppid() != parent)
                _exit(0);
            sent += sigqueue(parent, SIGRTMIN, (union sigval){sent}) == 0;
        }
    }
    sigset_t set;
    sigemptyset(&set);
    int known = received;
    CHECK(sigsuspend(&set) < 0 && errno == EINTR);
    counts[0] += received == known;
    errno = OWN_ERRNO;
}

static const struct job {
    const char *name;
    void (*round)(void);
    int waits;
} JOBS[] = {
    {"epoll", wait_epoll, 1},   {"sleep", wait_sleep, 1},         {"poll", wait_poll, 1},
    {"select", wait_select, 1}, {"futex", wait_futex, 1},         {"sigwait", wait_signal, 1},
    {"socket", wait_socket, 1}, {"semaphore", wait_semaphore, 1}, {"masked", wait_masked, 1},
    {"spin", spin, 0},          {"allocate", allocate, 0},        {"load", load, 0},
    {"fork", branch, 0},        {"signals", receive, 0},
};
static char **names;

static void *work(void *argument) {
    intptr_t index = (intptr_t)argument;
    const struct job *job = JOBS;
    while (strcmp(job->name, names[index]) != 0)
        CHECK(++job < JOBS + sizeof JOBS / sizeof *JOBS);
    stack_t alternate = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, stack;
    sigset_t mask, found;
    sigemptyset(&mask);
    sigemptyset(&found);
    CHECK(sigaltstack(&alternate, NULL) == 0 && pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0);
    /* Rounding towards zero. */
    unsigned control = (__builtin_ia32_stmxcsr() | 0x6000) & ~0x3fu;
    __builtin_ia32_ldmxcsr(control);
    for (errno = OWN_ERRNO;; counts[1 + index]++) {
        int64_t started = now();
        job->round();
        /* The kernel counts some time-outs in ticks. */
        CHECK(!job->waits || now() - started >= (WAIT_MS - 10) * 1000000);
        CHECK(errno == OWN_ERRNO && (__builtin_ia32_stmxcsr() & ~0x3fu) == control);
        CHECK(pthread_sigmask(SIG_BLOCK, NULL, &found) == 0 && memcmp(&mask, &found, 8) == 0);
        CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_sp == alternate.ss_sp && !stack.ss_flags);
        int state;
        CHECK(pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &state) == 0);
        CHECK(state == PTHREAD_CANCEL_ENABLE);
    }
    return NULL;
}

static void end(int number) {
    (void)number;
    is_ending = 1;
    semctl(semaphore, 0, IPC_RMID);
    _exit(0);
}

int main(int count, char **arguments) {
    CHECK(count > 2);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    int file = open(arguments[1], O_RDWR);
    counts = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(counts != MAP_FAILED && (empty_epoll = epoll_create1(0)) >= 0);
    CHECK((semaphore = semget(IPC_PRIVATE, 1, 0600)) >= 0);
    signal(SIGTERM, end);
    struct timeval timeout = {0, WAIT_MS * 1000};
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, quiet_socket) == 0);
    CHECK(setsockopt(quiet_socket[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    sigaddset(&set, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &set, NULL);
    names = arguments + 2;
    for (intptr_t index = 1; index < count - 2; index++)
        CHECK(pthread_create(&(pthread_t){0}, NULL, work, (void *)index) == 0);
    work(0);
}
