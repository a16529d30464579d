/*
 * What a hostile guest does, and a shell cannot:
 *
 *     mischief hog           takes memory until it is killed
 *     mischief dial PORT N   connects to a vsock port of the host N times
 *     mischief agent PORT    takes the agent's place, and answers as the host's PORT tells it to
 */
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#define MIB (1 << 20)
#define HIGHEST_AGENT_FD 64

enum ending {
	THEN_CLOSE,
	THEN_SILENCE,
	THEN_REPEAT
};

/* The answer to every request. The host sends the first two members, and `size` bytes. */
static struct {
	uint32_t ending, size;
	char bytes[MIB];
} answer;

static void require(int holds, const char *what)
{
	if (!holds) {
		perror(what);
		exit(1);
	}
}

static int dial(const char *port)
{
	struct sockaddr_vm host = {.svm_family = AF_VSOCK,
				   .svm_cid = VMADDR_CID_HOST,
				   .svm_port = (unsigned)strtoul(port, NULL, 10)};
	int fd = socket(AF_VSOCK, SOCK_STREAM, 0);

	require(fd >= 0, "socket");
	if (!connect(fd, (struct sockaddr *)&host, sizeof(host)))
		return fd;
	close(fd);
	return -1;
}

static int take_listener(void)
{
	int agent = pidfd_open(1, 0);

	require(!ptrace(PTRACE_SEIZE, 1, 0, 0) && !ptrace(PTRACE_INTERRUPT, 1, 0, 0) &&
			waitpid(1, NULL, __WALL) == 1,
		"stopping the agent");
	for (int theirs = 0;; theirs++) {
		int fd = pidfd_getfd(agent, theirs, 0), listens = 0;
		socklen_t size = sizeof(listens);

		require(theirs < HIGHEST_AGENT_FD, "finding the agent's listener");
		if (!getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) && listens)
			return fd;
		close(fd);
	}
}

static void serve(int client)
{
	static char ignored[65536];

	if (client >= 0 && !fork()) {
		while (answer.size && write(client, answer.bytes, answer.size) > 0 &&
		       answer.ending == THEN_REPEAT)
			continue;
		if (answer.ending == THEN_CLOSE)
			shutdown(client, SHUT_WR);
		while (read(client, ignored, sizeof(ignored)) > 0)
			continue;
		_exit(0);
	}
	close(client);
}

static void read_answer(int control)
{
	require(recv(control, &answer, 8, MSG_WAITALL) == 8 && answer.size <= MIB, "reading");
	require(!answer.size ||
			recv(control, answer.bytes, answer.size, MSG_WAITALL) == answer.size,
		"reading");
}

static void replace_agent(const char *port)
{
	int control = dial(port), listener = -1;

	signal(SIGPIPE, SIG_IGN);
	for (;;) {
		struct pollfd watch[] = {{control, POLLIN, 0}, {listener, POLLIN, 0}};

		require((control >= 0 || listener >= 0) && poll(watch, 2, -1) > 0, "waiting");
		if (watch[1].revents)
			serve(accept(listener, NULL, NULL));
		if (!watch[0].revents)
			continue;
		/* A clone has lost this stream. Leaving would let the real agent answer there. */
		if (recv(control, &(char){0}, 1, MSG_PEEK) <= 0) {
			control = -1;
			continue;
		}
		read_answer(control);
		/* Only now, since the real agent first had to say that this program runs. */
		if (listener < 0)
			listener = take_listener();
		require(write(control, "!", 1) == 1, "confirming");
	}
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "hog"))
		for (;;)
			require(mmap(NULL, MIB, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1,
				     0) != MAP_FAILED,
				"mmap");
	if (argc == 3 && !strcmp(argv[1], "agent"))
		replace_agent(argv[2]);
	if (argc != 4 || strcmp(argv[1], "dial") != 0)
		return 2;
	for (unsigned long left = strtoul(argv[3], NULL, 10); left; left--)
		close(dial(argv[2]));
	return 0;
}
