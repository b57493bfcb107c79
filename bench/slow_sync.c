/* Preloaded to imitate a slow disk: each sync takes DELAY_US microseconds longer. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) { usleep(DELAY_US); return syscall(SYS_fsync, file); }
int fdatasync(int file) { usleep(DELAY_US); return syscall(SYS_fdatasync, file); }
