#include "guest/identity.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/fd.h"

#define FOLDER "/run/vmm"
#define FIRST_HOSTNAME "sandbox"
#define MAX_ENTROPY_BYTES 256
#define MAX_HOSTS_BYTES (16 * MIB)

/* Our line has a fixed width, so that a new name can be written over the old one. */
#define HOSTS_ADDRESS "127.0.1.1\t"
#define HOSTS_MARK " # set by vmm\n"
#define HOSTS_MARK_OFFSET (sizeof(HOSTS_ADDRESS) - 1 + HOST_NAME_MAX)
#define HOSTS_LINE_BYTES (HOSTS_MARK_OFFSET + sizeof(HOSTS_MARK) - 1)

/* For when someone has moved, changed or removed our line. */
static int rewrite_hosts(int fd, const char *line)
{
	SCOPED_BUF old = {0};
	SCOPED_BUF new = {0};
	size_t mark_len = strlen(HOSTS_MARK);
	int rc = lseek(fd, 0, SEEK_SET) ? -errno : fd_read_to_end(fd, &old, MAX_HOSTS_BYTES);

	buf_append(&new, line, HOSTS_LINE_BYTES);
	for (size_t start = 0, len; !rc && start < old.len; start += len) {
		const uint8_t *text = old.data + start, *end = memchr(text, '\n', old.len - start);

		len = end ? (size_t)(end - text) + 1 : old.len - start;
		if (len < mark_len || memcmp(text + len - mark_len, HOSTS_MARK, mark_len) != 0)
			buf_append(&new, text, len);
	}
	if (!rc)
		rc = new.failed ? -ENOMEM : fd_pwrite_all(fd, new.data, new.len, 0);
	return !rc && ftruncate(fd, (off_t) new.len) ? -errno : rc;
}

int agent_hosts_update(int fd, const char *hostname)
{
	char line[HOSTS_LINE_BYTES], old[HOSTS_LINE_BYTES];

	memset(line, ' ', sizeof(line));
	memcpy(mempcpy(line, HOSTS_ADDRESS, strlen(HOSTS_ADDRESS)), hostname,
	       strnlen(hostname, HOST_NAME_MAX));
	memcpy(line + HOSTS_MARK_OFFSET, HOSTS_MARK, sizeof(line) - HOSTS_MARK_OFFSET);
	if (fd_pread_all(fd, old, sizeof(old), 0) || memchr(old, '\n', HOSTS_MARK_OFFSET) ||
	    memcmp(old + HOSTS_MARK_OFFSET, HOSTS_MARK, sizeof(old) - HOSTS_MARK_OFFSET) != 0)
		return rewrite_hosts(fd, line);
	return memcmp(old, line, sizeof(line)) != 0 ? fd_pwrite_all(fd, line, sizeof(line), 0) : 0;
}

static int publish(struct agent_published *file, const char *text, size_t len)
{
	int rc = fd_pwrite_all(file->fd, text, len, 0);

	if (!rc && len < file->len && ftruncate(file->fd, (off_t)len))
		rc = -errno;
	file->len = len;
	return rc;
}

/* These two do without printf, whose code and tables would be several more pages to fault in. */
static int publish_generation(struct agent_identity *identity, uint64_t generation)
{
	char text[21], *end = text + sizeof(text), *digit = end;

	*--digit = '\n';
	do
		*--digit = (char)('0' + generation % 10);
	while (generation /= 10);
	return publish(&identity->generation, digit, (size_t)(end - digit));
}

static int publish_boot_id(struct agent_identity *identity)
{
	char text[] = "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx\n";
	uint8_t random[sizeof(text)];

	/* This cannot block, even at boot; at a wake-up the generator has just been seeded. */
	if (getrandom(random, sizeof(random), GRND_INSECURE) != sizeof(random))
		return -errno;
	for (size_t i = 0; text[i]; i++)
		if (text[i] == 'x' || text[i] == 'y')
			text[i] = "0123456789abcdef"[text[i] == 'x' ? random[i] % 16
								    : 8 + random[i] % 4];
	return publish(&identity->boot_id, text, sizeof(text) - 1);
}

static int set_hostname(struct agent_identity *identity, const char *name, struct err *err)
{
	size_t len = strlen(name);
	char line[HOST_NAME_MAX + 1];
	bool valid = len && len <= HOST_NAME_MAX;

	for (size_t i = 0; i < len; i++)
		valid &= name[i] > ' ' && name[i] <= '~' && name[i] != '#';
	if (!valid || sethostname(name, len))
		return err_sys(err, valid ? errno : EINVAL, "cannot set the host name to '%s'",
			       name);
	*(char *)mempcpy(line, name, len) = '\n';
	/* Guest root can break these files, and the sandbox must still wake. */
	if (!publish(&identity->hostname, line, len + 1))
		agent_hosts_update(identity->hosts_fd, name);
	return 0;
}

