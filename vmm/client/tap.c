#include "vmm/client/tap.h"

#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>
#include <linux/virtio_net.h>

#include "vmm/base/fd.h"
#include "vmm/base/text.h"

#define TUN_DEVICE "/dev/net/tun"

int tap_open_device(struct err *err)
{
	int fd = open(TUN_DEVICE, O_RDWR | O_CLOEXEC | O_NONBLOCK);

	if (fd >= 0)
		return fd;
	return err_set(err, errno,
		       "a network needs " TUN_DEVICE
		       ": %s (run modprobe tun and give it mode 666, or "
		       "pass it into the container)",
		       strerror(errno));
}

static int explain_refusal(const char *name, int code, struct err *err)
{
	if (code == EBUSY)
		return err_set(err, code, "--tap %s: it is in use (each sandbox needs its own)",
			       name);
	if (code == EINVAL)
		return err_set(err, code, "--tap %s: that interface is not a tap with one queue",
			       name);
	if (code == EPERM)
		return err_set(
			err, code,
			"--tap %s: it belongs to another user (make it with: ip tuntap add %s "
			"mode tap user $USER)",
			name, name);
	return err_sys(err, code, "--tap %s: cannot attach to it", name);
}

int tap_set_up(int tap)
{
	const int header_bytes = sizeof(struct virtio_net_hdr_v1);

	if (ioctl(tap, TUNSETVNETHDRSZ, &header_bytes) || ioctl(tap, TUNSETVNETLE, &(int){1}) ||
	    ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6))
		return -errno;
	return 0;
}

int tap_open_existing(const char *name, struct err *err)
{
	struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};

	/* Attaching would otherwise make one, for a user who may. */
	if (text_copy(request.ifr_name, sizeof(request.ifr_name), name) || !if_nametoindex(name))
		return err_set(
			err, ENODEV,
			"--tap %s: there is no such interface (make it with: ip tuntap add %s "
			"mode tap user $USER)",
			name, name);

	SCOPED_FD tap = tap_open_device(err);

	if (tap < 0)
		return tap;
	if (ioctl(tap, TUNSETIFF, &request))
		return explain_refusal(name, errno, err);

	int rc = tap_set_up(tap);

	return rc ? err_sys(err, rc, "--tap %s: cannot set it up", name) : fd_take(&tap);
}
