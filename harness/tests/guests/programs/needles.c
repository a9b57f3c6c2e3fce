// A store of keys and values. $FLAW names one narrow flaw, and with any other word there is none.
// It takes lines of "KEY VALUE", or with an argument prints what it holds.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define HAS(name) (!strcmp(getenv("FLAW"), name))

typedef struct { char key[24], value[36]; unsigned sum; } Record;
static Record table[8192];
static int keys, records, log_fd;

static unsigned sum_of(Record *record) {
    unsigned sum = 7;
    for (int at = 0; at < 60; at++) sum = sum * 31 + ((unsigned char *)record)[at];
    return sum;
}

static void remember(Record *record) {
    int at = 0;
    while (at < keys && strcmp(table[at].key, record->key)) at++;
    table[at] = *record, keys += at == keys;
}

static void sync_folder(void) {
    int fd = open("/data", O_RDONLY);
    fsync(fd), close(fd);
}

static void compact(int is_synced) {
    log_fd = open("/data/next", O_RDWR | O_CREAT | O_TRUNC, 0644);
    records = write(log_fd, table, keys * sizeof(Record)) / sizeof(Record);
    if (is_synced) fsync(log_fd);
    rename("/data/next", "/data/log"), sync_folder();
}

static void load(int is_dump) {
    Record record;
    ssize_t got;
    int count = 0, count_fd = open("/data/count", O_RDWR);
    log_fd = open("/data/log", O_RDWR);
    for (; (got = pread(log_fd, &record, 64, records * 64)) == 64 && record.sum == sum_of(&record); records++)
        remember(&record);
    if (got % 64) exit(3);
    if (pread(count_fd, &count, 4, 0) == 4 && count > records) exit(4);
    // Only a record that a power cut has turned into zeroes brings this repair about.
    if (got && HAS("in-recovery")) compact(0);
    if (!is_dump && keys && HAS("on-start")) compact(0);
    // After a kill, the last record that this counts may be unsynced.
    if (!is_dump && HAS("after-kill")) pwrite(count_fd, &records, 4, 0), fsync(count_fd);
    if (!HAS("shows-unsynced") && !HAS("after-kill")) fsync(log_fd);
    if (HAS("random-reads")) {
        unsigned short place;
        getrandom(&place, 2, 0), pread(open("/data/spare", O_RDONLY), &record, 1, place * 16);
    }
}

static void put(Record *record) {
    int step = HAS("split-write") && records == 77 ? 32 : 64;
    for (int done = 0; done < 64; done += step) pwrite(log_fd, (char *)record + done, step, records * 64 + done);
    records++, fsync(log_fd);
    if (HAS("late-compaction") && records == 300) compact(0);
    // Nothing reads this, so its 2^20 states need few recoveries.
    if (HAS("scratch")) {
        static char junk[20 * 512];
        int fd = open("/data/spare", O_WRONLY);
        memset(junk, records, sizeof junk), pwrite(fd, junk, sizeof junk, 0), fsync(fd), close(fd);
    }
}

int main(int argc, char **argv) {
    load(argc > 1);
    for (int at = 0; argc > 1 && at < keys; at++) printf("%s %s\n", table[at].key, table[at].value);
    for (Record it = {0}; argc == 1 && scanf("%23s %35s", it.key, it.value) == 2; it = (Record){0})
        it.sum = sum_of(&it), remember(&it), put(&it), puts("ok"), fflush(stdout);
}
