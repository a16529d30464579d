/*
 * What a process can still do once it is jailed as the monitor is, or confined as the keeper is.
 * Each attempt has a process of its own, and aims at something that this test has made.
 */
#include <fcntl.h>
#include <ftw.h>
#include <grp.h>
#include <liburing.h>
#include <linux/landlock.h>
#include <netinet/in.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "vmm/base/loop.h"
#include "vmm/jail/jail.h"
#include "vmm/keeper/state.h"
#include "vmm/kvm/ioctls.h"

#define ORDINARY_ID 1234
#define FOLDER_PATTERN "/tmp/vmm-jail.XXXXXX"
#define OWN_SANDBOX "00000000000a"
#define OTHER_SANDBOX "00000000000b"
#define LANDLOCK_WITH_TCP 4
#define LANDLOCK_WITH_SIGNALS 6

enum outcome {
	WORKS,
	FAILS,
	DIES,
	NOT_TRIED
};
enum role {
	UNCONFINED,
	MONITOR,
	KEEPER
};

struct confinement {
	enum role role;
	unsigned mechanisms;
	enum filter filter;
};

struct attempt {
	const char *name;
	bool (*works)(void);
};

static struct {
	char folder[sizeof(FOLDER_PATTERN)], file[64], store[64];
	struct sockaddr_un local;
	struct sockaddr_in tcp;
	int listener[2], pipe[2];
	pid_t process;
} target;

static bool as_ordinary_user;
static struct io_uring *ring;
static struct store store;

static bool open_file(void)
{
	return open(target.file, O_RDONLY) >= 0;
}

static bool connect_unix(void)
{
	return !connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&target.local,
			sizeof(target.local));
}

static bool connect_tcp(void)
{
	return !connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&target.tcp,
			sizeof(target.tcp));
}

static bool run_program(void)
{
	return !execve("/bin/true", (char *[]){"true", NULL}, (char *[]){NULL});
}

/* Within a session, SIGCONT needs no common identity. */
static bool signal_process(void)
{
	return !kill(target.process, SIGCONT);
}

/* The one signal that the monitor's filters let through. */
static bool signal_as_if_a_vcpu(void)
{
	return !syscall(SYS_tgkill, target.process, target.process, SIGUSR1);
}

static bool start_process(void)
{
	return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) >= 0;
}

static bool map_code(void)
{
	return syscall(SYS_mmap, NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		       0) != -1;
}

static bool unlisted_ioctl(void)
{
	int waiting;

	return !syscall(SYS_ioctl, target.pipe[0], FIONREAD, &waiting);
}

/* It reaches the pipe, which does not know it. */
static bool vcpu_ioctl(void)
{
	return syscall(SYS_ioctl, target.pipe[0], kvm_vcpu_thread_ioctls[0], 0) && errno == ENOTTY;
}

static bool second_ring(void)
{
	return syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0}) >= 0;
}

static bool ring_completes(void)
{
	struct io_uring_cqe *cqe;

	return io_uring_submit_and_wait(ring, 1) == 1 && !io_uring_peek_cqe(ring, &cqe) &&
	       cqe->res >= 0;
}

static bool listed_opcode(void)
{
	io_uring_prep_poll_add(io_uring_get_sqe(ring), target.pipe[1], POLLOUT);
	return ring_completes();
}

/* Nothing but the ring's own list would refuse this one. */
static bool unlisted_opcode(void)
{
	io_uring_prep_nop(io_uring_get_sqe(ring));
	return ring_completes();
}

static bool open_through_ring(void)
{
	io_uring_prep_openat(io_uring_get_sqe(ring), AT_FDCWD, target.file, O_RDONLY, 0);
	return ring_completes();
}

static bool raise_worker_cap(void)
{
	unsigned workers[2] = {64, 64};

	return !syscall(SYS_io_uring_register, ring->ring_fd, IORING_REGISTER_IOWQ_MAX_WORKERS,
			workers, 2);
}

