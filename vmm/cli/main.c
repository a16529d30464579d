#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <unistd.h>

#include "guest/protocol.h"
#include "snapshot/archive.h"
#include "vmm/cli/cli.h"
#include "vmm/client/install.h"
#include "vmm/client/pool_dir.h"
#include "vmm/keeper/keeper.h"
#include "vmm/kvm/machine.h"
#include "vmm/protocol/vetting.h"

#define REMOTE_HELPER "bin/vmm-remote"

uint64_t program_started_ns;

static const struct command command_image_import = {
	.name = "image import",
	.summary = "Make an image from an OCI or Docker archive, or a root",
	.helper = "bin/vmm-image",
};

static const struct command command_image_pull = {
	.name = "image pull",
	.summary = "Make an image from one in a container registry",
	.helper = "bin/vmm-image",
};

static const struct command command_push = {
	.name = "push",
	.summary = "Copy a sandbox, snapshot or image to object storage",
	.helper = REMOTE_HELPER,
};

static const struct command command_pull = {
	.name = "pull",
	.summary = "Copy a sandbox, snapshot or image from object storage",
	.helper = REMOTE_HELPER,
};

static const struct command command_serve = {
	.name = "serve",
	.summary = "Serve E2B's API, for its SDKs",
	.helper = "bin/vmm-serve",
};

static const struct command command_bench = {
	.name = "bench",
	.summary = "Measure starts, snapshots, memory and throughput",
	.helper = "bin/vmm-bench",
};

static const struct command command_lab = {
	.name = "lab",
	.summary = "Run a command on an emulated host that has a working /dev/kvm",
	.helper = "bin/vmm-lab",
};

static const struct command *const commands[] = {
	&command_run,
	&command_create,
	&command_exec,
	&command_ps,
	&command_attach,
	&command_kill,
	&command_cp,
	&command_ls,
	&command_inspect,
	&command_logs,
	&command_audit,
	&command_stats,
	&command_update,
	&command_net,
	&command_port,
	&command_rm,
	&command_snapshot,
	&command_snapshot_ls,
	&command_snapshot_rm,
	&command_snapshot_export,
	&command_snapshot_import,
	&command_rollback,
	&command_fork,
	&command_pause,
	&command_resume,
	&command_diff,
	&command_pool,
	&command_pool_ls,
	&command_pool_rm,
	&command_gc,
	&command_image_import,
	&command_image_pull,
	&command_image_build,
	&command_image_ls,
	&command_image_rm,
	&command_push,
	&command_pull,
	&command_serve,
	&command_mcp,
	&command_boot,
	&command_doctor,
	&command_bench,
	&command_lab,
};

/* Lists the commands that start with `prefix`. */
static int print_overview(const char *prefix)
{
	printf("vmm runs unreviewed code in Linux microVMs that start from snapshots.\n\n"
	       "Usage: vmm COMMAND [OPTION]... [ARGUMENT]...\n\nCommands:\n");
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		if (!strncmp(commands[i]->name, prefix, strlen(prefix)))
			printf("  %-16s %s\n", commands[i]->name, commands[i]->summary);
	printf("\nEach has its own --help. State is kept in $VMM_HOME (default "
	       "~/.local/state/vmm).\n\nExample:\n  vmm image import root.tar python\n"
	       "  vmm run python -- python3 -c 'print(6*7)'\n");
	return 0;
}

static int print_version(void)
{
	printf("vmm %s (snapshot format %d, protocol %d)\n"
	       "export format %d, machine %d, agent revision %d\n",
	       VMM_VERSION, MANIFEST_VERSION, FRAME_VERSION, ARCHIVE_VERSION, MACHINE_VERSION,
	       AGENT_REVISION);
	return 0;
}

/* How many words of `argv` spell the command's name, or 0. */
static int words_matching(const struct command *command, char **argv)
{
	size_t len = strcspn(command->name, " ");

	if (strlen(argv[0]) != len || strncmp(argv[0], command->name, len) != 0)
		return 0;
	if (!command->name[len])
		return 1;
	return argv[1] && !strcmp(argv[1], command->name + len + 1) ? 2 : 0;
}

static int run_helper(const char *helper, char **argv, struct err *err)
{
	struct file_path program;
	int rc = install_path(helper, &program, err);

	if (rc)
		return rc;
	argv[0] = program.text;
	execv(program.text, argv);
	return err_sys(err, errno, "cannot run %s", program.text);
}

static int run_command(const struct command *command, char **argv, struct err *err)
{
	static struct arguments arguments;
	static struct client client;
	int rc = parse_arguments(command, argv, &arguments, err);

	if (rc)
		return rc < 0 ? rc : 0;
	client.keeper_main = keeper_main;
	if (!command->needs_no_store && (rc = store_open(&client.store, err)))
		return rc;
	/* What a killed keeper or manager has left behind. A start looks for itself, unless a pool
	 * serves it. */
	if (!command->is_timed && !command->needs_no_store) {
		sandbox_dir_sweep(&client.store);
		pool_dir_sweep(&client.store);
	} else if (command->is_timed && !(command->options & OPTIONS_SANDBOX)) {
		sandbox_dir_sweep_if_few(&client.store);
	}
	return command->run(&client, &arguments, err);
}

static bool is_help(const char *word)
{
	return !word || !strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help");
}

static bool is_for_a_bucket(const struct command *command, char **argv)
{
	if (command == &command_push || command == &command_pull)
		return true;
	if (command != &command_gc && command != &command_ls && command != &command_rm)
		return false;
	while (*argv && strncmp(*argv, "s3://", strlen("s3://")) != 0)
		argv++;
	return *argv;
}

static int dispatch(char **argv, struct err *err)
{
	const struct command *chosen = NULL;
	int words = 0;

	if (is_help(argv[0]))
		return print_overview("");
	if (!strcmp(argv[0], "--version"))
		return print_version();
	if (!strcmp(argv[0], VETTING_COMMAND))
		return keeper_vet_machine();
	for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
		int matching = words_matching(commands[i], argv);

		if (matching > words) {
			chosen = commands[i];
			words = matching;
		}
	}
	if (is_for_a_bucket(chosen, argv)) /* it needs the first word too */
		return run_helper(REMOTE_HELPER, argv - 1, err);
	if (chosen)
		return chosen->helper ? run_helper(chosen->helper, argv, err)
				      : run_command(chosen, argv + words, err);

	bool is_image = !strcmp(argv[0], "image");

	if (is_image && is_help(argv[1]))
		return print_overview("image");
	return err_set(err, EINVAL, "there is no command '%s%s' (see: vmm --help)",
		       is_image ? "image " : "", argv[is_image]);
}

/* Or a file of ours could become somebody's stdout. */
static void open_closed_standard_streams(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			_exit(EXIT_VMM_FAILED);
}

int main(int argc, char **argv)
{
	struct err err;

	if (argc < 1)
		return EXIT_VMM_FAILED;
	if (keeper_is_monitor(argv[0]))
		_exit(keeper_become_monitor(argv));
	program_started_ns = monotonic_ns();
	open_closed_standard_streams();
	signal(SIGXFSZ, SIG_IGN); /* a write past `ulimit -f` then fails like any other */

	int status = dispatch(argv + 1, &err);

	/* Locking the stream, and the C library's own exit, would each cost page faults. */
	if (((__fpending(stdout) && fflush(stdout)) || ferror_unlocked(stdout)) && status >= 0)
		status = err_sys(&err, errno, "cannot write the result");
	_exit(status < 0 ? err_report(&err) : status);
}
