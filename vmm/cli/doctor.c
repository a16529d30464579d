#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "snapshot/layer.h"
#include "vmm/base/fd.h"
#include "vmm/base/loop.h"
#include "vmm/cli/cli.h"
#include "vmm/client/install.h"
#include "vmm/jail/cgroup.h"
#include "vmm/jail/jail.h"
#include "vmm/kvm/host.h"

#define EXIT_NOT_READY 1
#define APPARMOR_PROFILE "share/vmm/apparmor-profile"

/* Each check leaves in `detail` what it found, or what is wrong and how to mend it. */

static int check_virtualization(struct err *detail)
{
	err_format(detail, 0, "the CPU offers it");
	return host_check_virtualization(detail);
}

static int check_kvm(struct err *detail)
{
	SCOPED_FD kvm = host_open_kvm(detail);

	if (kvm < 0)
		return kvm;
	err_format(detail, 0, "/dev/kvm opens, and has what vmm needs");
	return host_check_kvm(kvm, detail);
}

static int check_cpu(struct err *detail)
{
	SCOPED_FD kvm = host_open_kvm(detail);

	return kvm < 0 ? err_set(detail, kvm,
				 "only /dev/kvm can tell which --cpu-baseline it offers")
		       : host_describe_baseline(kvm, detail);
}

static int check_io(struct err *detail)
{
	struct loop *loop;
	int rc = loop_create(&loop, 1, detail);

	if (!rc) {
		err_format(
			detail, 0, "%s",
			loop_ring(loop)
				? "io_uring"
				: "epoll, since this host forbids io_uring (see the sysctl "
				  "kernel.io_uring_disabled, and a container's seccomp profile)");
		loop_destroy(loop);
	}
	return rc;
}

static int check_sealing(const struct store *store, struct err *detail)
{
	SCOPED_FD lock = store_lock_shared(store, detail);
	struct layer layer = {.id = new_id()};
	SCOPED_FD fd = lock < 0 ? lock : layer_create(store, layer.id, detail);

	if (fd >= 0) {
		fd_close(&fd);
		fd = layer_open(store, layer, detail);
	}

	int rc = fd < 0 ? fd : layer_seal(fd, &layer, detail);

	layer_remove(store, layer.id);
	return rc;
}

static int check_store(struct err *detail)
{
	struct statvfs disk = {0};
	struct store store;
	int rc = store_open(&store, detail);

	if (!rc && !(rc = check_sealing(&store, detail))) {
		fstatvfs(store.dir, &disk);
		err_format(detail, 0, "%s, with %s free", store.path,
			   format_size((uint64_t)disk.f_bavail * disk.f_frsize).text);
	}
	store_close(&store);
	return rc;
}

static int check_guest_files(struct err *detail)
{
	static struct guest_files files;
	int rc = install_find_guest_files(NULL, &files, detail);

	if (!rc)
		err_format(detail, 0, "%s", files.kernel.text);
	return rc;
}

static int check_namespaces(struct err *detail)
{
	struct file_path profile;
	struct err missing;
	int rc = jail_probe(JAIL_NAMESPACES, detail);

	if (!rc || !jail_apparmor_restricts() || install_path(APPARMOR_PROFILE, &profile, &missing))
		return rc;
	return err_set(detail, rc,
		       "AppArmor gives user namespaces only to programs with a profile (as root, "
		       "run: install -m 644 '%s' /etc/apparmor.d/vmm && apparmor_parser -r "
		       "/etc/apparmor.d/vmm)",
		       profile.text);
}

static int check_landlock(struct err *detail)
{
	return jail_probe(JAIL_LANDLOCK, detail);
}

static int check_seccomp(struct err *detail)
{
	return jail_probe(JAIL_SECCOMP, detail);
}

static int check_cgroup(struct err *detail)
{
	char id[SANDBOX_ID_BYTES];
	struct cgroup cgroup;

	sandbox_new_id(id);

	int rc = cgroup_choose(&cgroup, 0, id, detail);

	if (rc || (rc = cgroup_create(&cgroup, 0, detail)))
		return rc;
	rmdir(cgroup.path);
	err_format(detail, 0, "--cpu-limit can be enforced");
	return 0;
}

static const struct check {
	const char *name;
	int (*run)(struct err *detail);
	bool optional;
} checks[] = {
	{"virtualization", check_virtualization, false},
	{"kvm", check_kvm, false},
	{"cpu", check_cpu, true},
	{"io", check_io, false},
	{"namespaces", check_namespaces, false},
	{"landlock", check_landlock, false},
	{"seccomp", check_seccomp, false},
	{"cgroup", check_cgroup, true},
	{"store", check_store, false},
	{"kernel", check_guest_files, false},
};

static int doctor(struct client *client, const struct arguments *arguments, struct err *err)
{
	json_t *results = json_array();
	struct buf table = {0};
	bool ready = true;

	(void)client;
	for (const struct check *check = checks; check < checks + ARRAY_LEN(checks); check++) {
		struct err detail;
		bool ok = !check->run(&detail);

		ready &= ok || check->optional;
		TABLE_ROW(&table,
			  ok                ? "ok"
			  : check->optional ? "missing"
					    : "FAILED",
			  check->name, detail.text);
		json_array_append_new(results,
				      json_pack("{s:s, s:b, s:o}", "name", check->name, "ok", ok,
						"detail", json_text_or_null(detail.text)));
	}

	int rc = print_listing(arguments, 0,
			       json_pack("{s:b, s:o}", "ready", ready, "checks", results), &table,
			       err);

	return rc ? rc : ready ? 0 : EXIT_NOT_READY;
}

const struct command command_doctor = {
	.name = "doctor",
	.operands = "",
	.summary = "Say what this host can do, and how to mend what it cannot",
	.details = "The exit status is 0 if sandboxes can run here, and 1 if not.",
	.example = "vmm doctor",
	.options = OPTIONS_JSON,
	.needs_no_store = true,
	.run = doctor,
};
