/* `work sort N` and `work memory N` do N units of work. `work metrics SLOWDOWN` prints 50 costs
   with 0.5 to 5% of noise, one of them SLOWDOWN percent higher. `work neighbour 0` never ends. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#define CELLS (1 << 21)
static uint64_t cells[CELLS], state = 88172645463325252u;
static volatile uint64_t sink;

static uint64_t draw(void) {
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

static double uniform(void) { return ((draw() >> 11) + 1) / 9007199254740992.0; }

static int order(const void *a, const void *b) {
    return (*(uint64_t *)a > *(uint64_t *)b) - (*(uint64_t *)a < *(uint64_t *)b);
}

static void sort(long units) {
    while (units--) {
        for (int i = 0; i < 200; i++) cells[i] = draw();
        qsort(cells, 200, sizeof *cells, order);
    }
}

static void memory(long units) {
    uint64_t at = 0;
    for (long i = 0; i < 100 * units; i++) at = cells[(at + draw()) % CELLS];
    sink = at;
}

static void neighbour(void) {
    for (pid_t parent = getppid(); getppid() == parent;) {
        clock_t until = clock() + uniform() * 0.3 * CLOCKS_PER_SEC;
        void (*work)(long) = draw() % 2 ? sort : memory;
        while (clock() < until) work(20);
        usleep(uniform() * 300000);
    }
}

static void metrics(long slowdown) {
    for (int i = 0; i < 50; i++) {
        double normal = sqrt(-2 * log(uniform())) * cos(2 * M_PI * uniform());
        double level = 100 + (i == 49 ? slowdown : 0), noise = 0.005 + 0.045 * i / 49;
        printf("m%d=%f\n", i, level * exp(noise * normal));
    }
}

int main(int count, char **words) {
    if (count != 3) return 2;
    long units = atol(words[2]);
    int is_random = !strcmp(words[1], "neighbour") || !strcmp(words[1], "metrics");
    if (is_random && getrandom(&state, sizeof state, 0) < 0) return 1;
    if (!strcmp(words[1], "neighbour") || !strcmp(words[1], "memory"))
        for (int i = 0; i < CELLS; i++) cells[i] = i;
    if (!strcmp(words[1], "sort")) sort(units);
    if (!strcmp(words[1], "memory")) memory(units);
    if (!strcmp(words[1], "metrics")) metrics(units);
    if (!strcmp(words[1], "neighbour")) neighbour();
    return 0;
}
