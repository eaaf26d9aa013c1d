// Counts the distinct words of a generated text.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))
enum { WORDS = 400000, VOCABULARY = 30000, BUCKETS = 16384 };

struct entry { struct entry *next; char word[12]; int count; };
static struct entry *table[BUCKETS];
static int distinct;

APART static void next_word(char *word) {
    static unsigned state = 1;
    state = state * 1103515245 + 12345;
    for (unsigned n = (state >> 8) % VOCABULARY + 1000000; n; n /= 26) *word++ = 'a' + n % 26;
    *word = 0;
}

APART static unsigned hash(const char *word) {
    unsigned sum = 0;
    while (*word) sum = sum * 31 + *word++;
    return sum % BUCKETS;
}

APART static struct entry *find_entry(struct entry *entry, const char *word) {
    for (; entry; entry = entry->next) {
        int at = 0;
        while (word[at] && word[at] == entry->word[at]) at++;
        if (word[at] == entry->word[at]) break;
    }
    return entry;
}

APART static void count_word(const char *word) {
    struct entry **bucket = &table[hash(word)], *entry = find_entry(*bucket, word);
    if (!entry) {
        entry = calloc(1, sizeof *entry);
        strcpy(entry->word, word);
        entry->next = *bucket;
        *bucket = entry;
        distinct++;
    }
    entry->count++;
}

int main(void) {
    char word[12];
    for (int i = 0; i < WORDS; i++) {
        next_word(word);
        count_word(word);
    }
    printf("%d distinct words\n", distinct);
}
