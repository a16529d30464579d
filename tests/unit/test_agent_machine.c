/* The agent's changes to its machine's network and trust, made in namespaces of the test's own. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest/boot.h"
#include "guest/network.h"
#include "guest/path.h"
#include "guest/trust.h"
#include "tests/unit/agent_harness.h"
#include "tests/unit/namespaces.h"
#include "vmm/base/fd.h"
#include "vmm/net/layout.h"

#define DEBIAN "/etc/ssl/certs/ca-certificates.crt"
#define RED_HAT "/etc/pki/tls/certs/ca-bundle.crt"
#define ANCHOR "/usr/local/share/ca-certificates/vmm-sandbox.crt"

static struct agent_network_state network;
static struct agent_trust trust;
static int tap = -1, outer_root = -1;

static void write_file(const char *path, const char *text)
{
	assert_int_equal(agent_make_parents(path, AGENT_OWNER_UNCHANGED), 0);

	SCOPED_FD fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

	assert_int_equal(fd_write_all(fd, text, strlen(text)), 0);
}

/* A tap named eth0 stands in for the card, so what is sent goes no further than this test. */
static int boot_with_card(void **state)
{
	struct ifreq request = {.ifr_name = "eth0", .ifr_flags = IFF_TAP | IFF_NO_PI};
	struct err err;

	assert_int_equal(harness_enter_folder(state), 0);
	assert_int_equal(unshare(CLONE_NEWNET), 0);
	assert_int_equal(agent_raise_loopback(&err), 0);
	tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	assert_int_equal(ioctl(tap, TUNSETIFF, &request), 0);
	return agent_network_init(&network, open("resolv.conf", O_RDWR | O_CREAT, 0644), &err);
}

static int remove_card(void **state)
{
	fd_close(&tap);
	fd_close(&network.resolver_fd);
	return harness_stop(state);
}

static void wake(enum agent_network mode)
{
	SCOPED_BUF fields = {0};
	struct err err;

	put_u64(&fields, TAG_ENTROPY, 1);
	put_u64(&fields, TAG_NETWORK, mode);

	struct fields request = fields_of(buf_slice(&fields));

	if (agent_network_wake(&network, &request, &err))
		fail_msg("%s", err.text);
}

static void assert_laid_out(void)
{
	harness_shell(
		"ip link show eth0 | grep -q 'NOARP,UP' && ip link | grep -q 02:76:6d:6d:00:02");
	harness_shell("ip -o address show eth0 | awk '{print $4}' >addresses");
	harness_assert_file("addresses", NET_GUEST_V4 "/30\n" NET_GUEST_V6 "/64\n");
	harness_shell("ip route get 203.0.113.5 | grep -q eth0");
	harness_shell("ip route get 2001:db8::5 | grep -q eth0");
	harness_assert_file("resolv.conf", "nameserver " NET_RESOLVER_V4 "\n");
}

static void the_card_is_set_up_without_a_frame(void **state)
{
	(void)state;
	assert_laid_out();
	wake(NETWORK_GATEWAY);
	assert_laid_out();
	assert_int_equal(read(tap, &(char){0}, 1), -1);
}

static void a_machine_with_no_card_still_boots(void **state)
{
	struct err err;

	(void)state;
	fd_close(&tap);
	assert_int_equal(agent_network_init(&network, network.resolver_fd, &err), 0);
}

static void an_operator_keeps_the_card_until_the_mode_changes(void **state)
{
	(void)state;
	wake(NETWORK_TAP);
	harness_assert_file("resolv.conf", "");
	harness_shell("! ip address show eth0 | grep -E 'NOARP|DOWN|inet |fd76|02:76:6d:6d'");
	harness_shell("test -z \"$(ip route)\" && ip link show eth0 | grep ether >before");
	harness_shell("ip address add 198.51.100.2/24 dev eth0 && ip route add default dev eth0");
	wake(NETWORK_TAP);
	harness_shell("ip route | grep -q default && ! ip link show eth0 | grep -Ff before");
	wake(NETWORK_NONE);
	assert_laid_out();
}

static int start_connecting(const char *host, uint16_t port)
{
	struct sockaddr_in6 to = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
	int fd = socket(AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	assert_int_equal(inet_pton(AF_INET6, host, &to.sin6_addr), 1);
	assert_true(!connect(fd, (struct sockaddr *)&to, sizeof(to)) || errno == EINPROGRESS);
	return fd;
}

static int take_error(int fd)
{
	int error;

	assert_int_equal(getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(int)}),
			 0);
	return error;
}

