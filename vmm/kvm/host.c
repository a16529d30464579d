#include "vmm/kvm/host.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "vmm/base/fd.h"
#include "vmm/kvm/arch.h"

int host_open_kvm(struct err *err)
{
	int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);

	if (fd >= 0)
		return fd;
	if (errno == EACCES || errno == EPERM)
		return err_set(err, errno,
			       "cannot open /dev/kvm: permission denied (add this user to the kvm "
			       "group, then log in again)");
	if (errno == ENOENT || errno == ENODEV || errno == ENXIO)
		return err_set(err, errno,
			       "this host cannot run Linux guests: it has no /dev/kvm (turn on "
			       "virtualization, or use an emulated host: vmm lab -- vmm run ...)");
	return err_sys(err, errno, "cannot open /dev/kvm");
}

int host_check_virtualization(struct err *err)
{
	if (arch_has_virtualization())
		return 0;
	return err_set(
		err, ENOTSUP,
		"this host cannot run Linux guests: its CPU offers no hardware virtualization "
		"(turn it on, or use an emulated host: vmm lab -- vmm run ...)");
}

bool host_kernel_is_probe(int kernel_fd)
{
	static const char owner[] = "vmm-probe-guest";
	char headers[256];

	return kernel_fd >= 0 && !fd_pread_all(kernel_fd, headers, sizeof(headers), 0) &&
	       memmem(headers, sizeof(headers), owner, sizeof(owner));
}

int host_require(int kvm_fd, long capability, const char *name, struct err *err)
{
	if (ioctl(kvm_fd, KVM_CHECK_EXTENSION, capability) > 0)
		return 0;
	return err_set(err, ENOTSUP, "this host's KVM lacks %s (use Linux 6.1 or later)", name);
}

int host_check_kvm(int kvm_fd, struct err *err)
{
	if (ioctl(kvm_fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return err_set(err, ENOTSUP, "/dev/kvm does not speak KVM's API version %d",
			       KVM_API_VERSION);

	int rc = HOST_REQUIRE(kvm_fd, KVM_CAP_IMMEDIATE_EXIT, err);

	if (!rc)
		rc = HOST_REQUIRE(kvm_fd, KVM_CAP_IRQFD, err);
	if (!rc)
		rc = HOST_REQUIRE(kvm_fd, KVM_CAP_IOEVENTFD_ANY_LENGTH, err);
	return rc ? rc : arch_check_kvm(kvm_fd, err);
}