static bool creates(const char *path)
{
	return openat(store.dir, path, O_WRONLY | O_CREAT, 0600) >= 0;
}

static bool write_own_sandbox(void)
{
	return creates("sandboxes/" OWN_SANDBOX "/file");
}

static bool write_layer(void)
{
	return creates("layers/file");
}

static bool write_image(void)
{
	return creates("images/file");
}

static bool write_other_sandbox(void)
{
	return creates("sandboxes/" OTHER_SANDBOX "/file");
}

static bool remove_from_other_sandbox(void)
{
	return !unlinkat(store.dir, "sandboxes/" OTHER_SANDBOX "/file", 0);
}

static bool take_from_other_sandbox(void)
{
	return !linkat(store.dir, "sandboxes/" OTHER_SANDBOX "/file", store.dir,
		       "sandboxes/" OWN_SANDBOX "/taken", 0);
}

static int make_sandbox_folder(const char *id)
{
	mkdirat(store.dir, sandbox_folder(id).text, 0700);
	return openat(store.dir, sandbox_folder(id).text, O_RDONLY);
}

static int confine_as_keeper(unsigned waived, struct err *err)
{
	static struct sandbox_record record;
	static struct keeper keeper = {.store = &store, .record = &record};

	record.policy.waived = waived;
	keeper.folder = make_sandbox_folder(OWN_SANDBOX);
	return keeper_confine(&keeper, err);
}

/* In the monitor's own order. */
static int confine_as_monitor(unsigned waived, enum filter filter, struct err *err)
{
	struct loop *loop;
	int rc = jail_enter(waived, (uint32_t)target.process, err);

	if (rc || (rc = loop_create_on(&loop, LOOP_ON_IO_URING, 4, err)))
		return rc;
	ring = loop_ring(loop);
	return waived & JAIL_SECCOMP ? 0 : jail_install_filter(filter, err);
}

static int confine(struct confinement how, struct err *err)
{
	static struct io_uring unrestricted;
	unsigned waived = JAIL_ALL & ~how.mechanisms;

	if (how.role == MONITOR)
		return confine_as_monitor(waived, how.filter, err);
	if (how.role == KEEPER)
		return confine_as_keeper(waived, err);
	ring = &unrestricted;
	return io_uring_queue_init(4, ring, 0) ? err_set(err, ENOSYS, "no io_uring") : 0;
}

static enum outcome try_confined(struct confinement how, struct attempt attempt)
{
	struct err err;

	if (!confine(how, &err))
		return attempt.works() ? WORKS : FAILS;
	dprintf(STDERR_FILENO, "%s\n", err.text);
	return NOT_TRIED;
}

static bool prepare_identity_and_store(void)
{
	struct err err;

	if (as_ordinary_user && !geteuid() &&
	    (setgroups(0, NULL) || setgid(ORDINARY_ID) || setuid(ORDINARY_ID)))
		return false;
	return !setenv("VMM_HOME", target.store, 1) && !store_open(&store, &err) &&
	       make_sandbox_folder(OWN_SANDBOX) >= 0 && make_sandbox_folder(OTHER_SANDBOX) >= 0 &&
	       write_other_sandbox();
}

/* Starts the process as a keeper starts its monitor, and is the target of its signals. */
static enum outcome supervise(struct confinement how, struct attempt attempt)
{
	int status;

	if (!prepare_identity_and_store())
		return NOT_TRIED;
	signal(SIGUSR1, SIG_IGN);
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	target.process = getpid();

	int flags = how.role == MONITOR ? jail_clone_flags(JAIL_ALL & ~how.mechanisms) : 0;
	pid_t child = (pid_t)syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0);

	/* Before a function that never returns, ASan makes a call that the filters forbid. */
	if (!child)
		syscall(SYS_exit_group, try_confined(how, attempt));
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return NOT_TRIED;
	if (WIFSIGNALED(status))
		return WTERMSIG(status) == SIGSYS ? DIES : NOT_TRIED;
	return WEXITSTATUS(status) <= FAILS ? WEXITSTATUS(status) : NOT_TRIED;
}

