// Usage: ways WAY right|wrong. Gives the file `db` the one block that the file `new` holds, in one of
// the many ways that Linux has. The right version makes that durable. The wrong one nearly does.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(is_so) ((is_so) ? (void)0 : (perror(#is_so), exit(1)))

enum { BLOCK = 4096 };
static char block[BLOCK] __attribute__((aligned(BLOCK)));
static int is_right, folder, source, db;

static int opened(const char *path, int flags) {
    int file = open(path, flags, 0644);
    MUST(file >= 0);
    return file;
}

static void put(int file) { MUST(pwrite(file, block, BLOCK, 0) == BLOCK); }

static void save(int file) { MUST(!fsync(file)); }

static void replace_db(void) {
    MUST(!rename("next", "db"));
    save(folder);
}

static char *mapped_store(void) {
    char *map = mmap(0, BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED, db, 0);
    MUST(map != MAP_FAILED);
    return memcpy(map, block, BLOCK);
}

static void *put_db(void *unused) { return put(db), unused; }

static void by_thread(void) {
    pthread_t thread;
    if (!is_right) save(db);
    MUST(!pthread_create(&thread, 0, put_db, 0) && !pthread_join(thread, 0));
    if (is_right) save(db);
}

static void by_child(void) {
    if (!fork()) put(opened("db", O_WRONLY)), _exit(0);
    MUST(wait(0) > 0);
    save(is_right ? db : source);
}

static void by_msync(void) { MUST(!msync(mapped_store(), BLOCK, is_right ? MS_SYNC : MS_ASYNC)); }

static void by_mapping_and_fsync(void) {
    char *map = mapped_store();
    if (is_right) save(db);
    MUST(!munmap(map, BLOCK));
}

static void by_direct(void) {
    put(opened("db", O_WRONLY | O_DIRECT));
    if (is_right) MUST(!fdatasync(db));
}

static void by_direct_dsync(void) { put(opened("db", O_WRONLY | O_DIRECT | (is_right ? O_DSYNC : 0))); }

// The wrong version has only the second block of `db` synced, which it writes as it was.
static void by_dsync(void) {
    int synced = opened("db", O_WRONLY | O_DSYNC);
    put(is_right ? synced : db);
    MUST(pread(db, block, BLOCK, BLOCK) == BLOCK && pwrite(synced, block, BLOCK, BLOCK) == BLOCK);
}

// Each of these three has an unsynced write beside a sync of a range. The wrong range is the second block.
static void by_long_write_and_dsync(void) {
    static char both[2 * BLOCK];
    MUST(pread(db, both, sizeof both, 0) == sizeof both);
    memcpy(both, block, BLOCK);
    MUST(pwrite(db, both, sizeof both, 0) == sizeof both);
    int at = is_right ? 0 : BLOCK;
    MUST(pwritev2(db, &(struct iovec){both + at, 1}, 1, at, RWF_DSYNC) == 1);
}

static void by_write_and_direct_dsync(void) {
    int at = is_right ? 0 : BLOCK;
    put(db);
    MUST(pread(db, block, BLOCK, at) == BLOCK);
    MUST(pwrite(opened("db", O_WRONLY | O_DIRECT | O_DSYNC), block, BLOCK, at) == BLOCK);
}

static void by_write_and_msync(void) {
    char *map = mmap(0, 2 * BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED, db, 0);
    put(db);
    MUST(!msync(map + (is_right ? 0 : BLOCK), 1, MS_SYNC));
}

// The kernel refuses to sync a descriptor with O_PATH.
static void by_path_only(void) {
    put(db);
    MUST(!fsync(opened("db", is_right ? O_RDONLY : O_PATH)) == is_right);
}

static void by_pwritev2(void) {
    MUST(pwritev2(db, &(struct iovec){block, BLOCK}, 1, 0, is_right ? RWF_DSYNC : 0) == BLOCK);
}

