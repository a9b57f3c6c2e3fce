// Usage: indirect io_uring|aio|mmap. Writes numbered blocks of 1 MiB to /data/blocks in a way that
// returns no ENOSPC from any system call, and announces each as a crashfarm script does.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BLOCK = 1 << 20, BLOCKS = 14 };
static char data[BLOCK] __attribute__((aligned(4096)));
static sigjmp_buf after_bus_error;

static long by_io_uring(int file, long offset) {
    struct io_uring_params setup = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &setup), access = PROT_READ | PROT_WRITE;
    char *queues = mmap(0, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *request = mmap(0, 4096, access, MAP_SHARED, ring, IORING_OFF_SQES);
    *request = (struct io_uring_sqe){
        .opcode = IORING_OP_WRITE, .fd = file, .addr = (long)data, .len = BLOCK, .off = offset};
    *(unsigned *)(queues + setup.sq_off.tail) = 1;
    syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0);
    return ((struct io_uring_cqe *)(queues + setup.cq_off.cqes))->res;
}

static long by_aio(int file, long offset) {
    static aio_context_t context;
    if (!context) syscall(SYS_io_setup, 1, &context);
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = file,
                           .aio_buf = (long)data, .aio_nbytes = BLOCK, .aio_offset = offset};
    struct iocb *requests = &request;
    struct io_event done = {0};
    syscall(SYS_io_submit, context, 1, &requests);
    syscall(SYS_io_getevents, context, 1, 1, &done, 0);
    return done.res;
}

static void on_bus_error(int number) { siglongjmp(after_bus_error, number); }

static long by_mmap(int file, long offset) {
    signal(SIGBUS, on_bus_error);
    if (ftruncate(file, offset + BLOCK) || sigsetjmp(after_bus_error, 1)) return -1;
    memcpy(mmap(0, BLOCK, PROT_WRITE, MAP_SHARED, file, offset), data, BLOCK);
    return BLOCK;
}

int main(int count, char **arguments) {
    char way = arguments[count - 1][0];
    int file = open("/data/blocks", O_RDWR | O_CREAT | (way == 'm' ? 0 : O_DIRECT), 0644);
    for (long block = 0; block < BLOCKS; block++) {
        printf("@try b%ld 1\n", block);
        long written = (way == 'i' ? by_io_uring : way == 'a' ? by_aio : by_mmap)(file, block * BLOCK);
        puts(written == BLOCK && !fsync(file) ? "@ack" : "@fail");
        usleep(50000);
    }
}
