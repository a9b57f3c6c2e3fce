// One thread appends lines, and another syncs them in groups. With an argument, the second thread
// counts the lines only after its sync, and so acknowledges those that came during it.
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { LINES = 200 };
static _Atomic int appended;
static int log_file;

static void *append(void *unused) {
    for (int line = 0; line < LINES; line++) {
        dprintf(1, "@try:%d k%d v\n", line, line);
        dprintf(log_file, "k%d v\n", line);
        appended++;
        usleep(100);
    }
    return unused;
}

int main(int argc, char **argv) {
    pthread_t writer;
    log_file = open("/data/log", O_WRONLY | O_APPEND);
    pthread_create(&writer, 0, append, 0);
    for (int acked = 0; acked < LINES;) {
        int saved = appended;
        if (saved == acked) { usleep(50); continue; }
        if (fdatasync(log_file)) return 1;
        if (argc > 1) saved = appended;
        while (acked < saved) dprintf(1, "@ack:%d\n", acked++);
    }
    return 0;
}
