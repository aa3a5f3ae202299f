/* Allocates as fast as it can. Each argument is a step. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define THREADS 8
#define ROUNDS 50000
/* At half this size, chance would leave about one in ten million unsampled. */
#define BUFFER (16 << 20)
#define CROWD 300000

void *volatile sink;

void cycle(void) {
    void *volatile buffer = malloc(BUFFER);
    free(buffer);
}

void keep(void) { sink = malloc(BUFFER); }

void descend(int depth) {
    if (depth > 0) {
        descend(depth - 1);
        return;
    }
    for (int round = 1; round <= ROUNDS; round++) {
        cycle();
        if (round % (ROUNDS / 5) == 0) keep();
    }
}

void *work(void *unused) {
    descend(60);
    return unused;
}

/* 100 buffers, for a moment. */
void spike(void) {
    void *volatile buffers[100];
    for (int i = 0; i < 100; i++) buffers[i] = malloc(BUFFER);
    for (int i = 0; i < 100; i++) free(buffers[i]);
}

/* More objects at once than can wait to be read. */
void crowd(void) {
    static void *volatile objects[CROWD];
    for (int i = 0; i < CROWD; i++) objects[i] = malloc(64);
    for (int i = 0; i < CROWD; i++) free(objects[i]);
}

int main(int count, char **steps) {
    for (int at = 1; at < count; at++) {
        if (!strcmp(steps[at], "threads")) {
            pthread_t threads[THREADS];
            for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, NULL);
            for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        } else if (!strcmp(steps[at], "spike")) {
            spike();
        } else if (!strcmp(steps[at], "crowd")) {
            crowd();
        } else if (!strcmp(steps[at], "daemon")) {
            if (fork()) _exit(0);
        } else {
            char byte;
            if (write(1, "ready\n", 6) < 0 || read(0, &byte, 1) < 0) return 1;
        }
    }
    return 0;
}