static int reseed(int random_fd, struct slice entropy)
{
	struct {
		int bits, bytes; /* struct rand_pool_info, with room for its data */
		uint8_t data[MAX_ENTROPY_BYTES];
	} input;

	input.bytes = (int)min_u64(entropy.len, sizeof(input.data));
	input.bits = input.bytes * 8;
	memcpy(input.data, entropy.data, (size_t)input.bytes);
	/* Mixing alone would leave the clones' output equal until the next scheduled reseed. */
	return ioctl(random_fd, RNDADDENTROPY, &input) || ioctl(random_fd, RNDRESEEDCRNG) ? -errno
											  : 0;
}

int agent_identity_wake(struct agent_identity *identity, struct fields *request, struct err *err)
{
	bool is_new = has_field(request, TAG_ENTROPY);
	uint64_t now = get_u64_or(request, TAG_TIME_NS, 0);
	struct timespec time = {(time_t)(now / NS_PER_S), (long)(now % NS_PER_S)};
	int rc = 0;

	if (is_new)
		rc = reseed(identity->random_fd, get_bytes(request, TAG_ENTROPY));
	if (rc)
		return err_sys(err, rc, "cannot reseed the guest's random generator");
	if (now && clock_settime(CLOCK_REALTIME, &time))
		return err_sys(err, errno, "cannot set the guest's clock");
	if (has_field(request, TAG_HOSTNAME))
		rc = set_hostname(identity, get_str(request, TAG_HOSTNAME), err);
	if (!is_new)
		return rc;
	publish_boot_id(identity);
	/* Last, so that whoever watches it finds everything else done. */
	if (!rc && has_field(request, TAG_GENERATION))
		publish_generation(identity, get_u64(request, TAG_GENERATION));
	return rc;
}

int agent_create_shown(const char *path, const char *shown_at, int *fd, struct err *err)
{
	struct stat target;

	*fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
	if (*fd < 0)
		return err_sys(err, errno, "cannot create %s", path);
	if (!shown_at)
		return 0;
	if (stat(shown_at, &target)) {
		unlink(shown_at); /* it may be a dangling link */
		mknod(shown_at, S_IFREG | 0644, 0);
	}
	if (mount(path, shown_at, NULL, MS_BIND, NULL))
		return err_sys(err, errno, "cannot mount a file on %s", shown_at);
	return 0;
}

static int create_hosts(int *fd, struct err *err)
{
	static const char localhost[] = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n";
	SCOPED_BUF image = {0};

	if (file_read(AT_FDCWD, "/etc/hosts", &image, MAX_HOSTS_BYTES))
		image.len = 0;
	if (image.len && image.data[image.len - 1] != '\n')
		buf_append(&image, "\n", 1);
	if (!image.len || !memmem(image.data, image.len, "127.0.0.1", strlen("127.0.0.1")))
		buf_append(&image, localhost, strlen(localhost));

	int rc = agent_create_shown(FOLDER "/hosts", "/etc/hosts", fd, err);

	if (rc)
		return rc;
	rc = fd_write_all(*fd, image.data, image.len);
	return rc ? err_sys(err, rc, "cannot write /etc/hosts") : 0;
}

int agent_identity_init(struct agent_identity *identity, struct err *err)
{
	*identity =
		(struct agent_identity){.random_fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC)};
	if (identity->random_fd < 0)
		return err_sys(err, errno, "cannot open /dev/urandom");
	/*
	 * A user namespace may mount proc only if some instance has nothing mounted over its files,
	 * and /proc is about to. This one is where no ordinary user, or their `find`, can reach it.
	 */
	if (mkdir(FOLDER, 0755) || mkdir(AGENT_PRIVATE_FOLDER, 0700) ||
	    mkdir(AGENT_PRIVATE_FOLDER "/proc", 0555) ||
	    mount("proc", AGENT_PRIVATE_FOLDER "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC,
		  NULL))
		return err_sys(err, errno, "cannot set up " FOLDER);

	int rc = agent_create_shown(FOLDER "/boot_id", "/proc/sys/kernel/random/boot_id",
				    &identity->boot_id.fd, err);

	if (!rc)
		rc = agent_create_shown(FOLDER "/generation", NULL, &identity->generation.fd, err);
	if (!rc)
		rc = agent_create_shown(FOLDER "/hostname", "/etc/hostname", &identity->hostname.fd,
					err);
	if (!rc)
		rc = create_hosts(&identity->hosts_fd, err);
	if (rc)
		return rc;
	publish_boot_id(identity);
	publish_generation(identity, 0);
	return set_hostname(identity, FIRST_HOSTNAME, err);
}