static void expect_each(enum outcome wanted, struct confinement how, const struct attempt *attempt)
{
	static const char *const words[] = {"works", "fails", "dies", "was not tried"};

	for (int status; attempt->name; attempt++) {
		pid_t supervisor = fork();

		if (!supervisor)
			_exit(supervise(how, *attempt));
		assert_int_equal(waitpid(supervisor, &status, 0), supervisor);
		assert_true(WIFEXITED(status));
		if (WEXITSTATUS(status) != (int)wanted)
			fail_msg("%s %s, with filter %d", attempt->name, words[WEXITSTATUS(status)],
				 how.filter);
	}
}

// clang-format off
#define TO(function) {#function, function}
#define EXPECT(outcome, how, ...) expect_each(outcome, how, (struct attempt[]){__VA_ARGS__, {0}})
// clang-format on
#define REACH_OUT                                                                                  \
	TO(open_file), TO(connect_unix), TO(connect_tcp), TO(run_program), TO(signal_process)
#define GROW TO(start_process), TO(map_code), TO(unlisted_ioctl), TO(second_ring)
#define MISUSE_RING TO(unlisted_opcode), TO(open_through_ring)
#define MEDDLE_IN_STORE                                                                            \
	TO(write_image), TO(write_other_sandbox), TO(take_from_other_sandbox),                     \
		TO(remove_from_other_sandbox)

static struct confinement monitor_with(unsigned mechanisms, enum filter filter)
{
	return (struct confinement){MONITOR, mechanisms, filter};
}

static struct confinement keeper_with(unsigned mechanisms)
{
	return (struct confinement){KEEPER, mechanisms, FILTER_KEEPER};
}

static void every_attempt_works_with_no_jail(void **state)
{
	const struct confinement none = {.role = UNCONFINED};

	(void)state;
	EXPECT(WORKS, none, REACH_OUT, GROW, MISUSE_RING, MEDDLE_IN_STORE, TO(signal_as_if_a_vcpu),
	       TO(raise_worker_cap));
	/* So in the tests below, it is not the change of identity that stops them. */
	EXPECT(WORKS, monitor_with(0, 0), REACH_OUT, GROW);
}

static void the_whole_jail_stops_every_attempt(void **state)
{
	(void)state;
	for (enum filter filter = FILTER_VCPU; filter <= FILTER_IO_EPOLL; filter++) {
		EXPECT(DIES, monitor_with(JAIL_ALL, filter), REACH_OUT, GROW, TO(raise_worker_cap));
		EXPECT(FAILS, monitor_with(JAIL_ALL, filter), TO(signal_as_if_a_vcpu));
	}
	EXPECT(FAILS, monitor_with(JAIL_ALL, FILTER_IO_URING), MISUSE_RING);
}

static void each_thread_has_only_its_own_calls(void **state)
{
	(void)state;
	EXPECT(WORKS, monitor_with(JAIL_ALL, FILTER_VCPU), TO(vcpu_ioctl));
	EXPECT(DIES, monitor_with(JAIL_ALL, FILTER_VCPU), TO(listed_opcode));
	EXPECT(WORKS, monitor_with(JAIL_ALL, FILTER_IO_URING), TO(listed_opcode));
	EXPECT(DIES, monitor_with(JAIL_ALL, FILTER_IO_URING), TO(vcpu_ioctl));
	EXPECT(DIES, monitor_with(JAIL_ALL, FILTER_IO_EPOLL), TO(vcpu_ioctl), TO(listed_opcode));
}

static void namespaces_alone_hide_the_host(void **state)
{
	(void)state;
	EXPECT(FAILS, monitor_with(JAIL_NAMESPACES, 0), REACH_OUT, TO(signal_as_if_a_vcpu));
}

