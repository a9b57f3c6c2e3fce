// Makes the file calls of litmus programs, and prints the trees that they leave.
//
//   litmus run posix|disk CALL...   each call is "FOLDER VERB PATH OTHER OFFSET LENGTH FILL"
//   litmus show FOLDER...
//
// After each call it prints the call's errno. With `posix`, it also marks that moment on the timeline.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#define BYTES_MAX (1 << 20)
#define IS(word) (!strcmp(verb, word))

static _Alignas(4096) unsigned char buffer[BYTES_MAX];
// The path "T" stands for the folder's latest file with no name.
static int nameless[1000];

static int write_flags(const char *verb) {
    return (strstr(verb, "append") ? O_APPEND : 0) | (strstr(verb, "direct") ? O_DIRECT : 0) |
           (strstr(verb, "-dsync") ? O_DSYNC : 0) | (strstr(verb, "-sync") ? O_SYNC : 0);
}

static int map(int fd, const char *verb, long offset, long length, int fill) {
    struct stat status;
    fstat(fd, &status);
    if (offset >= status.st_size) return 0;
    if (offset + length > status.st_size) length = status.st_size - offset;
    char *bytes = mmap(0, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED) return -1;
    if (IS("store")) memset(bytes + offset, fill, length);
    else msync(bytes + offset / 4096 * 4096, length, MS_SYNC);
    return munmap(bytes, status.st_size);
}

static long on_file(int fd, const char *verb, long offset, long length, int fill) {
    struct iovec bytes = {memset(buffer, fill, length), length};
    if (IS("fsync")) return fsync(fd);
    if (IS("fdatasync")) return fdatasync(fd);
    if (IS("syncfs")) return syncfs(fd);
    if (IS("truncate")) return ftruncate(fd, offset);
    if (IS("allocate")) return fallocate(fd, 0, offset, length);
    if (IS("reserve")) return fallocate(fd, FALLOC_FL_KEEP_SIZE, offset, length);
    if (IS("punch")) return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, length);
    if (IS("zero")) return fallocate(fd, FALLOC_FL_ZERO_RANGE, offset, length);
    if (IS("store") || IS("msync")) return map(fd, verb, offset, length, fill);
    return pwritev2(fd, &bytes, 1, offset, IS("write-rwf") ? RWF_DSYNC : 0);
}

static long call(int folder, const char *verb, char *path, char *other, long offset, long length, int fill) {
    struct timespec times[2] = {{fill}, {fill}};
    int is_nameless = !strcmp(path, "T");
    if (IS("tmpfile")) return nameless[folder] = open(".", O_TMPFILE | O_RDWR, 0644);
    if (is_nameless) sprintf(path, "/proc/self/fd/%d", nameless[folder] ?: -1);
    if (IS("mkdir")) return mkdir(path, 0755);
    if (IS("symlink")) return symlink("nowhere/at/all", path);
    if (IS("link")) return linkat(AT_FDCWD, path, AT_FDCWD, other, is_nameless ? AT_SYMLINK_FOLLOW : 0);
    if (IS("remove")) return remove(path);
    if (IS("rename")) return rename(path, other);
    if (IS("exchange")) return renameat2(AT_FDCWD, path, AT_FDCWD, other, RENAME_EXCHANGE);
    if (IS("chmod")) return chmod(path, 0700 | fill % 64);
    if (IS("touch")) return utimensat(AT_FDCWD, path, times, 0);
    if (IS("setxattr")) return setxattr(path, "user.litmus", &(char){fill}, 1, 0);
    if (IS("removexattr")) return removexattr(path, "user.litmus");
    int only_syncs = IS("fsync") || IS("fdatasync") || IS("syncfs");
    int flags = IS("create") ? O_RDWR | O_CREAT | O_TRUNC : only_syncs ? O_RDONLY : O_RDWR | write_flags(verb);
    int fd = open(path, flags, 0644);
    if (fd < 0) return -1;
    long result = IS("create") ? 0 : on_file(fd, verb, offset, length, fill);
    int error = errno;
    close(fd);
    return errno = error, result;
}

// Prints "PATH INODE MODE TIME ATTRIBUTE", and for a file each run of equal bytes as "BYTE:COUNT".
static int show(const char *path, const struct stat *status, int kind, struct FTW *place) {
    unsigned char attribute = 0;
    lgetxattr(path, "user.litmus", &attribute, 1);
    printf("%s %lu %u %ld %d", path, status->st_ino, status->st_mode, status->st_mtime, attribute);
    if (S_ISREG(status->st_mode) && status->st_size) {
        int fd = open(path, O_RDONLY | O_NOATIME);
        long size = read(fd, buffer, BYTES_MAX);
        if (size != status->st_size) printf(" unreadable");
        for (long start = 0, end = 0; start < size; start = end) {
            while (end < size && buffer[end] == buffer[start]) end++;
            printf(" %d:%ld", buffer[start], end - start);
        }
        close(fd);
    }
    return puts("") < 0;
}

int main(int count, char **words) {
    umask(0);
    if (chdir("/data")) return 1;
    if (!strcmp(words[1], "show")) {
        for (int index = 2; index < count; index++)
            if (nftw(words[index], show, 8, FTW_PHYS)) return 1;
        return 0;
    }
    int marker = strcmp(words[2], "posix") ? -1 : open(".", O_TMPFILE | O_RDWR, 0600);
    setlinebuf(stdout);
    for (int index = 3; index < count; index++) {
        char verb[32], path[32], other[32], home[32];
        int folder, fill;
        long offset, length;
        if (sscanf(words[index], "%d %s %s %s %ld %ld %d", &folder, verb, path, other, &offset, &length, &fill) != 7) return 1;
        sprintf(home, "/data/%d", folder);
        if (chdir(home) && (mkdir(home, 0755) || chdir(home))) return 1;
        int error = call(folder, verb, path, other, offset, length, fill) < 0 ? errno : 0;
        if (marker >= 0) fsync(marker);
        printf("%d\n", error);
    }
    return 0;
}
