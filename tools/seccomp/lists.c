#include "tools/seccomp/lists.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "vmm/kvm/ioctls.h"

// clang-format off
#define ANY(call) {#call, 0, 0, 0}
#define IF(call, argument, value) {#call, argument, UINT32_MAX, value}
#define IF_BITS(call, argument, mask, value) {#call, argument, mask, value}
#define END {NULL, 0, 0, 0}

#define GUARD_INSTALL 102 /* how glibc 2.42 guards a stack */

#define NEW_NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | \
			CLONE_NEWUTS | CLONE_NEWCGROUP)

static const struct allowed_call everyone[] = {
	ANY(read), ANY(write), ANY(close),
	/* The allocator and guest RAM. No memory can ever be made executable. */
	ANY(brk), IF_BITS(mmap, 2, PROT_EXEC, 0), ANY(munmap), ANY(mremap),
	ANY(futex),
	ANY(clock_gettime),			/* where the clock has no vDSO */
	ANY(rt_sigreturn), ANY(restart_syscall),
	ANY(exit_group),
	END,
};

static const struct allowed_call monitor_thread[] = {
	/* What pthread_kill needs for the next. */
	ANY(getpid), ANY(gettid), ANY(rt_sigprocmask),
	IF(tgkill, 2, SIGUSR1),			/* taking a vCPU out of the guest */
	ANY(timerfd_settime),			/* the serial port */
	/* vsock; a vCPU ends its streams on a reset. */
	ANY(epoll_ctl), ANY(shutdown), ANY(recvfrom),
	END,
};

static const struct allowed_call io_thread[] = {
	ANY(sendmsg), ANY(recvmsg),		/* the keeper, and vsock */
	ANY(epoll_create1), ANY(epoll_wait), ANY(epoll_pwait), ANY(sendto),
	ANY(poll), ANY(ppoll),
	ANY(getrandom),				/* virtio-rng */
	ANY(readv), ANY(writev),		/* the tap */
	ANY(pread64), ANY(pwritev),		/* layers */
	ANY(fallocate), ANY(ftruncate), ANY(fstatfs),
	IF(madvise, 2, MADV_POPULATE_WRITE), IF(madvise, 2, MADV_RANDOM),
	IF(madvise, 2, MADV_DONTNEED),		/* the balloon */
	END,
};

/* It can use its one ring, but can neither make another nor change that one's restrictions. */
static const struct allowed_call with_io_uring[] = {
	ANY(io_uring_enter),
	END,
};

static const struct allowed_call with_io_uring_at_boot[] = {
	ANY(io_uring_enter),
	IF_BITS(mprotect, 2, PROT_EXEC, 0),	/* recording a template's working set */
	END,
};

static const struct allowed_call with_epoll[] = {
	/* Threads for file I/O, but no process. */
	IF_BITS(clone, 0, CLONE_THREAD | NEW_NAMESPACES, CLONE_THREAD),
	IF_BITS(mprotect, 2, PROT_EXEC, 0), IF(madvise, 2, GUARD_INSTALL),
	ANY(set_robust_list), ANY(rseq), ANY(exit),
	ANY(preadv), ANY(fdatasync),
	END,
};

static const struct allowed_call keeper[] = {
	/* The store, as far as Landlock allows. */
	ANY(openat), ANY(newfstatat), ANY(fstat), ANY(faccessat), ANY(faccessat2), ANY(getdents64),
	ANY(readlinkat), ANY(symlinkat), ANY(linkat), ANY(renameat), ANY(renameat2), ANY(unlinkat),
	ANY(pread64), ANY(pwrite64), ANY(lseek), ANY(ftruncate), ANY(fsync), ANY(flock),
	/* Leases. F_SETOWN would let it signal any process. */
	IF(fcntl, 1, F_SETLEASE), IF(fcntl, 1, F_SETSIG), IF(fcntl, 1, F_GETFL),
	/* Clients and the monitor, but no network. */
	IF(socket, 0, AF_UNIX), IF(socketpair, 0, AF_UNIX), ANY(bind), ANY(listen), ANY(accept4),
	ANY(connect), ANY(shutdown), ANY(sendto), ANY(recvfrom), ANY(sendmsg), ANY(recvmsg),
	ANY(splice), ANY(poll), ANY(ppoll), ANY(clock_nanosleep),
	IF(setsockopt, 2, SO_LINGER),		/* resetting the client of a published port */
	/* Its children: the monitor, which it has a handle on, and a copy of itself for chores. */
	ANY(pidfd_send_signal), ANY(wait4), IF_BITS(clone, 0, NEW_NAMESPACES, 0), ANY(pipe2),
	ANY(set_robust_list), ANY(close_range), IF(setpriority, 1, 0), IF(prctl, 0, PR_SET_NAME),
	/* The thread that watches the host's lease. */
	ANY(rt_sigprocmask), ANY(rseq), ANY(exit),
	ANY(getrandom), ANY(getpid),
	ANY(sysinfo),				/* qsort asks how much memory there is */
	END,
};

static const struct allowed_call gateway[] = {
	/* Its own sockets are in the guest's namespace. The steward makes those for the host's. */
	IF(socket, 0, AF_INET), IF(socket, 0, AF_INET6), ANY(bind), ANY(connect), ANY(shutdown),
	ANY(setsockopt), ANY(getsockopt), ANY(getsockname),
	ANY(sendto), ANY(recvfrom), ANY(sendmsg), ANY(recvmsg), ANY(splice),
	ANY(epoll_ctl), ANY(epoll_wait), ANY(epoll_pwait), ANY(poll), ANY(ppoll),
	/* OpenSSL and c-ares; and the trusted roots, which it has open. */
	ANY(getrandom), ANY(getpid), ANY(sysinfo), ANY(gettimeofday), ANY(time),
	ANY(pread64), ANY(lseek),
	END,
};

static const struct allowed_call shared_mappings[] = {
	IF_BITS(mmap, 3, MAP_SHARED, MAP_SHARED),
	END,
};
// clang-format on

/*
 * A monitor that strays has been broken into, and dies. The keeper gets an error, so that it can
 * still report and clean up. So does the gateway, whose libraries try other calls, and do without.
 */
const struct filter_spec filter_specs[FILTER_COUNT] = {
	[FILTER_VCPU] = {{everyone, monitor_thread}, kvm_vcpu_thread_ioctls, SCMP_ACT_KILL_PROCESS},
	[FILTER_IO_URING] = {{everyone, monitor_thread, io_thread, with_io_uring},
			     kvm_io_thread_ioctls,
			     SCMP_ACT_KILL_PROCESS},
	[FILTER_IO_URING_AT_BOOT] = {{everyone, monitor_thread, io_thread, with_io_uring_at_boot},
				     kvm_io_thread_ioctls,
				     SCMP_ACT_KILL_PROCESS},
	[FILTER_IO_EPOLL] = {{everyone, monitor_thread, io_thread, with_epoll},
			     kvm_io_thread_ioctls,
			     SCMP_ACT_KILL_PROCESS},
	[FILTER_KEEPER] = {{everyone, keeper}, NULL, SCMP_ACT_ERRNO(EPERM)},
	[FILTER_GATEWAY] = {{everyone, gateway}, NULL, SCMP_ACT_ERRNO(EPERM)},
	[FILTER_NO_SHARED_MAPPINGS] = {{shared_mappings}, NULL, SCMP_ACT_ALLOW},
};