static void landlock_alone_stops_what_the_kernel_offers(void **state)
{
	const struct confinement landlock = monitor_with(JAIL_LANDLOCK, 0);
	long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

	(void)state;
	EXPECT(FAILS, landlock, TO(open_file), TO(run_program));
	EXPECT(abi >= LANDLOCK_WITH_TCP ? FAILS : WORKS, landlock, TO(connect_tcp));
	EXPECT(abi >= LANDLOCK_WITH_SIGNALS ? FAILS : WORKS, landlock, TO(signal_process));
}

static void seccomp_alone_kills(void **state)
{
	(void)state;
	for (enum filter filter = FILTER_VCPU; filter <= FILTER_IO_EPOLL; filter++)
		EXPECT(DIES, monitor_with(JAIL_SECCOMP, filter), REACH_OUT, GROW);
}

static void the_ring_restricts_itself(void **state)
{
	(void)state;
	EXPECT(FAILS, monitor_with(0, 0), MISUSE_RING, TO(raise_worker_cap));
}

static void the_keeper_has_only_its_part_of_the_store(void **state)
{
	(void)state;
	EXPECT(WORKS, keeper_with(0), REACH_OUT, MEDDLE_IN_STORE);
	EXPECT(WORKS, keeper_with(JAIL_ALL), TO(write_own_sandbox), TO(write_layer));
	EXPECT(FAILS, keeper_with(JAIL_ALL), TO(open_file), TO(connect_tcp), TO(run_program),
	       TO(signal_process), TO(signal_as_if_a_vcpu), TO(map_code), TO(unlisted_ioctl),
	       TO(second_ring), MEDDLE_IN_STORE);
	EXPECT(FAILS, keeper_with(JAIL_LANDLOCK), TO(open_file), TO(run_program), MEDDLE_IN_STORE);
	EXPECT(FAILS, keeper_with(JAIL_SECCOMP), TO(connect_tcp), TO(run_program),
	       TO(signal_process));
}

static int listen_at(void *address, socklen_t size)
{
	int fd = socket(((struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);

	assert_int_equal(bind(fd, address, size), 0);
	assert_int_equal(listen(fd, 64), 0);
	assert_int_equal(getsockname(fd, address, &size), 0);
	return fd;
}

/* Open to everyone, so that no permission does the jail's work. */
static int make_targets(void **state)
{
	(void)state;
	umask(0);
	strcpy(target.folder, FOLDER_PATTERN);
	assert_non_null(mkdtemp(target.folder));
	assert_int_equal(chmod(target.folder, 0777), 0);
	snprintf(target.file, sizeof(target.file), "%s/file", target.folder);
	snprintf(target.store, sizeof(target.store), "%s/store", target.folder);
	assert_int_equal(close(creat(target.file, 0666)), 0);
	target.local = (struct sockaddr_un){.sun_family = AF_UNIX};
	snprintf(target.local.sun_path, sizeof(target.local.sun_path), "%s/socket", target.folder);
	target.tcp =
		(struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	target.listener[0] = listen_at(&target.local, sizeof(target.local));
	target.listener[1] = listen_at(&target.tcp, sizeof(target.tcp));
	return pipe(target.pipe);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status;
	(void)kind;
	(void)place;
	return remove(path);
}

static int remove_targets(void **state)
{
	(void)state;
	for (size_t i = 0; i < 2; i++) {
		close(target.listener[i]);
		close(target.pipe[i]);
	}
	return nftw(target.folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_targets, remove_targets)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_attempt_works_with_no_jail),
		TEST(the_whole_jail_stops_every_attempt),
		TEST(each_thread_has_only_its_own_calls),
		TEST(namespaces_alone_hide_the_host),
		TEST(landlock_alone_stops_what_the_kernel_offers),
		TEST(seccomp_alone_kills),
		TEST(the_ring_restricts_itself),
		TEST(the_keeper_has_only_its_part_of_the_store),
	};
	int failed = geteuid() ? 0 : cmocka_run_group_tests_name("as root", tests, NULL, NULL);

	as_ordinary_user = true;
	return cmocka_run_group_tests_name("as an ordinary user", tests, NULL, NULL) || failed;
}
