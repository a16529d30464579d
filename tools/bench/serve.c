/* A create and a command through `vmm serve`, in turns with the same done directly. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/bench/peer.h"

#define KEY "e2b_0123456789abcdef0123456789abcdef01234567"
#define HOST_HEADER "Host: localhost\r\n"
#define KEY_HEADER HOST_HEADER "X-API-Key: " KEY "\r\n"
#define SUCCESS "exit status 0"

enum step {
	CREATE,
	CREATE_AND_FIRST,
	EXEC,
	STEP_COUNT
};

/* A Connect frame, as the SDKs send it but for their login shell. */
static void put_start(struct buf *body, const char *const *command)
{
	json_t *arguments = json_array();

	for (size_t i = 1; command[i]; i++)
		json_array_append_new(arguments, json_string(command[i]));

	json_auto_t *message = json_pack("{s:{s:s, s:o}, s:b}", "process", "cmd", command[0],
					 "args", arguments, "stdin", false);
	char *text = json_dumps(message, JSON_COMPACT);
	uint32_t len = text ? (uint32_t)strlen(text) : 0;

	buf_append(body, "", 1);
	buf_append(body, &(uint32_t){htonl(len)}, sizeof(len));
	buf_append(body, text, len);
	free(text);
}

static int exec_served(struct peer *peer, const char *headers, struct err *err)
{
	SCOPED_BUF body = {0};
	SCOPED_BUF reply = {0};

	put_start(&body, peer->bench->command);

	int rc = peer_call(peer, "POST /process.Process/Start", headers, buf_slice(&body), &reply,
			   err);

	if (!rc && (!reply.len || !memmem(reply.data, reply.len, SUCCESS, strlen(SUCCESS))))
		return err_set(err, ECHILD, "the command failed through the server");
	return rc;
}

static int create_served(struct peer *peer, struct sandbox *sandbox, struct buf *headers,
			 struct err *err)
{
	SCOPED_BUF body = {0};
	const char *id, *token;
	int rc = peer_call(peer, "POST /v2/sandboxes", KEY_HEADER,
			   slice_of_str("{\"templateID\":\"bench\",\"timeout\":3600}"), &body, err);

	if (rc)
		return rc;

	json_auto_t *created = json_loadb((const char *)body.data, body.len, 0, NULL);

	if (json_unpack(created, "{s:s, s:s}", "sandboxID", &id, "envdAccessToken", &token))
		return err_set(err, EPROTO, "the server named no sandbox");
	buf_printf(headers,
		   HOST_HEADER
		   "E2b-Sandbox-Id: %s\r\nX-Access-Token: %s\r\nConnect-Timeout-Ms: 60000\r\n"
		   "Content-Type: application/connect+json\r\n",
		   id, token);
	return sandbox_find(&peer->bench->client, id, sandbox, err);
}

static int exec_once(struct peer *peer, struct sandbox *sandbox, const struct buf *headers,
		     struct err *err)
{
	return headers->len ? exec_served(peer, (const char *)headers->data, err)
			    : bench_exec(sandbox, peer->bench->command, err);
}

static int run_once(struct peer *peer, bool is_served, uint64_t took[STEP_COUNT], struct err *err)
{
	SCOPED_BUF headers = {0};
	struct sandbox sandbox;
	uint64_t began = monotonic_ns();
	int rc = is_served ? create_served(peer, &sandbox, &headers, err)
			   : bench_create(peer->bench, &sandbox, err);

	if (rc)
		return rc;
	took[CREATE] = monotonic_ns() - began;
	rc = exec_once(peer, &sandbox, &headers, err);
	took[CREATE_AND_FIRST] = monotonic_ns() - began;
	/* The second command still meets pages that are new to this sandbox. */
	for (int warm = 0; warm < 2 && !rc; warm++) {
		usleep(SETTLE_US);
		began = monotonic_ns();
		rc = exec_once(peer, &sandbox, &headers, err);
		took[EXEC] = monotonic_ns() - began;
	}
	bench_clean_up(peer->bench, &sandbox);
	usleep(SETTLE_US);
	return rc;
}