static int on_a_ring(struct io_uring_sqe request) {
    struct io_uring_params setup = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &setup), access = PROT_READ | PROT_WRITE;
    MUST(ring >= 0);
    char *queues = mmap(0, BLOCK, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    *(struct io_uring_sqe *)mmap(0, BLOCK, access, MAP_SHARED, ring, IORING_OFF_SQES) = request;
    *(unsigned *)(queues + setup.sq_off.tail) = 1;
    MUST(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0) == 1);
    return ((struct io_uring_cqe *)(queues + setup.cq_off.cqes))->res;
}

static void by_io_uring(void) {
    struct io_uring_sqe write = {.opcode = IORING_OP_WRITE, .fd = db, .addr = (long)block, .len = BLOCK};
    struct io_uring_sqe sync = {.opcode = IORING_OP_FSYNC, .fd = db};
    struct io_uring_sqe write_back = {.opcode = IORING_OP_SYNC_FILE_RANGE, .fd = db, .sync_range_flags = 7};
    MUST(on_a_ring(write) == BLOCK && !on_a_ring(is_right ? sync : write_back));
}

static void by_aio(void) {
    aio_context_t context = 0;
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_buf = (long)block, .aio_nbytes = BLOCK,
                           .aio_fildes = opened("db", O_WRONLY | O_DIRECT),
                           .aio_rw_flags = is_right ? RWF_DSYNC : 0};
    struct iocb *requests = &request;
    struct io_event done = {0};
    MUST(!syscall(SYS_io_setup, 1, &context) && syscall(SYS_io_submit, context, 1, &requests) == 1);
    MUST(syscall(SYS_io_getevents, context, 1, 1, &done, 0) == 1 && done.res == BLOCK);
}

static void by_tmpfile(void) {
    char path[32];
    int file = opened(".", O_TMPFILE | O_WRONLY);
    put(file);
    if (is_right) save(file);
    sprintf(path, "/proc/self/fd/%d", file);
    MUST(!linkat(AT_FDCWD, path, AT_FDCWD, "next", AT_SYMLINK_FOLLOW));
    replace_db();
}

static void by_hard_link(void) {
    MUST(!link("db", "alias"));
    put(opened("alias", O_WRONLY));
    MUST(!unlink("alias"));
    if (is_right) save(db);
    save(folder);
}

static void by_fallocate(void) {
    int file = opened("next", O_CREAT | O_WRONLY);
    MUST(!fallocate(file, 0, 0, BLOCK));
    save(file);
    put(file);
    if (is_right) save(file);
    replace_db();
}

static void by_exchange(void) {
    int file = opened("next", O_CREAT | O_WRONLY);
    put(file);
    if (is_right) save(file);
    MUST(!renameat2(AT_FDCWD, "next", AT_FDCWD, "db", RENAME_EXCHANGE) && !unlink("next"));
    save(folder);
}

static void by_copy_file_range(void) {
    MUST(copy_file_range(source, 0, db, 0, BLOCK, 0) == BLOCK);
    save(is_right ? db : source);
}

static void by_sendfile(void) {
    MUST(sendfile(db, source, 0, BLOCK) == BLOCK);
    save(is_right ? db : source);
}

static void by_sync(void) {
    if (!is_right) sync();
    put(db);
    if (is_right) sync();
}

static void by_syncfs(void) {
    put(db);
    MUST(!syncfs(is_right ? source : opened("/", O_RDONLY)));
}

#define WAY(name) if (!strcmp(argv[1], #name)) return by_##name(), 0

int main(int argc, char **argv) {
    MUST(argc == 3);
    is_right = !strcmp(argv[2], "right");
    folder = opened(".", O_RDONLY), source = opened("new", O_RDONLY), db = opened("db", O_RDWR);
    MUST(pread(source, block, BLOCK, 0) == BLOCK);
    WAY(thread); WAY(child); WAY(msync); WAY(mapping_and_fsync); WAY(direct); WAY(direct_dsync);
    WAY(dsync); WAY(pwritev2); WAY(io_uring); WAY(aio); WAY(tmpfile); WAY(hard_link); WAY(fallocate);
    WAY(exchange); WAY(copy_file_range); WAY(sendfile); WAY(sync); WAY(syncfs); WAY(path_only);
    WAY(long_write_and_dsync); WAY(write_and_direct_dsync); WAY(write_and_msync);
    return 2;
}