static void only_connections_through_the_card_are_reset(void **state)
{
	const char *const hosts[] = {"::1",        "::ffff:127.0.0.1",   ("::ffff:" NET_GUEST_V4),
				     NET_GUEST_V6, "::ffff:203.0.113.5", "2001:db8::5"};
	struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = htons(80)};
	SCOPED_FD listener = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int clients[ARRAY_LEN(hosts)];

	(void)state;
	assert_int_equal(bind(listener, (struct sockaddr *)&any, sizeof(any)), 0);
	assert_int_equal(listen(listener, 8), 0);
	EVENTUALLY(!system(
		"ip -6 route show table local | grep -q " NET_GUEST_V6)); // NOLINT(cert-env33-c)
	for (size_t i = 0; i < ARRAY_LEN(hosts); i++)
		clients[i] = start_connecting(hosts[i], 80);
	agent_network_forget(&network);
	for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
		assert_int_equal(take_error(clients[i]), i < 4 ? 0 : ECONNABORTED);
		close(clients[i]);
	}
	assert_int_equal(take_error(listener), 0);
}

static int enter_image(void **state)
{
	assert_int_equal(harness_enter_folder(state), 0);
	outer_root = open("/", O_PATH | O_CLOEXEC);
	harness_shell("mkdir image && mount -t tmpfs image image && mkdir image/run");
	harness_shell("mount -t tmpfs run image/run && mkdir image/run/vmm");
	return chroot("image");
}

static int leave_image(void **state)
{
	buf_free(&trust.certificate);
	buf_free(&trust.environment);
	assert_false(fchdir(outer_root) || chroot(".") || chdir(harness.folder) ||
		     umount2("image", MNT_DETACH));
	fd_close(&outer_root);
	return harness_stop(state);
}

static void set_trust(const char *pem)
{
	struct err err;

	if (agent_trust_set(&trust, pem, &err))
		fail_msg("%s", err.text);
}

static void assert_bundle(const char *path, const char *content)
{
	struct fields environment = fields_of(buf_slice(&trust.environment));

	assert_string_equal(get_str(&environment, TAG_ENV) + strlen("SSL_CERT_FILE="), path);
	harness_assert_file(path, content);
}

static void a_certificate_is_added_replaced_and_removed(void **state)
{
	(void)state;
	write_file(DEBIAN, "public");
	assert_int_equal(symlink(DEBIAN, "/etc/ssl/cert.pem"), 0);
	set_trust("first\n");
	assert_bundle(DEBIAN, "public\nfirst\n");
	assert_int_equal(unlink(ANCHOR), 0);
	set_trust("first\n");
	assert_int_equal(access(ANCHOR, F_OK), -1);
	set_trust("2nd\n");
	assert_bundle(DEBIAN, "public\n2nd\n");
	harness_assert_file(ANCHOR, "2nd\n");
	set_trust("");
	harness_assert_file(DEBIAN, "public\n");
	assert_int_equal(access(ANCHOR, F_OK), -1);
	assert_int_equal(trust.environment.len, 0);
}

static void an_image_with_no_bundle_gets_one(void **state)
{
	(void)state;
	set_trust("first\n");
	assert_bundle(DEBIAN, "first\n");
}

static void a_read_only_bundle_is_covered_by_a_copy(void **state)
{
	(void)state;
	write_file(RED_HAT, "public\n");
	assert_int_equal(mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL), 0);
	set_trust("first\n");
	assert_bundle(RED_HAT, "public\nfirst\n");
	set_trust("2nd\n");
	assert_int_equal(umount(RED_HAT), 0);
	harness_assert_file(RED_HAT, "public\n");
	set_trust("");
	assert_int_equal(umount(RED_HAT), -1);
}

#define CARD_TEST(name) cmocka_unit_test_setup_teardown(name, boot_with_card, remove_card)
#define IMAGE_TEST(name) cmocka_unit_test_setup_teardown(name, enter_image, leave_image)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CARD_TEST(the_card_is_set_up_without_a_frame),
		CARD_TEST(a_machine_with_no_card_still_boots),
		CARD_TEST(an_operator_keeps_the_card_until_the_mode_changes),
		CARD_TEST(only_connections_through_the_card_are_reset),
		IMAGE_TEST(a_certificate_is_added_replaced_and_removed),
		IMAGE_TEST(an_image_with_no_bundle_gets_one),
		IMAGE_TEST(a_read_only_bundle_is_covered_by_a_copy),
	};

	enter_own_namespaces();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
