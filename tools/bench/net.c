/* A guest's traffic to a server on the host's loopback, through the gateway or through QEMU. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/bench/bench.h"
#include "vmm/base/fd.h"
#include "vmm/net/layout.h"

#define QEMU_PORT 8000 /* in a namespace of its own, so it is free */

/* Both guests run this. The first exchange is not reported: it pays for touching fresh memory. */
static const char client[] =
	"import socket, struct, sys, time\n"
	"address = socket.gethostbyname(sys.argv[1]), int(sys.argv[2])\n"
	"size, runs = map(int, sys.argv[3:])\n"
	"data = memoryview(bytearray(256 << 10))\n"
	"def exchange(up, down):\n"
	"    began = time.monotonic_ns()\n"
	"    with socket.socket() as server:\n"
	"        server.connect(address)\n"
	"        server.sendall(struct.pack('<QQ', up, down))\n"
	"        while up:\n"
	"            up -= server.send(data[:up])\n"
	"        while down:\n"
	"            got = server.recv_into(data)\n"
	"            assert got, 'the reply was cut short'\n"
	"            down -= got\n"
	"    return time.monotonic_ns() - began\n"
	"exchange(min(size, 8 << 20), min(size, 8 << 20))\n"
	"kinds = (0, size), (size, 1), (0, 1)\n"
	"figures = [[exchange(*kind) for _ in range(runs)] for kind in kinds]\n"
	"for row in zip(*figures):\n"
	"    print('figures', *row)\n";

static const char *const transfers[] = {"download", "upload", "connect, ask and close"};

static int write_script(struct buf *script, const struct bench *bench, const char *host,
			uint16_t port, struct err *err)
{
	buf_printf(script, "python3 - %s %u %" PRIu64 " %" PRIu64 " <<'END'\n%sEND\n", host, port,
		   bench->transfer_bytes, bench->runs, client);
	return script->failed ? err_sys(err, ENOMEM, "cannot write the client") : 0;
}

static int take_figures(const struct bench *bench, struct buf *output, struct result *result,
			struct err *err)
{
	static const char mark[] = "figures ";
	uint64_t rows = 0;

	buf_append(output, "", 1);
	for (char *at = (char *)output->data; !output->failed && (at = strstr(at, mark)); rows++) {
		at += strlen(mark);
		for (size_t i = 0; i < ARRAY_LEN(transfers); i++)
			result_add(result, transfers[i], strtoull(at, &at, 10));
	}
	result->transfer_bytes = bench->transfer_bytes;
	return rows == bench->runs ? 0 : err_set(err, EPROTO, "the client's figures are missing");
}

/* `rule` may be NULL. */
static int launch_run(struct bench *bench, const char *rule, const char *const *command,
		      struct child *child, struct err *err)
{
	const char *const words[] = {"run", bench->image, rule ? "--allow" : NULL, rule, NULL};

	return vmm_launch(bench, words, true, command, child, err);
}

static int time_transfers(struct bench *bench, const char *rule, uint16_t port,
			  struct result *result, struct err *err)
{
	SCOPED_BUF script = {0};
	SCOPED_BUF output = {0};
	struct child child;
	int rc = write_script(&script, bench, NET_HOST_NAME, port, err);
	const char *const command[] = {"sh", "-c", (const char *)script.data, NULL};

	if (rc || (rc = launch_run(bench, rule, command, &child, err)))
		return rc;
	/* A failure to read shows as missing figures. */
	ignore_failure(fd_read_to_end(child.output, &output, GIB));
	rc = vmm_finish(&child, NULL, 0, err);
	return rc ? rc : take_figures(bench, &output, result, err);
}

/* The last two differ by the first connection, which waits for the gateway to start. */
static int time_starts(struct bench *bench, const char *rule, uint16_t port, struct result *result,
		       struct err *err)
{
	char connect[64];
	const struct {
		const char *name, *rule, *const *command;
	} starts[] = {
		{"run, with no rule", NULL, bench->command},
		{"run, with a rule", rule, bench->command},
		{"run bash, with a rule", rule, (const char *const[]){"bash", "-c", ":", NULL}},
		{"run bash, and connect", rule, (const char *const[]){"bash", "-c", connect, NULL}},
	};

	snprintf(connect, sizeof(connect), ": </dev/tcp/%d.0.0.1/%u", NET_HOST_FIRST_OCTET, port);
	for (uint64_t run = 0; run < bench->runs * ARRAY_LEN(starts); run++) {
		size_t i = run % ARRAY_LEN(starts);
		struct child child;

		usleep(SETTLE_US);

		uint64_t began = monotonic_ns();
		int rc = launch_run(bench, starts[i].rule, starts[i].command, &child, err);

		if (rc || (rc = vmm_finish(&child, NULL, 0, err)))
			return rc;
		result_add(result, starts[i].name, monotonic_ns() - began);
	}
	return 0;
}

int net_measure(struct bench *bench, struct err *err)
{
	struct result *result = result_begin(bench, NULL);
	uint16_t port = 0;
	pid_t server = net_server_start(&port, err);
	char rule[32];

	if (server < 0)
		return server;
	snprintf(rule, sizeof(rule), "127.0.0.1:%u", port);

	int rc = time_transfers(bench, rule, port, result, err);

	if (!rc)
		rc = time_starts(bench, rule, port, result, err);
	kill(server, SIGKILL);
	waitpid(server, NULL, 0);
	return rc;
}

static int serve_beside_qemu(struct err *err)
{
	uint16_t port = QEMU_PORT;
	int server = net_server_start(&port, err);

	return server < 0 ? server : 0;
}

int net_measure_qemu(struct bench *bench, struct err *err)
{
	struct result *result = result_begin(bench, NULL);
	SCOPED_BUF script = {0};
	SCOPED_BUF output = {0};
	int rc = write_script(&script, bench, QEMU_HOST, QEMU_PORT, err);

	result->subject = "qemu";
	if (!rc)
		rc = qemu_run(bench, (const char *)script.data, serve_beside_qemu, &output, err);
	return rc ? rc : take_figures(bench, &output, result, err);
}
