// Usage: mapped [msync]. Appends each line of input to /data/db through a shared mapping, and answers
// `ok`. It never syncs its debug log, which holds nothing of value.
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { SIZE = 4096 };

int main(int argc, char **argv) {
    char line[64], *db = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, open("/data/db", O_RDWR), 0);
    int debug = open("/data/debug.log", O_WRONLY | O_APPEND | O_CREAT, 0644);
    while (fgets(line, sizeof line, stdin)) {
        dprintf(debug, "a request\n");
        strcat(db, line);
        if (argc > 1 && msync(db, SIZE, MS_SYNC)) return 1;
        puts("ok");
    }
}
