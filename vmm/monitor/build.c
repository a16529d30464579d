/* Building the machine, for a boot and for a restore alike. */
#include "devices/net.h"
#include "vmm/kvm/host.h"
#include "vmm/monitor/state.h"

/* The descriptors that fields point at. */
struct given_files {
	int kvm, console_out, console_in;
	struct boot_source boot;
};

static int take_fd(struct frame_fds *fds, struct slice index)
{
	return index.len == 8 && load_le64(index.data) < fds->count
		       ? fd_take(&fds->fd[load_le64(index.data)])
		       : -1;
}

static int take_files(struct monitor *monitor, struct request *start, struct given_files *files,
		      struct err *err)
{
	struct slice rest = start->in.all;
	size_t initrds = 0;
	int rc = 0;

	*files = (struct given_files){-1, -1, -1, {.kernel_fd = -1, .initrd_fd = {-1, -1}}};
	for (struct field field; !rc && field_next(&rest, &field);) {
		if (field.tag < MONITOR_FD_KVM || field.tag > MONITOR_FD_READ_ONLY_DISK)
			continue;

		int fd = take_fd(&start->fds, field.value);

		if (fd < 0)
			rc = err_sys(err, EMFILE, "the monitor did not get all its files");
		else if (field.tag == MONITOR_FD_KVM)
			files->kvm = fd;
		else if (field.tag == MONITOR_FD_CONSOLE_OUT)
			files->console_out = fd;
		else if (field.tag == MONITOR_FD_CONSOLE_IN)
			files->console_in = fd;
		else if (field.tag == MONITOR_FD_KERNEL)
			files->boot.kernel_fd = fd;
		else if (field.tag == MONITOR_FD_INITRD)
			files->boot.initrd_fd[initrds++ % BOOT_MAX_INITRDS] = fd;
		else
			rc = monitor_add_plain_disk(monitor, fd, field.tag == MONITOR_FD_DISK, err);
	}
	start->fds.count = get_u64_max(&start->in, MONITOR_HANDOVER_FDS, start->fds.count);
	return rc;
}

static int load_kernel(struct monitor *monitor, struct request *start, struct given_files *files,
		       struct gpa *entry, struct err *err)
{
	files->boot.kernel_name = get_str(&start->in, MONITOR_KERNEL_NAME);
	files->boot.cmdline = get_str(&start->in, MONITOR_CMDLINE);
	files->boot.slots = monitor_slots(monitor);

	int rc = machine_load_kernel(&monitor->ram, &files->boot, entry, err);

	fd_close(&files->boot.kernel_fd);
	for (size_t i = 0; i < BOOT_MAX_INITRDS; i++)
		fd_close(&files->boot.initrd_fd[i]);
	return rc;
}

static int fill_memory(struct monitor *monitor, struct request *start, struct manifest *manifest,
		       struct err *err)
{
	struct ram_layout layout = machine_ram_layout(get_u64(&start->in, MONITOR_MEMORY));
	int rc = ram_init(&monitor->ram, &layout, err);

	monitor->is_sandbox = has_field(&start->in, MONITOR_MANIFEST);
	if (rc || !monitor->is_sandbox)
		return rc;
	rc = manifest_decode_unsummed(manifest, get_bytes(&start->in, MONITOR_MANIFEST), err);
	if (rc)
		return rc;
	if (manifest->arch[0] && strcmp(manifest->arch, machine_arch) != 0)
		return err_set(err, ENOTSUP, "it is for %s, and this host is %s", manifest->arch,
			       machine_arch);
	return live_init(&monitor->live, &monitor->ram, manifest, &start->fds, err);
}

int monitor_build(struct monitor *monitor, struct request *start, struct phases *phases,
		  struct err *err)
{
	SCOPED_MANIFEST manifest = {0};
	struct given_files files;
	struct gpa entry = {0};
	struct vm_config config = {
		.ram = &monitor->ram,
		.cpus = (unsigned)get_u64(&start->in, MONITOR_CPUS),
		.saved_here = get_u64_or(&start->in, MONITOR_SAVED_HERE, 0),
		.baseline = (enum cpu_baseline)get_u64_or(&start->in, MONITOR_CPU_BASELINE, 0),
	};
	int rc = take_files(monitor, start, &files, err);
	bool boots = files.boot.kernel_fd >= 0;
	bool is_probe = host_kernel_is_probe(files.boot.kernel_fd);

	config.kvm_fd = files.kvm;
	files.boot.cpus = config.cpus;
	/* Memory first: once there is a VM, every change of a mapping has to tell KVM. */
	if (!rc)
		rc = fill_memory(monitor, start, &manifest, err);
	if (!rc)
		rc = boots ? load_kernel(monitor, start, &files, &entry, err)
			   : monitor_find_vm_state(buf_slice(&manifest.machine), &config.saved,
						   err);
	phase_end(phases, PHASE_MEMORY);
	if (!rc && !config.saved_here && !is_probe)
		rc = host_check_virtualization(err);

	if (!rc)
		rc = vm_create(&monitor->vm, &config, err);
	phase_end(phases, PHASE_VM);
	if (!rc)
		rc = monitor_wire_devices(monitor, files.console_out, files.console_in, err);
	phase_end(phases, PHASE_DEVICES);
	if (rc)
		return rc;
	if (boots) {
		monitor->makes_template = monitor->is_sandbox;
		virtio_net_set_rate(monitor->device[SLOT_NET], monitor->net_rate);
		return vm_boot(&monitor->vm, entry, err);
	}
	/* Before the state, which starts the guest's clocks: its next tick would come that much
	 * sooner. */
	monitor_prefault(monitor, &manifest.working_set);
	return monitor_load(monitor, buf_slice(&manifest.machine), err);
}

int monitor_vet(struct monitor *monitor, struct request *start, struct err *err)
{
	struct ram_layout layout = machine_ram_layout(get_u64(&start->in, MONITOR_MEMORY));
	struct vm_config config = {.ram = &monitor->ram,
				   .cpus = (unsigned)get_u64(&start->in, MONITOR_CPUS)};
	struct given_files files;
	int rc = take_files(monitor, start, &files, err);

	config.kvm_fd = files.kvm;
	if (rc || (rc = host_check_virtualization(err)) ||
	    (rc = monitor_find_vm_state(get_bytes(&start->in, MONITOR_MACHINE), &config.saved,
					err)) ||
	    (rc = ram_init(&monitor->ram, &layout, err)))
		return rc;
	return vm_create(&monitor->vm, &config, err);
}