static int run_in_turns(struct peer *peer, struct err *err)
{
	struct bench *bench = peer->bench;
	struct result *results[STEP_COUNT] = {
		[CREATE] = result_begin(bench, "create"),
		[CREATE_AND_FIRST] = result_begin(bench, "create and a first command"),
		[EXEC] = result_begin(bench, "exec")};
	uint64_t direct[STEP_COUNT], served[STEP_COUNT];
	int rc = 0;

	/* The first only warms up. */
	for (uint64_t run = 0; !rc && run <= bench->runs; run++) {
		if ((rc = run_once(peer, false, direct, err)) ||
		    (rc = run_once(peer, true, served, err)) || !run)
			continue;
		for (enum step step = 0; step < STEP_COUNT; step++) {
			result_add(results[step], "through the server", served[step]);
			result_add(results[step], "directly", direct[step]);
			result_add_as(results[step], SERVE_ADDED, UNIT_CLOCK,
				      (double)served[step] - (double)direct[step]);
		}
	}
	return rc;
}

static int launch(struct peer *peer, struct child *server, struct err *err)
{
	SCOPED_BUF template = {0};
	SCOPED_BUF keys = {0};
	SCOPED_BUF libraries = {0};
	int rc = peer_shell(peer,
			    "umask 077; echo bench " KEY " sandboxes=1000000 running=1000000 >keys",
			    "", err);

	buf_printf(&template, "--template=bench=%s", peer->bench->from);
	buf_printf(&keys, "--keys=%s/keys", peer->folder.text);
	buf_printf(&libraries, "%s/lib", peer->folder.text);
	if (rc || template.failed || keys.failed || libraries.failed)
		return rc ? rc : err_sys(err, ENOMEM, "cannot start the server");
	if (peer->is_staged)
		setenv("LD_LIBRARY_PATH", (const char *)libraries.data, 1);
	rc = vmm_launch(peer->bench,
			(const char *const[]){"serve", "--listen=127.0.0.1:0", "--min-free-mem=1M",
					      "--min-free-disk=1M", (const char *)template.data,
					      (const char *)keys.data, NULL},
			true, NULL, server, err);
	if (peer->is_staged)
		unsetenv("LD_LIBRARY_PATH");
	return rc;
}

/* It prints its URL once it listens. */
static int connect_to(struct peer *peer, const struct child *server, struct err *err)
{
	char url[64] = "";
	const char *colon =
		read(server->output, url, sizeof(url) - 1) > 0 ? strrchr(url, ':') : NULL;

	if (!colon)
		return err_set(err, ECHILD, "the server did not start");

	struct sockaddr_in address = {.sin_family = AF_INET,
				      .sin_port = htons((uint16_t)strtoul(colon + 1, NULL, 10)),
				      .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};

	peer->control = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (peer->control < 0 ||
	    connect(peer->control, (struct sockaddr *)&address, sizeof(address)))
		return err_sys(err, errno, "cannot connect to the server");
	return 0;
}

int serve_measure(struct bench *bench, struct err *err)
{
	struct file_path program;
	struct child server;
	struct peer peer;
	struct err ignored; /* it has answered every request */
	int rc = install_path("bin/vmm-serve", &program, err);

	if (rc)
		return rc;
	if (!(rc = peer_open(&peer, bench, "the server", program.text, err)) &&
	    !(rc = launch(&peer, &server, err))) {
		if (!(rc = connect_to(&peer, &server, err)))
			rc = run_in_turns(&peer, err);
		kill(server.pid, SIGTERM);
		ignore_failure(vmm_finish(&server, NULL, 0, &ignored));
		await_teardown();
	}
	return peer_close(&peer, rc, err);
}
