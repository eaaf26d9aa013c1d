/* Times one loop over a file's bytes: kernels NAME FILE. With no arguments, lists the names. */
#include <stdio.h>
#include <string.h>
#include <time.h>

static unsigned char data[1 << 24];

static unsigned long sum(size_t size) {
    unsigned long total = 0;
    for (size_t i = 0; i < size; i++) total += data[i];
    return total;
}

static unsigned long lines(size_t size) {
    unsigned long count = 0;
    for (size_t i = 0; i < size; i++) count += data[i] == '\n';
    return count;
}

static const struct {
    const char *name;
    unsigned long (*run)(size_t);
} kernels[] = {{"sum", sum}, {"lines", lines}};

static double now(void) {
    struct timespec at;
    clock_gettime(CLOCK_MONOTONIC, &at);
    return at.tv_sec + at.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    for (size_t k = 0; k < sizeof kernels / sizeof *kernels; k++) {
        if (argc < 3) {
            puts(kernels[k].name);
        } else if (!strcmp(argv[1], kernels[k].name)) {
            FILE *file = fopen(argv[2], "rb");
            if (!file) return perror(argv[2]), 1;
            size_t size = fread(data, 1, sizeof data, file);
            double start = now();
            unsigned long result = kernels[k].run(size);
            printf("result: %lu\ntook: %.9f s\n", result, now() - start);
        }
    }
}
